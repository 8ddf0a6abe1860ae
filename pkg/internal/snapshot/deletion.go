package snapshot

import (
	"cmp"
	"context"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	api "github.com/psm-project/psm/pkg/api/v1alpha1"
	"github.com/psm-project/psm/pkg/internal/desired"
	"github.com/psm-project/psm/pkg/internal/kube"
	"github.com/psm-project/psm/pkg/internal/rollout"
)

// readDeletion finds out whether someone has deleted the ManagedOperator of a component that the manifests no longer have.
//
// psm puts no finalizer on the object, because that would block the deletion of the CRD while psm is not running. A list that lacks
// the object proves nothing either. So the server must answer that this very object is gone, and then that its CRD is still the same.
func (r *Reader) readDeletion(ctx context.Context, s *Snapshot) *rollout.Obstacle {
	lifetime, name := s.Facts.Record.Lifetime, s.Offer.Key.Name
	keep := func(why string) *rollout.Obstacle {
		s.Prune.Prune, s.Offer.RemovalBlocked = true, why+"; declare it again, or stop psm and run psm delete"
		return nil
	}
	if !r.Options.ManagedOperators {
		return keep("it is a ManagedOperator's, and psm runs without --managed-operators")
	}
	object, crd := kube.Unstructured(kube.ManagedOperatorKind, desired.Key{Name: name}), kube.Metadata(kube.CRDKind, desired.Key{Name: api.ManagedOperatorCRD})
	exists, objectErr := r.Client.Find(ctx, desired.Key{Name: name}, object)
	crdExists, crdErr := r.Client.Find(ctx, desired.Key{Name: api.ManagedOperatorCRD}, crd)
	namespace, _, _ := unstructured.NestedString(object.Object, "spec", "namespace")
	switch err := cmp.Or(crdErr, objectErr); {
	case crdErr == nil && (!crdExists || crd.DeletionTimestamp != nil || crd.UID != lifetime.CRD):
		return keep("its ManagedOperator went with psm's CRD")
	case err != nil:
		return rollout.Unreadable("ManagedOperator "+name, err).RetriedFor(err)
	case exists && namespace == s.Offer.Key.Namespace:
		s.RecheckAt = s.Facts.Now.Add(UnwatchedRecheck)
		return keep("its ManagedOperator exists, although a list lacked it")
	}
	s.Prune.Prune, s.Prune.Grace, s.LetGo = true, 0, s.Offer.Kept
	return nil
}
