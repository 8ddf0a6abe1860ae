package orphan

import (
	"cmp"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/util/workqueue"

	"github.com/psm-project/psm/pkg/internal/desired"
	"github.com/psm-project/psm/pkg/internal/kube"
	"github.com/psm-project/psm/pkg/internal/prune"
	"github.com/psm-project/psm/pkg/internal/watch"
)

// Start watches the metadata of the objects that name an owner. Until it is called, the Reconciler does nothing.
func (r *Reconciler) Start(cache *watch.Cache) {
	informers := map[string]*watch.Informer[prune.Object]{}
	for _, kind := range collectable {
		informers[kind.Kind] = watch.New(cache, watch.Kind[*metav1.PartialObjectMetadata, prune.Object]{
			Name: kind.Kind, List: kube.MetadataList(kind), Labels: watch.Selector(prune.LabelOwner),
			Keep: func(m *metav1.PartialObjectMetadata, _ *prune.Object) *prune.Object {
				return prune.ObjectOf(kind.Kind, m)
			},
			Index: func(o *prune.Object) []string { return []string{o.Owner.Namespace, o.Owner.String()} },
		}, watch.Handlers[prune.Object]{
			Changed:   func(before, after *prune.Object) { r.Queue.Add(keyOf(cmp.Or(after, before))) },
			Refreshed: func(string) { r.queue(informers[kind.Kind].In(metav1.NamespaceNone)) },
		})
	}
	r.mu.Lock()
	r.informers, r.absences, r.ambiguous = informers, map[Key]prune.Absences{}, sets.New[Key]()
	r.backoff = workqueue.NewTypedItemExponentialFailureRateLimiter[Key](firstRetry, unwatchedRecheck)
	r.mu.Unlock()
	for _, informer := range informers {
		informer.Use(metav1.NamespaceNone)
	}
}

// Use sets the enforced namespaces. A namespace that is no longer enforced stays in scope, because its last CSV may have left objects.
func (r *Reconciler) Use(namespaces ...string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	enforced := sets.New(namespaces...)
	changed := enforced.SymmetricDifference(r.enforced)
	r.enforced, r.inScope = enforced, enforced.Union(r.inScope)
	for _, informer := range r.informers {
		r.queue(informer.Lookup(changed.UnsortedList()...))
	}
}

// OwnerChanged restarts the grace period of a CSV's objects. Call it when the CSV appears, disappears or is no longer expected.
func (r *Reconciler) OwnerChanged(csv desired.Key) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, informer := range r.informers {
		for _, object := range informer.Lookup(csv.String()) {
			delete(r.absences, keyOf(object))
			r.Queue.Add(keyOf(object))
		}
	}
}

func (r *Reconciler) queue(objects []*prune.Object) {
	for _, object := range objects {
		r.Queue.Add(keyOf(object))
	}
}
