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

	"github.com/psm-project/psm/pkg/internal/apply"
	"github.com/psm-project/psm/pkg/internal/desired"
	"github.com/psm-project/psm/pkg/internal/drift"
	"github.com/psm-project/psm/pkg/internal/kube"
	"github.com/psm-project/psm/pkg/internal/rollout"
)

var _ = register(gate{stage: stageStorage, writes: true, check: inheritObjects})

// inheritObjects gives a bundle those of its cluster-scoped objects that a component in a deleted namespace has applied.
// That component's field manager would otherwise contest each change to the object, and keep the object from being deleted.
func inheritObjects(ctx context.Context, c *Checker, candidate *Candidate) (rollout.Check, error) {
	objects := slices.DeleteFunc(slices.Clone(candidate.Target.Revision.Objects()), func(o *desired.Object) bool {
		return o.Namespace != "" || o.Phase == desired.PhaseNamespace || o.Phase == desired.PhasePermissions
	})
	errs := make([]error, len(objects))
	apply.Concurrently(len(objects), func(i int) {
		if err := c.inheritObject(ctx, objects[i].Ref, drift.ManagerOf(candidate.Record.Key().String())); client.IgnoreNotFound(err) != nil {
			errs[i] = fmt.Errorf("take %s over from a deleted namespace: %w", objects[i].Ref, err)
		}
	})
	return rollout.Check{}, cmp.Or(errs...)
}

func (c *Checker) inheritObject(ctx context.Context, ref desired.Ref, manager string) error {
	live := kube.Metadata(ref.GroupVersionKind(), ref.Key())
	if err := c.Client.Get(ctx, ref.Key(), live); err != nil {
		return err
	}
	before := live.DeepCopy()
	if changed, err := c.inherit(ctx, live, manager); !changed || err != nil {
		return err
	}
	live.SetGroupVersionKind(ref.GroupVersionKind())
	return c.Client.Patch(ctx, live, client.MergeFromWithOptions(before, client.MergeFromWithOptimisticLock{}))
}

// inherit changes a cluster-scoped object's managed fields in memory, so that manager replaces the components whose namespace is gone.
func (c *Checker) inherit(ctx context.Context, object metav1.Object, manager string) (changed bool, _ error) {
	if object.GetNamespace() != "" {
		return false, nil
	}
	for _, other := range drift.OtherComponents(object.GetManagedFields(), manager) {
		namespace, _, _ := strings.Cut(strings.TrimPrefix(other, drift.ManagerOf("")), "/")
		key := desired.Key{Name: namespace}
		found, err := c.Client.Find(ctx, key, kube.Metadata(corev1.SchemeGroupVersion.WithKind("Namespace"), key))
		if found || apierrors.IsForbidden(err) {
			continue
		}
		if err != nil {
			return false, fmt.Errorf("read namespace %s: %w", namespace, err)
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
