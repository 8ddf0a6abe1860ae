package cluster

import (
	"context"
	"fmt"

	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"

	"github.com/psm-project/psm/pkg/internal/kube"
)

var (
	selfSubjectReviews   = kube.Resource{Group: authenticationv1.GroupName, Version: "v1", Plural: "selfsubjectreviews", Kind: "SelfSubjectReview"}
	tokenReviews         = kube.Resource{Group: authenticationv1.GroupName, Version: "v1", Plural: "tokenreviews", Kind: "TokenReview"}
	subjectAccessReviews = kube.Resource{Group: authorizationv1.GroupName, Version: "v1", Plural: "subjectaccessreviews", Kind: "SubjectAccessReview"}
)

// WhoAmI returns the user name that the API server knows the caller by.
func (c *Cluster) WhoAmI(ctx context.Context) (string, error) {
	review, err := kube.Create(ctx, c.api, selfSubjectReviews, &authenticationv1.SelfSubjectReview{TypeMeta: selfSubjectReviews.TypeMeta()})
	if err != nil {
		return "", fmt.Errorf("ask who you are: %w", err)
	}
	return review.Status.UserInfo.Username, nil
}

// Access is what a bearer token is good for.
type Access int

// The outcomes of a review.
const (
	Unauthenticated Access = iota
	Forbidden
	Allowed
)

// ReviewAccess asks whether the holder of a token may get a non-resource path.
func (c *Cluster) ReviewAccess(ctx context.Context, token, path string) (Access, error) {
	authenticated, err := kube.Create(ctx, c.api, tokenReviews, &authenticationv1.TokenReview{
		TypeMeta: tokenReviews.TypeMeta(), Spec: authenticationv1.TokenReviewSpec{Token: token},
	})
	if err != nil {
		return Unauthenticated, fmt.Errorf("review a token: %w", err)
	}
	if !authenticated.Status.Authenticated {
		return Unauthenticated, nil
	}
	user := authenticated.Status.User
	spec := authorizationv1.SubjectAccessReviewSpec{
		User: user.Username, UID: user.UID, Groups: user.Groups, Extra: map[string]authorizationv1.ExtraValue{},
		NonResourceAttributes: &authorizationv1.NonResourceAttributes{Verb: "get", Path: path},
	}
	for key, values := range user.Extra {
		spec.Extra[key] = authorizationv1.ExtraValue(values)
	}
	authorized, err := kube.Create(ctx, c.api, subjectAccessReviews,
		&authorizationv1.SubjectAccessReview{TypeMeta: subjectAccessReviews.TypeMeta(), Spec: spec})
	if err != nil {
		return Forbidden, fmt.Errorf("review the access of %s: %w", user.Username, err)
	}
	if !authorized.Status.Allowed {
		return Forbidden, nil
	}
	return Allowed, nil
}
