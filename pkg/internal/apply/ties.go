package apply

import (
	"context"
	"encoding/json"
	"maps"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/psm-project/psm/pkg/internal/drift"
	"github.com/psm-project/psm/pkg/internal/kube"
	"github.com/psm-project/psm/pkg/internal/prune"
)

const annotationInstalledAlongside = "operatorframework.io/installed-alongside-"

// Lineage has the CSVs of a component, which an InstallPlan may have tied an object to. The zero value leaves every tie in place.
// OLM holds a successor whose ServiceAccount or CRD is tied to its predecessor, and a tied object is deleted with its CSV.
type Lineage struct {
	Namespace string
	// Names has the CSVs that an object must outlive.
	Names []string
	// Staying is the CSV that psm is not about to replace or withdraw, or nil. Ties to that CSV do no harm.
	Staying *metav1.OwnerReference
}

// ties is the metadata that ties an object to a CSV which the object must outlive.
type ties struct {
	owners              []types.UID
	labels, annotations []string
}

func (t ties) exist() bool { return len(t.owners)+len(t.labels)+len(t.annotations) > 0 }

func (l Lineage) outlives(namespace, name string) bool {
	return namespace == l.Namespace && slices.Contains(l.Names, name) && (l.Staying == nil || l.Staying.Name != name)
}

func (t ObjectTarget) tiesOf(object metav1.Object) (found ties) {
	l, owners, labels := t.Lineage, object.GetOwnerReferences(), object.GetLabels()
	if len(l.Names) == 0 {
		return found
	}
	stays := func(owner metav1.OwnerReference) bool { return l.Staying != nil && owner.UID == l.Staying.UID }
	// OLM accepts a ServiceAccount that no CSV owns, or that the CSV in question owns among others.
	isBlocked := t.GroupVersionKind() == kube.ServiceAccountKind && !slices.ContainsFunc(owners, stays)
	for _, owner := range owners {
		if owner.Kind == kube.CSVKind.Kind && !stays(owner) && (isBlocked || slices.Contains(l.Names, owner.Name)) {
			found.owners = append(found.owners, owner.UID)
		}
	}
	if l.outlives(labels[prune.LabelOwnerNamespace], labels[prune.LabelOwner]) &&
		!slices.Contains(drift.Owners(object.GetManagedFields(), "metadata", "labels", prune.LabelOwner), t.Manager) {
		found.labels = []string{prune.LabelOwner, prune.LabelOwnerNamespace, prune.LabelOwnerKind}
	}
	if t.GroupVersionKind() == kube.CRDKind {
		for key, value := range object.GetAnnotations() {
			if namespace, name, _ := strings.Cut(value, "/"); strings.HasPrefix(key, annotationInstalledAlongside) && l.outlives(namespace, name) {
				found.annotations = append(found.annotations, key)
			}
		}
	}
	return found
}

func (t ties) removeFrom(object metav1.Object) {
	without := func(values map[string]string, keys []string) map[string]string {
		maps.DeleteFunc(values, func(key, _ string) bool { return slices.Contains(keys, key) })
		return values
	}
	if t.exist() {
		object.SetOwnerReferences(slices.DeleteFunc(object.GetOwnerReferences(), func(o metav1.OwnerReference) bool { return slices.Contains(t.owners, o.UID) }))
		object.SetLabels(without(object.GetLabels(), t.labels))
		object.SetAnnotations(without(object.GetAnnotations(), t.annotations))
	}
}

// untie removes an object's ties by a merge patch, because an apply cannot remove what another manager wrote.
func (a *Objects) untie(ctx context.Context, t ObjectTarget, stored *metav1.PartialObjectMetadata) error {
	found := t.tiesOf(stored)
	if !found.exist() {
		return nil
	}
	found.removeFrom(stored)
	metadata := map[string]any{"resourceVersion": stored.ResourceVersion, "ownerReferences": stored.OwnerReferences}
	for field, keys := range map[string][]string{"labels": found.labels, "annotations": found.annotations} {
		removed := map[string]any{}
		for _, key := range keys {
			removed[key] = nil
		}
		metadata[field] = removed
	}
	patch, err := json.Marshal(map[string]any{"metadata": metadata})
	if err != nil {
		return err
	}
	*stored = *kube.Metadata(t.GroupVersionKind(), t.Key()) // decoding the answer would keep the fields that it lacks
	return a.Client.Patch(ctx, stored, client.RawPatch(types.MergePatchType, patch))
}
