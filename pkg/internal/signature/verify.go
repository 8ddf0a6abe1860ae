package signature

import (
	"errors"
	"fmt"
	"slices"
	"strings"
)

// The ways in which Verify fails.
var (
	ErrMissing     = errors.New("it has no signature")
	ErrAttestation = errors.New("it has an attestation but no signature")
	ErrForeignKey  = errors.New("its signature is from another key, or is damaged")
	ErrOtherImage  = errors.New("its signature is for another image")
)

// Requirement asks for a signature by any one of its keys.
type Requirement struct {
	// Of says where the keys come from, such as spec.verify.
	Of   string
	Keys []Key
	// Name, if set, is the name that the signature must give the image. A Name without a tag or digest is a repository, and allows any.
	Name string
}

// Verify returns the first of the requirement's keys that has signed the digest.
func (r Requirement) Verify(digest string, signatures []Signature) (Key, error) {
	var nearest error
	for _, key := range r.Keys {
		for _, s := range signatures {
			switch {
			case !slices.ContainsFunc(s.values, func(value []byte) bool { return key.hasSigned(s.message, value) }):
			case !slices.Contains(s.digests, digest):
				if nearest == nil {
					nearest = fmt.Errorf("%w, %.80q; sign this image's own digest", ErrOtherImage, strings.Join(s.digests, " "))
				}
			case r.allows(s.name):
				return key, nil
			default:
				nearest = r.wrongName(s.name)
			}
		}
	}
	if nearest != nil {
		return Key{}, nearest
	}
	return Key{}, r.unsigned(signatures)
}

func (r Requirement) wrongName(signed string) error {
	found := fmt.Sprintf("names %.200q", signed)
	if signed == "" {
		found = "is in cosign 3's format, which names no image"
	}
	return fmt.Errorf("%w: %s asks for the name %s, and the signature %s; sign with --new-bundle-format=false --sign-container-identity %[3]s",
		ErrOtherImage, r.Of, r.Name, found)
}

func (r Requirement) unsigned(signatures []Signature) error {
	err := ErrMissing
	if slices.ContainsFunc(signatures, func(s Signature) bool { return !s.isAttestation }) {
		err = ErrForeignKey
	} else if len(signatures) > 0 {
		err = ErrAttestation
	}
	return fmt.Errorf("%w; run cosign sign with a key of %s", err, r.Of)
}

func (r Requirement) allows(signed string) bool {
	// cosign writes Docker Hub's host as index.docker.io, and a policy as docker.io.
	if path, found := strings.CutPrefix(signed, "index.docker.io/"); found {
		signed = "docker.io/" + path
	}
	return r.Name == "" || r.Name == signed || r.Name == repositoryOf(signed)
}

// repositoryOf removes any tag and digest from a name.
func repositoryOf(name string) string {
	name, _, _ = strings.Cut(name, "@")
	if colon := strings.LastIndex(name, ":"); colon > strings.LastIndex(name, "/") {
		return name[:colon]
	}
	return name
}
