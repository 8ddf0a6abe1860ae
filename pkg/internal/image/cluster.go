package image

import (
	"fmt"
	"net/url"

	"github.com/google/go-containerregistry/pkg/name"
	corev1 "k8s.io/api/core/v1"

	"github.com/psm-project/psm/pkg/internal/signature"
)

// Cluster is what OpenShift says about images. Its zero value is any other cluster's. It is read-only.
type Cluster struct {
	Mirrors  []Mirror
	Policies []Policy
	// Blocked and Allowed are scopes. An empty Allowed allows every registry.
	Blocked, Allowed []string
	// PullSecret has the logins of last resort.
	PullSecret *corev1.Secret
	// CAs has PEM certificates for each registry, by HOST or HOST:PORT. ProxyCAs is for every registry.
	CAs      map[string]string
	ProxyCAs string
	// Proxy, if set, is used unless psm's environment names a proxy.
	Proxy func(*url.URL) (*url.URL, error)
}

// Policy is a ClusterImagePolicy, for one of its scopes.
type Policy struct {
	Name, Scope string
	Keys        []signature.Key
	// Unsupported, if set, says why psm cannot evaluate the policy.
	Unsupported string
	Identity    Identity
}

// Identity says which name a signature must give an image. By default that is the repository for a digest, and the full name for a tag.
type Identity struct {
	// AnyTag asks only for the repository.
	AnyTag bool
	// Repository, if set, replaces the image's own.
	Repository string
	// SignedPrefix replaces Prefix in the image's name.
	Prefix, SignedPrefix string
}

func (i Identity) nameFor(reference name.Reference) string {
	if i.Repository != "" {
		return canonical(i.Repository)
	}
	repository := repositoryOf(reference)
	if rank, rest := match(i.Prefix, reference); i.Prefix != "" && rank > 0 {
		repository = canonical(i.SignedPrefix) + rest
	}
	if _, isTag := reference.(name.Tag); isTag && !i.AnyTag {
		return repository + ":" + reference.Identifier()
	}
	return repository
}

// admit returns what the cluster requires of an image. The rules go by the image's own name, so a mirror escapes none.
func (c Cluster) admit(reference name.Reference) ([]signature.Requirement, error) {
	if inAny(c.Blocked, reference) {
		return nil, blocked("the cluster's Image configuration lists %s in blockedRegistries", repositoryOf(reference))
	}
	if len(c.Allowed) > 0 && !inAny(c.Allowed, reference) {
		return nil, blocked("the cluster's Image configuration does not list %s in allowedRegistries", repositoryOf(reference))
	}
	var required []signature.Requirement
	for _, policy := range mostSpecific(c.Policies, func(p Policy) string { return p.Scope }, reference) {
		of := "ClusterImagePolicy " + policy.Name
		if policy.Unsupported != "" {
			return nil, &failure{reason: ReasonImagePolicyUnsupported, message: fmt.Sprintf(
				"the image is refused: psm cannot check the signature that %s requires, because %s; add a policy with only a public key for a scope narrower than %s",
				of, policy.Unsupported, policy.Scope)}
		}
		required = append(required, signature.Requirement{Of: of, Keys: policy.Keys, Name: policy.Identity.nameFor(reference)})
	}
	return required, nil
}
