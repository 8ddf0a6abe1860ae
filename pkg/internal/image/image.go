// Package image pulls an image from its source or a mirror, verifies its signature, and returns its files.
// When to pull is left to package source.
package image

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/remote/transport"
	corev1 "k8s.io/api/core/v1"

	"github.com/psm-project/psm/pkg/internal/bundle"
	"github.com/psm-project/psm/pkg/internal/signature"
)

// pullTimeout lets the largest image through at 1 MB/s.
const pullTimeout = 5 * time.Minute

// Reference names an image by tag or by digest.
type Reference struct{ name name.Reference }

// ErrReference is the error of Parse.
var ErrReference = errors.New("is not an image reference; write oci://REGISTRY/REPOSITORY:TAG or oci://REGISTRY/REPOSITORY@sha256:DIGEST")

// Parse reads REGISTRY/REPOSITORY:TAG or REGISTRY/REPOSITORY@DIGEST, with Docker's defaults.
func Parse(reference string) (Reference, error) {
	parsed, err := name.ParseReference(reference)
	if err == nil && isLoopback(hostOf(parsed.Context().RegistryStr())) {
		parsed, err = name.ParseReference(reference, name.Insecure)
	}
	if err != nil {
		return Reference{}, ErrReference
	}
	return Reference{parsed}, nil
}

// Registry is the host, with any port.
func (r Reference) Registry() string { return r.name.Context().RegistryStr() }

// IsTag reports whether the reference is a tag, which can move to another image.
func (r Reference) IsTag() bool {
	_, isTag := r.name.(name.Tag)
	return isTag
}

// Access says how to reach a registry, and which images to trust.
type Access struct {
	// PullSecret has a login, a CA or both. Without a login there, psm uses Docker's or Podman's.
	PullSecret *corev1.Secret
	// DefaultSecret is the instance's Secret. Its CA is trusted too.
	DefaultSecret *corev1.Secret
	// Mirrors come before the cluster's mirrors of the same source.
	Mirrors []Mirror
	// Required must all be satisfied, and so must the cluster's policies.
	Required []signature.Requirement
	Cluster  Cluster
}

// Origin identifies an image that psm has accepted.
type Origin struct {
	// Pinned is the reference by digest. It names the source, also for an image from a mirror.
	Pinned string
	// SignedBy names the key that has signed the digest. It is empty if no signature was required.
	SignedBy string
	// VerifiedFor identifies the requirements that the digest has satisfied.
	VerifiedFor [sha256.Size]byte
}

// Image is a pulled bundle. It is read-only.
type Image struct {
	Origin
	// Files has the folders of the manifests and the metadata.
	Files bundle.Archive
}

// Pull fetches a bundle, or returns known if the reference still points to it.
func (r Reference) Pull(ctx context.Context, access Access, known *Image) (*Image, error) {
	ctx, cancel := context.WithTimeout(ctx, pullTimeout)
	defer cancel()
	pulled := *cmp.Or(known, &Image{})
	origin, err := r.Open(ctx, access, pulled.Origin, func(img v1.Image) (err error) {
		pulled.Files, err = extract(img)
		return err
	})
	switch {
	case err != nil:
		return nil, err
	case origin == pulled.Origin:
		return known, nil
	}
	pulled.Origin = origin
	return &pulled, nil
}

// Open calls read with the image, unless the reference still points to the known digest. The layers can be read only during that call,
// and read is called again if one mirror fails and another has the image. A known digest is verified again if the keys have changed.
func (r Reference) Open(ctx context.Context, access Access, known Origin, read func(v1.Image) error) (Origin, error) {
	policies, err := access.Cluster.admit(r.name)
	if err != nil {
		return Origin{}, err
	}
	p := pull{source: r.name.Context(), required: slices.Concat(access.Required, policies), known: known, read: read}
	if p.isCurrent(r.name.Identifier()) {
		return known, nil
	}
	var failed attempts
	for _, at := range r.locations(access) {
		origin, err := p.from(ctx, at, access)
		if ReasonOf(err) == "" || ctx.Err() != nil {
			return origin, err
		}
		failed.add(at, err)
	}
	return Origin{}, &failed.failure
}

