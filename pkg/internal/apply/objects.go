package apply

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/psm-project/psm/pkg/component"
	"github.com/psm-project/psm/pkg/internal/desired"
	"github.com/psm-project/psm/pkg/internal/drift"
	"github.com/psm-project/psm/pkg/internal/kube"
	"github.com/psm-project/psm/pkg/internal/observe"
	"github.com/psm-project/psm/pkg/internal/text"
)

// The values of component.LabelManaged on a bundle's objects.
const (
	// Owned marks one that psm created or adopted.
	Owned = "true"
	// Shared marks one that someone else had created with the same content.
	Shared = "shared"
)

// Objects compares and writes a bundle's objects other than the CSV.
type Objects struct {
	Client *kube.Client
	Cache  *observe.Objects
	Writes *kube.Activity

	// creatingGroup makes "list, then create" one step, as two bundles may share a namespace.
	creatingGroup sync.Mutex
}

// ObjectTarget is one object as it should be.
type ObjectTarget struct {
	*desired.Object
	// Manager is the component's field manager, and Label Owned or Shared.
	Manager, Label string
	// Owner is the CSV that the object goes with, if it should and that exists.
	Owner  *metav1.OwnerReference
	Ignore []drift.Pointer
	// Exact has a dry run find the difference, with the values on both sides.
	Exact bool
}

// Identity changes whenever what the target asks for does.
func (t ObjectTarget) Identity() string {
	if t.Owner == nil {
		return t.Digest + t.Label
	}
	return t.Digest + t.Label + string(t.Owner.UID)
}

// ObjectDifference is a pending apply.
type ObjectDifference struct {
	// Report is nil if the object is missing, or has lost psm's label.
	Report *drift.Report
	// Live is the object's metadata, or nil.
	Live metav1.Object
	// Known is set when this process has had the object as the target asks.
	Known bool
	// patch is set when it holds live values.
	patch []byte
}

// ObjectMemory lets an object's metadata show whether it has drifted. Losing it costs two requests. The zero value is ready.
type ObjectMemory struct {
	// UID is the object's when it was last in sync.
	UID types.UID
	// target is the Identity that was last in sync, and applied the fields that psm owned then, if that was all of them.
	target  string
	applied []byte
	// The last dry run was of compared with the object at version.
	compared, version string
	difference        *ObjectDifference
}

// Glance compares without a request. It returns false if that does not settle it.
func (a *Objects) Glance(t ObjectTarget, m *ObjectMemory) (_ *ObjectDifference, settled bool) {
	live, known := a.Cache.Get(t.Ref), m.target == t.Identity()
	switch {
	case live != nil && m.compared == t.Identity() && m.version == live.ResourceVersion:
		return m.difference, true
	case live != nil && known && m.applied != nil && bytes.Equal(m.applied, drift.Applied(live.ManagedFields, t.Manager)):
		return nil, true
	case !known || m.applied == nil || t.Exact || len(t.Ignore) > 0:
		return nil, false
	case live == nil || live.UID != m.UID:
		return &ObjectDifference{Known: true}, true
	}
	report := drift.Lost(m.applied, live.ManagedFields, t.Manager)
	return &ObjectDifference{Report: report, Live: live, Known: true}, len(report.Changes) > 0
}

// Compare reads the object, and has a dry run show what an apply would change. It returns nil if that is nothing.
func (a *Objects) Compare(ctx context.Context, t ObjectTarget, m *ObjectMemory) (*ObjectDifference, error) {
	live := kube.Unstructured(t.GroupVersionKind(), t.Key())
	d := &ObjectDifference{Known: m.target == t.Identity()}
	if found, err := a.Client.Find(ctx, t.Key(), live); !found {
		return d, wrap("read", t.Ref, err)
	}
	patch, err := t.patch(live)
	if err != nil {
		return nil, err
	}
	after := kube.Unstructured(t.GroupVersionKind(), t.Key())
	if err := a.send(ctx, after, t.Manager, patch, client.DryRunAll); err != nil {
		return nil, wrap("apply", t.Ref, t.withoutValues(err))
	}
	if after.GetResourceVersion() != live.GetResourceVersion() {
		return nil, ErrStale
	}
	d.Report, d.Live = drift.CompareObjects(live, after, t.Manager), observe.MetadataOf(live)
	if len(t.Ignore) > 0 {
		d.patch = patch
	}
	owned := drift.Applied(live.GetManagedFields(), t.Manager)
	if len(d.Report.Changes) == 0 && owned != nil {
		d, m.UID, m.target, m.applied = nil, live.GetUID(), t.Identity(), nil
		// Someone else may own a field that has the right value. No change to that would show in psm's own fields.
		if bytes.Equal(owned, drift.Applied(after.GetManagedFields(), t.Manager)) {
			m.applied = owned
		}
	}
	m.compared, m.version, m.difference = t.Identity(), live.GetResourceVersion(), d
	return d, nil
}

