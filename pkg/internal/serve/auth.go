package serve

import (
	"context"
	"crypto/sha256"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/go-logr/logr"
	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	"k8s.io/apimachinery/pkg/util/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

const (
	// A scraper's token is reviewed once a minute, not twice per scrape. A refusal is forgotten sooner.
	allowedFor = time.Minute
	refusedFor = 5 * time.Second
	maxTokens  = 64
)

// Review says what a bearer token may do with a path.
type Review func(ctx context.Context, token, path string) (Access, error)

// WithToken passes on only the requests whose bearer token may get the path.
func WithToken(next http.Handler, review Review) http.Handler {
	reviewed := cache.NewLRUExpireCache(maxTokens)
	accessOf := func(r *http.Request) (Access, error) {
		scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " ")
		if !strings.EqualFold(scheme, "Bearer") || token == "" {
			return Unauthenticated, nil
		}
		key := sha256.Sum256([]byte(r.URL.Path + " " + token))
		cached, _ := reviewed.Get(key)
		if access, found := cached.(Access); found {
			return access, nil
		}
		access, err := review(r.Context(), token, r.URL.Path)
		switch {
		case err != nil:
		case access == Allowed:
			reviewed.Add(key, access, allowedFor)
		default:
			reviewed.Add(key, access, refusedFor)
		}
		return access, err
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch access, err := accessOf(r); {
		case err != nil:
			logr.FromContextOrDiscard(r.Context()).Error(err, "Cannot check a request for metrics")
			http.Error(w, "the token cannot be checked now", http.StatusServiceUnavailable)
		case access == Unauthenticated:
			http.Error(w, "a valid bearer token is needed", http.StatusUnauthorized)
		case access == Forbidden:
			http.Error(w, "the token may not get "+r.URL.EscapedPath(), http.StatusForbidden)
		default:
			next.ServeHTTP(w, r)
		}
	})
}

// Access is the result of reviewing a bearer token.
type Access int

// The outcomes of a review.
const (
	Unauthenticated Access = iota
	Forbidden
	Allowed
)

// ReviewWith asks the API server whether the holder of a token may get a non-resource path.
func ReviewWith(c client.Writer) Review {
	return func(ctx context.Context, token, path string) (Access, error) {
		authentication := &authenticationv1.TokenReview{Spec: authenticationv1.TokenReviewSpec{Token: token}}
		if err := c.Create(ctx, authentication); err != nil {
			return Unauthenticated, fmt.Errorf("review a token: %w", err)
		}
		if !authentication.Status.Authenticated {
			return Unauthenticated, nil
		}
		user := authentication.Status.User
		authorization := &authorizationv1.SubjectAccessReview{Spec: authorizationv1.SubjectAccessReviewSpec{
			User: user.Username, UID: user.UID, Groups: user.Groups, Extra: map[string]authorizationv1.ExtraValue{},
			NonResourceAttributes: &authorizationv1.NonResourceAttributes{Verb: "get", Path: path},
		}}
		for key, values := range user.Extra {
			authorization.Spec.Extra[key] = authorizationv1.ExtraValue(values)
		}
		if err := c.Create(ctx, authorization); err != nil {
			return Forbidden, fmt.Errorf("review the access of %s: %w", user.Username, err)
		}
		if !authorization.Status.Allowed {
			return Forbidden, nil
		}
		return Allowed, nil
	}
}
