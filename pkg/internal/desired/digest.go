package desired

import (
	"encoding/json"
	"fmt"
	"strings"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
)

// Digest identifies what a revision puts in a cluster. It leaves out where the revision came from, and
// what the cluster's platform adds, so that a pipeline gets the controller's digest from a checkout.
func (r *Revision) Digest() string {
	if known := r.digest.Load(); known != nil {
		return *known
	}
	content := struct {
		CSV     *v1alpha1.ClusterServiceVersion
		Objects []string `json:",omitempty"`
	}{CSV: r.CSV}
	for _, object := range r.Objects() {
		content.Objects = append(content.Objects, object.Digest)
	}
	digest := DigestOf(content)
	r.digest.Store(&digest)
	return digest
}

// DigestOf is a short hash of a value's JSON. The value must be one that encodes.
func DigestOf[T any](value T) string {
	data, _ := json.Marshal(value)
	return digestOf(append(data, '\n')) // as a json.Encoder has it, whose digests are in stored status
}

// Objects lists the bundle's objects. A lone CSV has none.
func (r *Revision) Objects() []*Object {
	if r.Bundle == nil {
		return nil
	}
	return r.Bundle.Objects
}

// HasSecrets reports whether the revision must be stored where only those who may read Secrets can.
func (r *Revision) HasSecrets() bool {
	for _, object := range r.Objects() {
		if object.Group == "" && object.Kind == "Secret" {
			return true
		}
	}
	return false
}

// Pack returns the stored form of a revision.
func (r *Revision) Pack() ([]byte, error) {
	data, err := json.Marshal(r)
	if err != nil {
		return nil, fmt.Errorf("encode the revision of %s: %w", r.Key(), err)
	}
	return compress(data), nil
}

// Unpack reads what Pack wrote.
func Unpack(packed []byte) (*Revision, error) {
	data, err := decompress(packed)
	if err != nil {
		return nil, err
	}
	r := &Revision{CSV: &v1alpha1.ClusterServiceVersion{}}
	return r, json.Unmarshal(data, r)
}

// Object returns the bundle's manifest of an object, or nil. The revision may be nil.
func (r *Revision) Object(ref Ref) *Object {
	if r == nil {
		return nil
	}
	for _, object := range r.Objects() {
		if object.Same(ref) {
			return object
		}
	}
	return nil
}

// OperatorGroup returns the one that a bundle creates where there is none, or nil for a lone CSV.
func (r *Revision) OperatorGroup() *Object {
	for _, object := range r.Objects() {
		if object.Phase == PhaseOperatorGroup {
			return object
		}
	}
	return nil
}

// ShortDigest cuts a digest to the length that people compare and type.
func ShortDigest(digest string) string { return digest[:min(len(digest), shortDigest)] }

const shortDigest = 12

// ValidateDigest checks a revision's digest that someone has typed.
func ValidateDigest(typed string) error {
	if len(typed) < shortDigest || strings.Trim(typed, "0123456789abcdef") != "" {
		return fmt.Errorf("%.40q is no revision's digest; write the %d characters that psm status or psm diff gives for the held revision", typed, shortDigest)
	}
	return nil
}