// Apply carries out a difference with one request.
func (a *Objects) Apply(ctx context.Context, t ObjectTarget, d *ObjectDifference, m *ObjectMemory) error {
	patch := d.patch
	if patch == nil {
		var err error
		if patch, err = t.patch(nil); err != nil {
			return err
		}
	}
	defer a.Writes.Begin()()
	stored := kube.Metadata(t.GroupVersionKind(), t.Key()) // the answer then has no megabyte of schema, and no Secret's values
	if err := a.send(ctx, stored, t.Manager, patch); err != nil {
		return wrap("apply", t.Ref, t.withoutValues(err))
	}
	*m = ObjectMemory{UID: stored.UID, target: t.Identity(), applied: drift.Applied(stored.ManagedFields, t.Manager)}
	a.Cache.Written(t.Ref, stored)
	return nil
}

// Try returns the error with which the server would refuse to create an object.
func (a *Objects) Try(ctx context.Context, t ObjectTarget) error {
	patch, err := t.patch(nil)
	if err != nil {
		return err
	}
	return wrap("apply", t.Ref, t.withoutValues(a.send(ctx, kube.Metadata(t.GroupVersionKind(), t.Key()), t.Manager, patch, client.DryRunAll)))
}

func (a *Objects) send(ctx context.Context, into client.Object, manager string, patch []byte, options ...client.PatchOption) error {
	options = append(options, client.FieldOwner(manager), client.ForceOwnership)
	return a.Client.Patch(ctx, into, client.RawPatch(types.ApplyPatchType, patch), options...)
}

func wrap(verb string, object desired.Ref, err error) error {
	if err != nil {
		return fmt.Errorf("%s %s: %w", verb, object, err)
	}
	return nil
}

// patch returns the apply configuration. live, which may be nil, gives the values of the ignored fields.
func (t ObjectTarget) patch(live *unstructured.Unstructured) ([]byte, error) {
	data, err := t.JSON()
	if err == nil && live != nil && len(t.Ignore) > 0 {
		data, err = keepIgnored(data, live, t.Ignore)
	}
	// Only the metadata is decoded, since the rest can have a megabyte.
	var parts map[string]json.RawMessage
	var metadata metav1.ObjectMeta
	if err := cmp.Or(err, json.Unmarshal(data, &parts), json.Unmarshal(parts["metadata"], &metadata)); err != nil {
		return nil, wrap("decode", t.Ref, err)
	}
	metav1.SetMetaDataLabel(&metadata, component.LabelManaged, t.Label)
	if t.Owner != nil {
		metadata.OwnerReferences = []metav1.OwnerReference{*t.Owner}
	}
	if parts["metadata"], err = json.Marshal(metadata); err == nil {
		data, err = json.Marshal(parts)
	}
	return text.JSONAsYAML(data), wrap("encode", t.Ref, err)
}

func keepIgnored(data []byte, live *unstructured.Unstructured, ignored []drift.Pointer) ([]byte, error) {
	wanted := &unstructured.Unstructured{}
	if err := wanted.UnmarshalJSON(data); err != nil {
		return nil, err
	}
	return json.Marshal(drift.Document(wanted.Object).Keep(live.Object, ignored))
}

// withoutValues keeps the server or a webhook from quoting a Secret's values.
func (t ObjectTarget) withoutValues(err error) error {
	if err == nil || t.GroupVersionKind() != kube.SecretKind {
		return err
	}
	var secret struct{ Data map[string]json.RawMessage }
	data, _ := t.JSON()
	_ = json.Unmarshal(data, &secret) // without it there is nothing to hide
	message := []byte(err.Error())
	for _, encoded := range secret.Data {
		var plain []byte
		_ = json.Unmarshal(encoded, &plain)
		for _, value := range slices.DeleteFunc([][]byte{bytes.Trim(encoded, `"`), plain}, func(v []byte) bool { return len(v) == 0 }) {
			message = bytes.ReplaceAll(message, value, []byte("(hidden)"))
		}
	}
	return redactedError{string(message), err}
}

// redactedError is an error with another message.
type redactedError struct {
	message string
	cause   error
}

func (r redactedError) Error() string { return r.message }
func (r redactedError) Unwrap() error { return r.cause }
