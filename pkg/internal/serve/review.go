package serve

import (
	"context"
	"fmt"

	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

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
