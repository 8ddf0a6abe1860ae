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
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/psm-project/psm/pkg/internal/crd"
	"github.com/psm-project/psm/pkg/internal/desired"
	"github.com/psm-project/psm/pkg/internal/drift"
	"github.com/psm-project/psm/pkg/internal/kube"
	"github.com/psm-project/psm/pkg/internal/observe"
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
	// CRD is needed for a CustomResourceDefinition.
	CRD CRDTarget
}

// Identity changes whenever what the target asks for does.
func (t ObjectTarget) Identity() string {
	identity := t.Digest + t.Label
	if t.Owner != nil {
		identity += string(t.Owner.UID)
	}
	if t.Phase == desired.PhaseCRDs {
		identity += crd.DeclaredConversion(t.CRD.Revision.CSV, t.Name).String()
	}
	return identity
}

// ObjectDifference is a pending apply.
type ObjectDifference struct {
	// Report is nil if the object is missing, or has lost psm's label.
	Report *drift.Report
	// Live is the object's metadata, or nil.
	Live metav1.Object
	// Known is set when this process has had the object as the target asks.
	Known bool
	// KeptBy names another writer of the object, whose content psm does not revert: another component, or the owner of a CRD that psm only shares.
	KeptBy string
	// Hold and IsDataLoss are as in crd.Decision.
	Hold       string
	IsDataLoss bool

	// configuration is set if it rests on the live object.
	configuration *configuration
}

// Provisional reports whether a CRD would keep fields or versions that its release lacks.
func (d *ObjectDifference) Provisional() bool {
	return d.configuration != nil && d.configuration.provisional
}

// ObjectMemory lets an object's metadata show whether it has drifted. Losing it costs two requests. The zero value is ready.
type ObjectMemory struct {
	// UID is the object's when it was last in sync.
	UID types.UID
	// Warning is the last decision's on a CRD.
	Warning string

	// target is the Identity that was last in sync, and applied the fields that psm owned then, if that was all of them.
	target  string
	applied []byte
	// needsLive is the last configuration's. provisional is the rollout that a CRD other than the release's own was decided for, or nil.
	needsLive   bool
	provisional *crd.Rollout
	// The last dry run was of compared with the object at version.
	compared, version string
	difference        *ObjectDifference
}

func (m *ObjectMemory) remember(t ObjectTarget, c *configuration) {
	m.needsLive, m.provisional, m.Warning = c.needsLive, nil, c.crd.Warning
	if c.provisional {
		m.provisional = &t.CRD.Rollout
	}
}

// Provisional reports whether a CRD has fields or versions that its release lacks.
func (m *ObjectMemory) Provisional() bool { return m.provisional != nil }

// CompareCached compares without a request. It returns false if that does not settle it.
func (a *Objects) CompareCached(t ObjectTarget, m *ObjectMemory) (_ *ObjectDifference, settled bool) {
	live, known := a.Cache.Get(t.Ref), m.target == t.Identity()
	switch {
	case m.provisional != nil && *m.provisional != t.CRD.Rollout:
		m.target = "" // the next form of the CRD is no repair
		return nil, false
	case live != nil && m.compared == t.Identity() && m.version == live.ResourceVersion:
		return m.difference, true
	case live != nil && known && m.applied != nil && bytes.Equal(m.applied, drift.Applied(live.ManagedFields, t.Manager)):
		return nil, true
	case !known || m.applied == nil || t.Exact || m.needsLive:
		return nil, false
	case live == nil || live.UID != m.UID:
		return &ObjectDifference{Known: true}, true
	case len(drift.OtherComponents(live.ManagedFields, t.Manager)) > 0:
		return nil, false
	}
	report := drift.Lost(m.applied, live.ManagedFields, t.Manager)
	return &ObjectDifference{Report: report, Live: live, Known: true}, len(report.Changes) > 0
}

// Compare reads the object, and has a dry run show what an apply would change. It returns nil if that is nothing.
func (a *Objects) Compare(ctx context.Context, t ObjectTarget, m *ObjectMemory) (*ObjectDifference, error) {
	live := kube.Unstructured(t.GroupVersionKind(), t.Key())
	if found, err := a.Client.Find(ctx, t.Key(), live); !found {
		return &ObjectDifference{Known: m.target == t.Identity()}, wrap("read", t.Ref, err)
	}
	d, err := a.compareWith(ctx, t, live, m)
	if err != nil {
		return nil, err
	}
	m.compared, m.version, m.difference = t.Identity(), live.GetResourceVersion(), d
	return d, nil
}

