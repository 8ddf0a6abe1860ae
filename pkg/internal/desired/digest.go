package desired

import (
	"encoding/json"
	"fmt"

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

// WithCRDsOf returns the revision with a newer one's CRDs in place of its own, which is how a rollback leaves them.
func (r *Revision) WithCRDsOf(newer *Revision) *Revision {
	if r.Bundle == nil {
		return r
	}
	bundle := *r.Bundle
	bundle.Objects = nil
	for _, object := range r.Objects() {
		for _, other := range newer.Objects() {
			if object.Phase == PhaseCRDs && other.Same(object.Ref) {
				object = other
			}
		}
		bundle.Objects = append(bundle.Objects, object)
	}
	result := &Revision{Source: r.Source, CSV: r.CSV, FollowsTopology: r.FollowsTopology, Package: r.Package, Dependencies: r.Dependencies, Bundle: &bundle}
	result.digest.Store(new(r.Digest()))
	return result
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
