package observe

import (
	"cmp"
	"maps"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/psm-project/psm/pkg/component"
	"github.com/psm-project/psm/pkg/internal/desired"
	"github.com/psm-project/psm/pkg/internal/drift"
	"github.com/psm-project/psm/pkg/internal/kube"
	"github.com/psm-project/psm/pkg/internal/watch"
)

// Objects follows the metadata of bundles' objects, with one watch for each kind that some bundle has.
type Objects struct {
	cache *watch.Cache
	queue Queue

	mu    sync.Mutex
	kinds map[schema.GroupVersionKind]*objectKind
	// changed has, by component, the objects that have changed since TakeChanged. Without an entry, any object may have.
	changed map[desired.Key]sets.Set[desired.Ref]
}

type objectKind struct {
	informer          *watch.Informer[metav1.ObjectMeta]
	names, namespaces watch.Interest
}

// NewObjects watches nothing until a component is tracked.
func NewObjects(cache *watch.Cache, queue Queue) *Objects {
	return &Objects{cache: cache, queue: queue, kinds: map[schema.GroupVersionKind]*objectKind{}, changed: map[desired.Key]sets.Set[desired.Ref]{}}
}

// MetadataOf keeps the metadata that shows drift and ownership. It drops annotations, because kubectl copies a Secret's data there.
func MetadataOf(object metav1.Object) *metav1.ObjectMeta {
	return &metav1.ObjectMeta{
		Namespace: object.GetNamespace(), Name: object.GetName(), UID: object.GetUID(), ResourceVersion: object.GetResourceVersion(),
		Labels: object.GetLabels(), DeletionTimestamp: object.GetDeletionTimestamp(), ManagedFields: object.GetManagedFields(),
		Generation: object.GetGeneration(), OwnerReferences: object.GetOwnerReferences(),
	}
}

func (o *Objects) kind(gvk schema.GroupVersionKind) *objectKind {
	o.mu.Lock()
	defer o.mu.Unlock()
	if k := o.kinds[gvk]; k != nil {
		return k
	}
	k := &objectKind{}
	k.informer = watch.New(o.cache, watch.Kind[*metav1.PartialObjectMetadata, metav1.ObjectMeta]{
		// An object that loses the label looks deleted, and the apply that follows puts it back.
		Name: gvk.Kind, List: kube.MetadataList(gvk), Labels: watch.Selector(component.LabelManaged), OwnObjects: true,
		Keep: func(object *metav1.PartialObjectMetadata, _ *metav1.ObjectMeta) *metav1.ObjectMeta {
			if len(drift.Components(object.ManagedFields)) == 0 {
				return nil // OLM copies the label with a role
			}
			kept := MetadataOf(object)
			if gvk == kube.CRDKind {
				// A CRD's generation does not count changes to annotations. kubectl's annotation has the whole schema.
				kept.Annotations = maps.Clone(object.Annotations)
				delete(kept.Annotations, corev1.LastAppliedConfigAnnotation)
			}
			return kept
		},
	}, watch.Handlers[metav1.ObjectMeta]{
		Refreshed: func(namespace string) {
			components := k.namespaces.In(namespace)
			o.noteAnyChanged(components...)
			o.queue.AddBacklog(components...)
		},
		Changed: func(before, after *metav1.ObjectMeta) {
			object := cmp.Or(after, before)
			components := k.names.In(object.Namespace + "/" + object.Name)
			o.noteChanged(desired.Ref{Group: gvk.Group, Version: gvk.Version, Kind: gvk.Kind, Namespace: object.Namespace, Name: object.Name}, components)
			o.queue.Add(components...)
		},
	})
	k.namespaces.Changed, o.kinds[gvk] = k.informer.Use, k
	return k
}

// Track queues a component when one of these objects changes.
func (o *Objects) Track(component desired.Key, objects []desired.Ref) {
	names, namespaces := map[*objectKind][]string{}, map[*objectKind][]string{}
	o.mu.Lock()
	for _, k := range o.kinds {
		names[k] = nil
	}
	o.mu.Unlock()
	for _, object := range objects {
		k := o.kind(object.GroupVersionKind())
		names[k], namespaces[k] = append(names[k], object.Key().String()), append(namespaces[k], object.Namespace)
	}
	for k := range names {
		k.names.Set(component, names[k]...)
		k.namespaces.Set(component, slices.Compact(namespaces[k])...)
	}
	o.noteAnyChanged(component)
}

// TakeChanged returns the tracked objects for which Get has changed since the last call.
// known is false if Get or State may have changed for any of the component's objects.
func (o *Objects) TakeChanged(component desired.Key) (changed sets.Set[desired.Ref], known bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	changed, known = o.changed[component]
	o.changed[component] = sets.New[desired.Ref]()
	return changed, known
}

func (o *Objects) noteChanged(object desired.Ref, components []desired.Key) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, component := range components {
		if changed, known := o.changed[component]; known {
			changed.Insert(object)
		}
	}
}

func (o *Objects) noteAnyChanged(components ...desired.Key) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, component := range components {
		delete(o.changed, component)
	}
}

// Get returns nil if a tracked object is missing, or has lost psm's label.
func (o *Objects) Get(object desired.Ref) *metav1.ObjectMeta {
	return o.kind(object.GroupVersionKind()).informer.Get(object.Key())
}

// State says how far Get can be trusted.
func (o *Objects) State(object desired.Ref) watch.State {
	return o.kind(object.GroupVersionKind()).informer.State(object.Namespace)
}

// Written caches the server's response to a write.
func (o *Objects) Written(object desired.Ref, stored *metav1.PartialObjectMetadata) {
	o.kind(object.GroupVersionKind()).informer.Observe(stored)
}
