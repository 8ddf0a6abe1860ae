package desired

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
)

// Digest identifies what a revision puts in a cluster.
// It ignores the source and the platform, so a pipeline computes the same digest as the controller.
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

// DigestOf is a short hash of a value's JSON. The value must be encodable.
func DigestOf[T any](value T) string {
	data, _ := json.Marshal(value)
	return digestOf(append(data, '\n')) // stored digests include json.Encoder's newline
}

// Objects lists the bundle's objects. A lone CSV has none.
func (r *Revision) Objects() []*Object {
	if r.Bundle == nil {
		return nil
	}
	return r.Bundle.Objects
}

// HasSecrets reports whether the bundle has a Secret, so that the revision must be stored in a Secret too.
func (r *Revision) HasSecrets() bool {
	return slices.ContainsFunc(r.Objects(), func(o *Object) bool { return o.Group == "" && o.Kind == "Secret" })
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
	if r == nil || r.Bundle == nil {
		return nil
	}
	index := r.objectsByName.Load()
	if index == nil || len(r.Objects()) != index.count {
		index = indexByName(r.Objects())
		r.objectsByName.Store(index)
	}
	for _, object := range index.objects[ref.Name] {
		if object.Same(ref) {
			return object
		}
	}
	return nil
}

// objectIndex has count objects. A revision that is still being built may have more by now.
type objectIndex struct {
	objects map[string][]*Object
	count   int
}

func indexByName(objects []*Object) *objectIndex {
	index := &objectIndex{make(map[string][]*Object, len(objects)), len(objects)}
	for _, object := range objects {
		index.objects[object.Name] = append(index.objects[object.Name], object)
	}
	return index
}

// OperatorGroup returns the OperatorGroup for a namespace that has none, or nil for a lone CSV.
func (r *Revision) OperatorGroup() *Object {
	for _, object := range slices.Backward(r.Objects()) { // its phase is the last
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
