package source

import (
	"cmp"
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/psm-project/psm/pkg/internal/desired"
	"github.com/psm-project/psm/pkg/internal/image"
)

// Registries is what an instance or a command knows about reaching registries, and about trusting their images.
type Registries struct {
	// Secret reads a Secret that a spec names, from any goroutine. Without it, Docker's login is used instead.
	Secret func(ctx context.Context, namespace, name string) (*corev1.Secret, error)
	// DefaultPullSecret, if it exists, is used for each image whose spec names no Secret.
	DefaultPullSecret desired.Key
}

// accessKey has all that a spec says about access to its images. Specs with equal keys share their pulls.
type accessKey struct {
	secret desired.Key
	// vouched is set for a digest that psm trusts already, because a verified catalog names it or it is installed.
	vouched bool
}

func accessKeyOf(r request) accessKey {
	if r.PullSecret == "" {
		return accessKey{}
	}
	return accessKey{secret: desired.Key{Namespace: r.Namespace, Name: r.PullSecret}}
}

// access reads the Secrets of a key. Each attempt to pull calls it, so a change to a Secret is noticed.
func (r *Registries) access(ctx context.Context, key accessKey) (image.Access, error) {
	name := cmp.Or(key.secret, r.DefaultPullSecret)
	if name.Name == "" || r.Secret == nil {
		return image.Access{}, nil
	}
	secret, err := r.Secret(ctx, name.Namespace, name.Name)
	switch {
	// The default Secret is optional, and a person who runs psm diff may have a login and no right to read the Secret.
	case name != key.secret && (apierrors.IsNotFound(err) || apierrors.IsForbidden(err)):
		return image.Access{}, nil
	case err != nil:
		return image.Access{}, fmt.Errorf("cannot read the pull secret %s: %w", name, err)
	}
	return image.Access{PullSecret: secret}, nil
}
