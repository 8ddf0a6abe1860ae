// Package image pulls a bundle's image, and returns its files. When to pull is left to package source.
package image

import (
	"cmp"
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/remote/transport"
	corev1 "k8s.io/api/core/v1"

	"github.com/psm-project/psm/pkg/internal/bundle"
	"github.com/psm-project/psm/pkg/internal/text"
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
}

// Origin identifies an image that psm has accepted.
type Origin struct {
	// Pinned is the reference by digest.
	Pinned string
	// SignedBy names the key that has signed the digest. It is empty if no signature was required.
	SignedBy string
}

// Image is a pulled bundle. It is read-only.
type Image struct {
	Origin
	// Files has the folders of the manifests and the metadata.
	Files bundle.Archive
}

// ErrContent marks an image that is no usable bundle, however often it is pulled.
var ErrContent = errors.New("the image cannot be used")

// ErrRefused marks a pull that fails until someone changes the reference, the registry's content, the login or the CA.
var ErrRefused = errors.New("cannot pull the image")

var errUnanswered = errors.New("cannot pull the image")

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

// Open calls read with the image, unless the reference still points to the known digest. The layers can be read only during that call.
func (r Reference) Open(ctx context.Context, access Access, known Origin, read func(v1.Image) error) (Origin, error) {
	pullSecret := access.PullSecret
	login, err := loginFor(r.name.Context(), pullSecret)
	if err != nil {
		return Origin{}, err
	}
	base, err := newTransport(pullSecret)
	if err != nil {
		return Origin{}, err
	}
	defer base.CloseIdleConnections()
	options := []remote.Option{
		remote.WithContext(ctx), remote.WithTransport(secureTransport{stallTransport{base, stallTimeout}}),
		remote.WithUserAgent("psm"), remote.WithRetryPredicate(isBusy),
	}
	loginAdvice := "log in to the registry or set spec.pullSecret"
	if login != nil {
		options = append(options, login)
	} else {
		loginAdvice = fmt.Sprintf("add a login: the Secret %s has no login for %s", pullSecret.Name, r.name.Context())
	}
	pulled, err := r.open(known, read, options...)
	if err != nil && !errors.Is(err, ErrContent) {
		advice, kind := adviceFor(err, loginAdvice)
		return Origin{}, fmt.Errorf("%w: %s; %s", kind, text.Line(err.Error(), 500), advice)
	}
	return pulled, err
}

// isBusy is asked about network errors and about answers such as 429 and 503. Only the answers
// are tried again within a pull, after 1 s and 3 s, since a repeated timeout would triple the wait.
func isBusy(err error) bool {
	_, answered := errors.AsType[*transport.Error](err)
	return answered
}

func (r Reference) open(known Origin, read func(v1.Image) error, options ...remote.Option) (Origin, error) {
	pin := func(digest v1.Hash) string { return r.name.Context().Digest(digest.String()).String() }
	if known.Pinned != "" {
		// A HEAD does not count against pull limits. Some registries refuse it, so ignore its error.
		if head, err := remote.Head(r.name, options...); err == nil && pin(head.Digest) == known.Pinned {
			return known, nil
		}
	}
	descriptor, err := remote.Get(r.name, options...)
	if err != nil {
		return Origin{}, err
	}
	if pin(descriptor.Digest) == known.Pinned {
		return known, nil
	}
	img, err := imageOf(descriptor)
	if err != nil {
		return Origin{}, err
	}
	return Origin{Pinned: pin(descriptor.Digest)}, read(img)
}

// imageOf takes the first image of an index, since a bundle is the same on every platform.
func imageOf(descriptor *remote.Descriptor) (v1.Image, error) {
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

func adviceFor(err error, loginAdvice string) (advice string, kind error) {
	if refusal, ok := errors.AsType[*transport.Error](err); ok {
		switch refusal.StatusCode {
		case http.StatusUnauthorized, http.StatusForbidden:
			return "check the reference, and " + loginAdvice, ErrRefused
		case http.StatusNotFound:
			return "check the repository and the tag", ErrRefused
		}
	}
	if _, ok := errors.AsType[x509.UnknownAuthorityError](err); ok {
		return "add the registry's CA to SSL_CERT_FILE, or as ca.crt to the Secret that spec.pullSecret or psm start --pull-secret names", ErrRefused
	}
	return "check that the registry is up, and any HTTPS_PROXY", errUnanswered
}
