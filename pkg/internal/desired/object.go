package desired

import (
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// Phase orders a bundle's objects. The CSV follows the last phase.
type Phase int

// The phases, in order. Inventories and revisions store these numbers, so they must not change.
const (
	PhaseNamespace Phase = 0
	PhaseCRDs      Phase = 1
	PhaseAccounts  Phase = 2
	// PhasePermissions has the roles and bindings that are rendered from the CSV, and carry OLM's owner labels.
	PhasePermissions   Phase = 3
	PhaseOthers        Phase = 4
	PhaseOperatorGroup Phase = 5
)

// Ref identifies an object of any kind. Namespace is empty for a cluster-scoped one.
type Ref struct {
	Group     string `json:"group,omitempty"`
	Version   string `json:"version"`
	Kind      string `json:"kind"`
	Namespace string `json:"namespace,omitempty"`
	Name      string `json:"name"`
}

// GroupVersionKind is the object's type.
func (r Ref) GroupVersionKind() schema.GroupVersionKind {
	return schema.GroupVersionKind{Group: r.Group, Version: r.Version, Kind: r.Kind}
}

// Key is the object's namespace and name.
func (r Ref) Key() Key { return Key{Namespace: r.Namespace, Name: r.Name} }

// Unversioned returns the reference without its API version.
func (r Ref) Unversioned() Ref {
	r.Version = ""
	return r
}

// Same reports whether two references mean one object, whatever their API versions.
func (r Ref) Same(other Ref) bool { return r.Unversioned() == other.Unversioned() }

func (r Ref) String() string { return r.Kind + " " + r.Name }

// Object is one of a bundle's objects, ready for a server-side apply. It is read-only.
type Object struct {
	Ref
	Phase  Phase    `json:"phase"`
	Served []string `json:"served,omitempty"`
	Digest string   `json:"digest"`
	// Content is the manifest as JSON, compressed with gzip, because a CRD can have a megabyte and is seldom needed.
	Content []byte `json:"content"`
}