// pull is one call of Open.
type pull struct {
	source   name.Repository
	required []signature.Requirement
	known    Origin
	read     func(v1.Image) error
}

func (p pull) pin(digest string) string { return p.source.Digest(digest).String() }

func (p pull) isCurrent(digest string) bool {
	return p.pin(digest) == p.known.Pinned && p.known.VerifiedFor == fingerprintOf(p.required)
}

// from picks the login and the CAs anew for each location, so that a mirror never gets the source's login.
func (p pull) from(ctx context.Context, at location, access Access) (Origin, error) {
	if at.err != nil {
		return Origin{}, at.err
	}
	login, loginAdvice, err := loginFor(at.name.Context(), access)
	if err != nil {
		return Origin{}, err
	}
	base, err := newTransport(at.name.Context().RegistryStr(), access)
	if err != nil {
		return Origin{}, err
	}
	defer base.CloseIdleConnections()
	origin, err := p.through(ctx, secureTransport{stallTransport{base, stallTimeout}}, at.name, login)
	if err != nil {
		return Origin{}, explain(err, loginAdvice)
	}
	return origin, nil
}

// isBusy is asked about network errors and about answers such as 429 and 503. Only the answers
// are tried again within a pull, after 1 s and 3 s, since a repeated timeout would triple the wait.
func isBusy(err error) bool {
	_, answered := errors.AsType[*transport.Error](err)
	return answered
}

func (p pull) through(ctx context.Context, network http.RoundTripper, reference name.Reference, login authn.Keychain) (Origin, error) {
	// One Puller asks for one token, however many requests follow.
	puller, err := remote.NewPuller(remote.WithTransport(network), remote.WithAuthFromKeychain(login), remote.WithUserAgent("psm"),
		remote.WithRetryPredicate(isBusy))
	if err != nil {
		return Origin{}, err
	}
	if _, isTag := reference.(name.Tag); isTag && p.known.Pinned != "" {
		// A HEAD does not count against pull limits. Some registries refuse it, so ignore its error.
		if head, err := puller.Head(ctx, reference); err == nil && p.isCurrent(head.Digest.String()) {
			return p.known, nil
		}
	}
	descriptor, err := puller.Get(ctx, reference)
	if err != nil {
		return Origin{}, err
	}
	digest := descriptor.Digest.String()
	if p.isCurrent(digest) {
		return p.known, nil
	}
	// The digest is computed from the manifest that is read below, so a tag that moves meanwhile changes nothing.
	origin := Origin{Pinned: p.pin(digest), VerifiedFor: fingerprintOf(p.required)}
	origin.SignedBy, err = verify(reference.Context().Digest(digest), p.required, []remote.Option{remote.WithContext(ctx), remote.Reuse(puller)})
	if err != nil || origin.Pinned == p.known.Pinned {
		return origin, err
	}
	img, err := imageOf(descriptor)
	if err != nil {
		return Origin{}, err
	}
	return origin, p.read(img)
}

// imageOf takes the first image of an index, since a bundle is the same on every platform.
func imageOf(descriptor *remote.Descriptor) (v1.Image, error) {
	// For this type, go-containerregistry takes the registry's word for the digest.
	if descriptor.MediaType.IsSchema1() {
		return nil, fmt.Errorf("%w: it has Docker's obsolete schema 1; push the image again", ErrContent)
	}
	if !descriptor.MediaType.IsIndex() {
		return descriptor.Image()
	}
	index, err := descriptor.ImageIndex()
	if err != nil {
		return nil, err
	}
	const deepest = 4
	for range deepest {
		manifest, err := index.IndexManifest()
		if err != nil {
			return nil, err
		}
		at := slices.IndexFunc(manifest.Manifests, func(child v1.Descriptor) bool {
			isAttestation := child.Platform != nil && child.Platform.OS == "unknown"
			return !isAttestation && (child.MediaType.IsImage() || child.MediaType.IsIndex())
		})
		if at < 0 {
			break
		}
		child := manifest.Manifests[at]
		if child.MediaType.IsImage() {
			return index.Image(child.Digest)
		}
		if index, err = index.ImageIndex(child.Digest); err != nil {
			return nil, err
		}
	}
	return nil, fmt.Errorf("%w: its index lists no image; push the bundle again", ErrContent)
}
