package dependency

import (
	"cmp"
	"maps"
	"reflect"
	"slices"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/util/workqueue"

	"github.com/psm-project/psm/pkg/internal/desired"
	"github.com/psm-project/psm/pkg/internal/kube"
	"github.com/psm-project/psm/pkg/internal/observe"
	"github.com/psm-project/psm/pkg/internal/resolve"
	"github.com/psm-project/psm/pkg/internal/watch"
)

// Start makes the informers. They watch nothing until Use finds a component that needs something.
func (r *Reconciler) Start(cache *watch.Cache) {
	r.backoff = workqueue.NewTypedItemExponentialFailureRateLimiter[desired.Key](firstRetry, longestRetry)
	r.outcomes = map[desired.Key]outcome{}
	r.copies = watch.New(cache, watch.Kind[*kube.CSV, observe.CSV]{
		Name: kube.CSVKind.Kind, List: &kube.CSVList{}, Labels: watch.Selector(v1alpha1.CopiedLabelKey),
		Keep: func(stored *kube.CSV, _ *observe.CSV) *observe.CSV { return observe.CSVOf(stored, nil, false) },
	}, watch.Handlers[observe.CSV]{Changed: r.CSVChanged, Refreshed: r.CSVsRefreshed})
	r.catalogs = watch.New(cache, watch.Kind[*unstructured.Unstructured, resolve.Catalog]{
		Name: kube.CatalogSourceKind.Kind, List: kube.UnstructuredList(kube.CatalogSourceKind),
		Keep: func(u *unstructured.Unstructured, _ *resolve.Catalog) *resolve.Catalog { return catalogOf(u) },
	}, watch.Handlers[resolve.Catalog]{
		Changed:   func(before, after *resolve.Catalog) { r.catalogsChanged(cmp.Or(after, before).Key.Namespace) },
		Refreshed: r.catalogsChanged,
	})
	r.groups = observe.NewOperatorGroups(cache, r.queueIn)
	r.subscriptions = observe.NewSubscriptions(cache, &r.Queue)
}

// Use is called with the manifests after each change. Call it after Start, and never concurrently.
func (r *Reconciler) Use(components *desired.Components) {
	dependents := map[string][]desired.Key{}
	for _, key := range components.Keys() {
		if needsAny(components.Component(key)) {
			dependents[key.Namespace] = append(dependents[key.Namespace], key)
			r.subscriptions.Track(key)
		}
	}
	r.mu.Lock()
	previous := r.dependents
	r.dependents = dependents
	r.mu.Unlock()
	for _, key := range flatten(previous) {
		if !needsAny(components.Component(key)) {
			r.subscriptions.Forget(key)
			r.Queue.Add(key)
		}
	}
	namespaces := slices.Collect(maps.Keys(dependents))
	r.copies.Use(namespaces...)
	r.groups.Use(namespaces...)
	if global := r.Resolver.GlobalNamespace; global != "" && len(namespaces) > 0 {
		namespaces = append(namespaces, global)
	}
	r.catalogs.Use(namespaces...)
	r.Queue.Add(flatten(dependents)...)
}

func needsAny(c *desired.Component) bool { return c.Newest() != nil && resolve.NeedsAny(c.Newest()) }

func flatten(byNamespace map[string][]desired.Key) []desired.Key {
	return slices.Concat(slices.Collect(maps.Values(byNamespace))...)
}

// CSVChanged is called when a live CSV changes. before or after may be nil.
func (r *Reconciler) CSVChanged(before, after *observe.CSV) {
	dependents := r.dependentsIn(cmp.Or(after, before).Namespace)
	if len(dependents) > 0 && (before == nil || after == nil || !reflect.DeepEqual(before.Neighbour, after.Neighbour)) {
		r.Queue.Add(dependents...)
	}
}

// CSVsRefreshed is called when listing a namespace's CSVs has succeeded or has begun to fail.
func (r *Reconciler) CSVsRefreshed(namespace string) { r.queueIn(namespace) }

// Reported is called when a component's status changes, because psm subscribes only for a component that is in sync.
func (r *Reconciler) Reported(component desired.Key) {
	if r.Approval == "" {
		return
	}
	r.mu.RLock()
	waiting := r.outcomes[component].awaitsSync
	r.mu.RUnlock()
	if waiting && r.inSync(component) {
		r.Queue.Add(component)
	}
}

func (r *Reconciler) catalogsChanged(namespace string) {
	if namespace != r.Resolver.GlobalNamespace {
		r.queueIn(namespace)
		return
	}
	r.mu.RLock()
	dependents := r.dependents
	r.mu.RUnlock()
	r.Queue.Add(flatten(dependents)...)
}

func (r *Reconciler) queueIn(namespace string) { r.Queue.Add(r.dependentsIn(namespace)...) }

func (r *Reconciler) dependentsIn(namespace string) []desired.Key {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return r.dependents[namespace]
}
