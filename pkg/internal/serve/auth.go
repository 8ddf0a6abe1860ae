package serve

import (
	"context"
	"crypto/sha256"
	"net/http"
	"strings"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/apimachinery/pkg/util/cache"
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
