// Package prune decides what may be deleted: the cluster-scoped objects that a
// CSV left behind, and a CSV whose manifest is gone.
package prune

import (
	"time"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"
)

// The labels that OLM uses where an owner reference cannot point.
const (
	LabelOwner          = "olm.owner"
	LabelOwnerNamespace = "olm.owner.namespace"
	LabelOwnerKind      = "olm.owner.kind"
)

// Object is a cluster-scoped object with at least one owner label.
type Object struct {
	Kind, Name      string
	UID             types.UID
	ResourceVersion string
	Created         time.Time
	Owner           types.NamespacedName
	// Incomplete is set unless all three labels are there and valid.
	Incomplete bool
}

// ObjectOf returns nil for an object that psm never deletes: it is namespaced or terminating,
// or its owner is no CSV or is in kube-system.
func ObjectOf(kind string, meta metav1.Object) *Object {
	labels := meta.GetLabels()
	owner := types.NamespacedName{Namespace: labels[LabelOwnerNamespace], Name: labels[LabelOwner]}
	ownerKind := labels[LabelOwnerKind]
	if (ownerKind != "" && ownerKind != v1alpha1.ClusterServiceVersionKind) || owner.Namespace == metav1.NamespaceSystem ||
		meta.GetNamespace() != "" || meta.GetDeletionTimestamp() != nil {
		return nil
	}
	return &Object{
		Kind: kind, Name: meta.GetName(), UID: meta.GetUID(), ResourceVersion: meta.GetResourceVersion(),
		Created: meta.GetCreationTimestamp().Time, Owner: owner,
		Incomplete: ownerKind == "" || len(validation.IsDNS1123Label(owner.Namespace))+len(validation.IsDNS1123Subdomain(owner.Name)) > 0,
	}
}

// Absences has the time since when each CSV has been missing, as a live read has just confirmed.
// An owner that exists or could not be read has no entry.
type Absences map[types.NamespacedName]time.Time

// Due returns when the object may be deleted, or false if it must stay.
// The grace period starts no earlier than the object's creation, since an installer may create it before its CSV.
func (o *Object) Due(absences Absences, grace time.Duration) (time.Time, bool) {
	since, gone := absences[o.Owner]
	if !gone || o.Incomplete {
		return time.Time{}, false
	}
	if o.Created.After(since) {
		since = o.Created
	}
	return since.Add(grace), true
}

// Plan returns the objects to delete now.
func Plan(objects []*Object, absences Absences, now time.Time, grace time.Duration) []*Object {
	var plan []*Object
	for _, o := range objects {
		if due, ok := o.Due(absences, grace); ok && !due.After(now) {
			plan = append(plan, o)
		}
	}
	return plan
}
