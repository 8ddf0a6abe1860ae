package gate

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/psm-project/psm/pkg/component"
	"github.com/psm-project/psm/pkg/internal/apply"
	"github.com/psm-project/psm/pkg/internal/desired"
	"github.com/psm-project/psm/pkg/internal/drift"
	"github.com/psm-project/psm/pkg/internal/kube"
	"github.com/psm-project/psm/pkg/internal/rollout"
)

var _ = register(gate{stage: stageStorage, writes: true, check: inheritObjects})

// inheritObjects gives a bundle those of its cluster-scoped objects that a component in a deleted namespace has applied,
// and all the objects that its operator had under an earlier name, also if the CSV of that time is gone.
// That component's field manager would otherwise contest each change to the object, and keep the object from being deleted.
func inheritObjects(ctx context.Context, c *Checker, candidate *Candidate) (rollout.Check, error) {
	isRenamed := formerManager(candidate) != "" || candidate.hasLeftovers.Load()
	objects := slices.DeleteFunc(slices.Clone(candidate.Target.Revision.Objects()), func(o *desired.Object) bool {
		return o.Phase == desired.PhaseNamespace || (!isRenamed && (o.Namespace != "" || o.Phase == desired.PhasePermissions))
	})
	errs := make([]error, len(objects))
	apply.Concurrently(len(objects), func(i int) {
		if err := c.inheritObject(ctx, candidate, objects[i].Ref); client.IgnoreNotFound(err) != nil {
			errs[i] = fmt.Errorf("take %s over: %w", objects[i].Ref, err)
		}
	})
	return rollout.Check{}, cmp.Or(errs...)
}

func (c *Checker) inheritObject(ctx context.Context, candidate *Candidate, ref desired.Ref) error {
	live := kube.Metadata(ref.GroupVersionKind(), ref.Key())
	if err := c.Client.Get(ctx, ref.Key(), live); err != nil {
		return err
	}
	before := live.DeepCopy()
	if changed, err := c.inherit(ctx, candidate, live); !changed || err != nil {
		return err
	}
	live.SetGroupVersionKind(ref.GroupVersionKind())
	return c.Client.Patch(ctx, live, client.MergeFromWithOptions(before, client.MergeFromWithOptimisticLock{}))
}

// formerManager is the field manager that the operator had before it was declared under another name, or empty.
func formerManager(candidate *Candidate) string {
	s, csv := candidate.Snapshot, cmp.Or(candidate.Live, candidate.Replaced)
	if !s.IsLabelled(csv) {
		return ""
	}
	former := s.Key(csv.Labels[component.LabelComponent])
	if former.Name == "" || s.Components.Component(former) != nil {
		return ""
	}
	return drift.ManagerOf(former.String())
}

// isGone reports whether another component's field manager will never write an object again.
func (c *Checker) isGone(ctx context.Context, candidate *Candidate, object metav1.Object, manager string) (bool, error) {
	namespace, name, _ := strings.Cut(strings.TrimPrefix(manager, drift.ManagerOf("")), "/")
	switch {
	case manager == formerManager(candidate):
		return true, nil
	case namespace == candidate.Record.Namespace:
		return c.hasLeft(ctx, candidate, desired.Key{Namespace: namespace, Name: name})
	case object.GetNamespace() != "":
		return false, nil
	}
	key := desired.Key{Name: namespace}
	found, err := c.Client.Find(ctx, key, kube.Metadata(corev1.SchemeGroupVersion.WithKind("Namespace"), key))
	if err != nil && !apierrors.IsForbidden(err) {
		return false, fmt.Errorf("read namespace %s: %w", namespace, err)
	}
	return !found && err == nil, nil
}

// hasLeft reports whether only objects are left of a component, as after a ManagedOperator with Keep whose CSV was deleted later.
// A component of another instance has a CSV with its name in a label.
func (c *Checker) hasLeft(ctx context.Context, candidate *Candidate, other desired.Key) (bool, error) {
	s := candidate.Snapshot
	if record := c.Store.Records.Get(other).Latest; len(record.CSVs)+len(record.Inventory) > 0 || s.Components.Offer(desired.Known{Key: other}).Wanted() {
		return false, nil
	}
	csvs := kube.MetadataList(kube.CSVKind)
	if err := c.Client.List(ctx, csvs, client.InNamespace(other.Namespace), client.MatchingLabels{component.LabelComponent: other.Name}); err != nil {
		return false, fmt.Errorf("list the CSVs of %s: %w", other, err)
	}
	if len(csvs.Items) == 0 {
		candidate.hasLeftovers.Store(true)
	}
	return len(csvs.Items) == 0, nil
}

// inherit changes an object's managed fields in memory, so that the candidate's field manager replaces those that are gone.
func (c *Checker) inherit(ctx context.Context, candidate *Candidate, object metav1.Object) (changed bool, _ error) {
	manager := drift.ManagerOf(candidate.Record.Key().String())
	for _, other := range drift.OtherComponents(object.GetManagedFields(), manager) {
		if gone, err := c.isGone(ctx, candidate, object, other); err != nil {
			return false, err
		} else if !gone {
			continue
		}
		entries := slices.Clone(object.GetManagedFields())
		at := slices.IndexFunc(entries, func(e metav1.ManagedFieldsEntry) bool {
			return e.Manager == other && e.Operation == metav1.ManagedFieldsOperationApply
		})
		if slices.Contains(drift.Components(entries), manager) {
			entries = slices.Delete(entries, at, at+1)
		} else {
			entries[at].Manager = manager
		}
		object.SetManagedFields(entries)
		changed = true
	}
	return changed, nil
}