func (a *Objects) compareWith(ctx context.Context, t ObjectTarget, live *unstructured.Unstructured, m *ObjectMemory) (*ObjectDifference, error) {
	d := &ObjectDifference{Known: m.target == t.Identity(), Live: observe.MetadataOf(live)}
	if t.Phase == desired.PhaseCRDs && t.Label == Shared && len(t.Ignore) == 0 {
		if report, err := foreignCRDDifference(t, live); report != nil || err != nil {
			d.Report, d.KeptBy = report, cmp.Or(report, &drift.Report{}).Writers()[0]
			return d, err
		}
	}
	c, err := a.configure(ctx, t, live)
	if err != nil {
		return nil, err
	}
	m.remember(t, c)
	if d.Hold, d.IsDataLoss, d.configuration = c.crd.Hold, c.crd.IsDataLoss, c; d.Hold != "" {
		d.Report = &drift.Report{}
		return d, nil
	}
	after := kube.Unstructured(t.GroupVersionKind(), t.Key())
	if c.replacement != nil {
		err = a.replace(ctx, after, c, client.DryRunAll)
	} else {
		err = a.send(ctx, after, t.Manager, c.apply, client.ForceOwnership, client.DryRunAll)
	}
	if kube.IsStale(err) || (err == nil && after.GetResourceVersion() != live.GetResourceVersion()) {
		return nil, ErrStale
	}
	if err != nil {
		return nil, wrap("apply", t.Ref, t.withoutValues(err))
	}
	d.Report = drift.CompareObjects(live, after, t.Manager)
	owned := drift.Applied(live.GetManagedFields(), t.Manager)
	ownsAll := bytes.Equal(owned, drift.Applied(after.GetManagedFields(), t.Manager))
	if len(d.Report.Changes) > 0 || owned == nil {
		others := drift.OtherComponents(live.GetManagedFields(), t.Manager)
		for _, change := range d.Report.ContentChanges() {
			if !ownsAll && slices.Contains(others, change.Writer) {
				d.KeptBy = change.Writer
			}
		}
		return d, nil
	}
	m.UID, m.target, m.applied = live.GetUID(), t.Identity(), nil
	// Someone else may own a field that has the right value. No change to that would show in psm's own fields.
	if ownsAll {
		m.applied = owned
	}
	return nil, nil
}

// Apply carries out a difference, as a rule with one request.
func (a *Objects) Apply(ctx context.Context, t ObjectTarget, d *ObjectDifference, m *ObjectMemory) (err error) {
	c := d.configuration
	if c == nil {
		if c, err = a.configure(ctx, t, nil); err != nil {
			return err
		}
	}
	// An object that was missing may be another component's by now. Without force, the server then answers with a conflict.
	var options []client.PatchOption
	if d.Live != nil {
		options = append(options, client.ForceOwnership)
	}
	defer a.Writes.Begin()()
	stored := kube.Metadata(t.GroupVersionKind(), t.Key()) // the answer then has no megabyte of schema, and no Secret's values
	if c.replacement != nil {
		err = a.replace(ctx, stored, c)
	}
	if err == nil {
		err = a.send(ctx, stored, t.Manager, c.apply, options...)
	}
	if kube.IsStale(err) {
		m.applied, m.compared = nil, "" // only a read can tell more
		return ErrStale
	}
	if err != nil {
		return wrap("apply", t.Ref, t.withoutValues(err))
	}
	*m = ObjectMemory{UID: stored.UID, target: t.Identity(), applied: drift.Applied(stored.ManagedFields, t.Manager)}
	m.remember(t, c)
	a.Cache.Written(t.Ref, stored)
	return nil
}

// Try returns the error with which the server would refuse to create an object.
func (a *Objects) Try(ctx context.Context, t ObjectTarget) error {
	c, err := a.configure(ctx, t, nil)
	if err != nil {
		return err
	}
	into := kube.Metadata(t.GroupVersionKind(), t.Key())
	return wrap("apply", t.Ref, t.withoutValues(a.send(ctx, into, t.Manager, c.apply, client.ForceOwnership, client.DryRunAll)))
}

func (a *Objects) replace(ctx context.Context, into client.Object, c *configuration, options ...client.PatchOption) error {
	return a.Client.Patch(ctx, into, client.RawPatch(types.MergePatchType, c.replacement), options...)
}

func (a *Objects) send(ctx context.Context, into client.Object, manager string, patch []byte, options ...client.PatchOption) error {
	options = append(options, client.FieldOwner(manager))
	return a.Client.Patch(ctx, into, client.RawPatch(types.ApplyPatchType, patch), options...)
}

func wrap(verb string, object desired.Ref, err error) error {
	if err != nil {
		return fmt.Errorf("%s %s: %w", verb, object, err)
	}
	return nil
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

// Concurrently calls do with each index. Few run at once, because each may hold a CRD of a megabyte several times over.
func Concurrently(count int, do func(index int)) {
	if count == 1 {
		do(0) // spares a repair the growing of a new goroutine's stack
		return
	}
	workqueue.ParallelizeUntil(context.Background(), 4, count, do)
}
