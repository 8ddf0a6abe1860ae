package source

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/psm-project/psm/pkg/internal/desired"
	"github.com/psm-project/psm/pkg/internal/image"
	"github.com/psm-project/psm/pkg/internal/signature"
)

// Registries is what an instance or a command knows about reaching registries, and about trusting their images.
type Registries struct {
	// Secret reads a Secret that a spec names, from any goroutine. Without it, Docker's login is used instead.
	Secret func(ctx context.Context, namespace, name string) (*corev1.Secret, error)
	// DefaultPullSecret, if it exists, has the CA for every image, and the login for each image whose spec names no Secret.
	DefaultPullSecret desired.Key
	// Keys, if any, must include a signer of each image. A spec's keys are a further requirement, so no spec can weaken these.
	Keys    []signature.Key
	Mirrors []image.Mirror
	// Cluster reads OpenShift's settings for images, from any goroutine. It is nil without a cluster.
	Cluster func(ctx context.Context) (image.Cluster, error)
}

// accessKey has all that a spec says about access to its images. Specs with equal keys share their pulls.
type accessKey struct {
	secret desired.Key
	// verifies is set if the spec has verify, even without a key. publicKeys has the spec's own keys as PEM.
	verifies   bool
	publicKeys string
	keySecret  desired.Key
	// vouched is set for a digest that psm trusts already, because a verified catalog names it or it is installed.
	// It waives the spec's and the instance's keys, but no policy of the cluster.
	vouched bool
}

func accessKeyOf(r request) accessKey {
	inNamespace := func(name string) desired.Key {
		if name == "" {
			return desired.Key{}
		}
		return desired.Key{Namespace: r.Namespace, Name: name}
	}
	key := accessKey{secret: inNamespace(r.PullSecret)}
	if r.Verify != nil {
		key.verifies, key.publicKeys, key.keySecret = true, strings.Join(r.Verify.PublicKeys, "\n"), inNamespace(r.Verify.Secret)
	}
	return key
}

// requiresKeys reports whether the spec or the instance asks for a signature. The cluster's policies may ask in any case.
func (r *Registries) requiresKeys(key accessKey) bool {
	return !key.vouched && (key.verifies || len(r.Keys) > 0)
}

// Access is for an image that no spec names.
func (r *Registries) Access(ctx context.Context) (image.Access, error) {
	return r.access(ctx, accessKey{})
}

// access reads the Secrets of a key, and the cluster's settings. Each attempt to pull calls it, so a change to either is noticed.
func (r *Registries) access(ctx context.Context, key accessKey) (access image.Access, err error) {
	access.Mirrors = r.Mirrors
	if access.PullSecret, access.DefaultSecret, err = r.pullSecrets(ctx, key); err != nil {
		return image.Access{}, err
	}
	if access.Required, err = r.requirements(ctx, key); err != nil {
		return image.Access{}, image.CannotVerify(err)
	}
	if r.Cluster != nil {
		if access.Cluster, err = r.Cluster(ctx); err != nil {
			return image.Access{}, err
		}
	}
	return access, nil
}

func (r *Registries) pullSecrets(ctx context.Context, key accessKey) (chosen, byDefault *corev1.Secret, err error) {
	if r.Secret == nil {
		return nil, nil, nil
	}
	if name := r.DefaultPullSecret; name.Name != "" {
		byDefault, err = r.Secret(ctx, name.Namespace, name.Name)
		// The default Secret is optional, and a person who runs psm diff may have a login and no right to read the Secret.
		if apierrors.IsNotFound(err) || apierrors.IsForbidden(err) {
			byDefault = nil
		} else if err != nil {
			return nil, nil, fmt.Errorf("cannot read the pull secret %s: %w", name, err)
		}
	}
	if key.secret.Name == "" {
		return byDefault, byDefault, nil
	}
	if chosen, err = r.Secret(ctx, key.secret.Namespace, key.secret.Name); err != nil {
		return nil, nil, fmt.Errorf("cannot read the pull secret %s: %w", key.secret, err)
	}
	return chosen, byDefault, nil
}

func (r *Registries) requirements(ctx context.Context, key accessKey) ([]signature.Requirement, error) {
	if !r.requiresKeys(key) {
		return nil, nil
	}
	var required []signature.Requirement
	if key.verifies {
		keys, err := r.keysOfSpec(ctx, key)
		if err != nil {
			return nil, err
		}
		required = append(required, signature.Requirement{Of: "spec.verify", Keys: keys})
	}
	if len(r.Keys) > 0 {
		required = append(required, signature.Requirement{Of: "--verify-key", Keys: r.Keys})
	}
	return required, nil
}

func (r *Registries) keysOfSpec(ctx context.Context, key accessKey) (keys []signature.Key, err error) {
	if key.publicKeys != "" {
		if keys, err = signature.ParseKeys([]byte(key.publicKeys)); err != nil {
			return nil, fmt.Errorf("spec.verify.publicKeys %w", err)
		}
	}
	switch {
	case key.keySecret.Name != "" && r.Secret != nil:
		more, err := r.keysOfSecret(ctx, key.keySecret)
		return append(keys, more...), err
	case len(keys) > 0:
		return keys, nil
	case key.keySecret.Name != "":
		return nil, fmt.Errorf("this command asks no cluster, so it cannot read the Secret %s; list the keys in spec.verify.publicKeys too", key.keySecret)
	}
	return nil, errors.New("spec.verify names no key; set publicKeys or secret")
}

func (r *Registries) keysOfSecret(ctx context.Context, name desired.Key) ([]signature.Key, error) {
	secret, err := r.Secret(ctx, name.Namespace, name.Name)
	if err != nil {
		return nil, fmt.Errorf("cannot read the Secret %s, which spec.verify names: %w", name, err)
	}
	var keys []signature.Key
	for _, entry := range slices.Sorted(maps.Keys(secret.Data)) {
		if !strings.HasSuffix(entry, ".pub") {
			continue
		}
		more, err := signature.ParseKeys(secret.Data[entry])
		if err != nil {
			return nil, fmt.Errorf("the entry %s of Secret %s %w", entry, name, err)
		}
		keys = append(keys, more...)
	}
	if len(keys) == 0 {
		return nil, fmt.Errorf("the Secret %s has no entry whose name ends in .pub; add cosign.pub to the Secret", name)
	}
	return keys, nil
}
