package watch

import (
	"cmp"
	"context"
	"maps"
	"reflect"
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/resourceversion"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// Kind says what to watch, and what to cache of each object.
type Kind[O client.Object, T any] struct {
	Name string
	List client.ObjectList
	// Labels and Fields select on the server. Either may be nil.
	Labels labels.Selector
	Fields fields.Selector
	// Keep reduces an object to the read-only value to cache, or to nil to skip it. previous may be nil.
	Keep func(object O, previous *T) *T
	// Deleted gets the last state of an object from the watch, before the cache drops the object. It may be nil.
	// An object that a list no longer has is not reported, since its last state is unknown.
	Deleted func(client.Object)
	// Index returns the terms that Lookup finds a value by. It may be nil.
	Index func(*T) []string
	// Explain may replace a list's error with a clearer error. It may be nil.
	Explain func(context.Context, error) error

	// Optional marks a kind for which a Forbidden error does not count in Cache.Blind.
	Optional bool
	// OwnObjects marks a selector that matches only psm's objects, so one watch may cache all namespaces.
	OwnObjects bool
	// Everywhere has Use(metav1.NamespaceAll) cache the objects of every namespace.
	Everywhere bool
	// ChangesOnly skips the list, for a kind that has many objects and is read another way.
	ChangesOnly bool
}

// Handlers must not block. They may be called from several goroutines, and either may be nil.
type Handlers[T any] struct {
	// Changed gets nil for a value that is new or gone. A namespace's first list does not call it.
	Changed func(before, after *T)
	// Refreshed is called after every list of a namespace, and every change of its State.
	Refreshed func(namespace string)
}

// OnAnyChange returns Handlers for a caller that does not care what has changed.
func OnAnyChange[T any](changed func()) Handlers[T] {
	return Handlers[T]{Changed: func(_, _ *T) { changed() }, Refreshed: func(string) { changed() }}
}

// Informer follows the objects of one kind. Cluster-scoped objects are in the namespace "".
type Informer[T any] struct {
	cache    *Cache
	kind     Kind[client.Object, T]
	handlers Handlers[T]

	using sync.Mutex

	mu     sync.RWMutex
	items  map[string]map[string]item[T]
	index  map[string]map[client.ObjectKey]bool
	wanted map[string]bool
	listed map[string]bool
	// streams has one entry for each wanted namespace, or the single entry "" for all.
	streams        map[string]*stream
	sharingRefused bool
}

type item[T any] struct {
	value   *T
	version string
	// unselected marks an object that Refresh found outside the selector, so the watch sends no events for it.
	unselected bool
}

// New returns an Informer that is empty until Use names a namespace.
func New[O client.Object, T any](cache *Cache, kind Kind[O, T], handlers Handlers[T]) *Informer[T] {
	if handlers.Changed == nil {
		handlers.Changed = func(_, _ *T) {}
	}
	if handlers.Refreshed == nil {
		handlers.Refreshed = func(string) {}
	}
	untyped := Kind[client.Object, T]{
		Name: kind.Name, List: kind.List, Labels: kind.Labels, Fields: kind.Fields, Index: kind.Index, Explain: kind.Explain,
		Optional: kind.Optional, OwnObjects: kind.OwnObjects, Everywhere: kind.Everywhere, ChangesOnly: kind.ChangesOnly, Deleted: kind.Deleted,
		Keep: func(object client.Object, previous *T) *T {
			if typed, ok := object.(O); ok {
				return kind.Keep(typed, previous)
			}
			return nil
		},
	}
	return &Informer[T]{
		cache: cache, kind: untyped, handlers: handlers, items: map[string]map[string]item[T]{},
		index: map[string]map[client.ObjectKey]bool{}, listed: map[string]bool{}, streams: map[string]*stream{},
	}
}

// Named selects one object by name.
func Named(name string) fields.Selector { return fields.OneTermEqualSelector("metadata.name", name) }

// Selector parses a label selector that is a constant of the program.
func Selector(text string) labels.Selector {
	selector, err := labels.Parse(text)
	if err != nil {
		panic(err)
	}
	return selector
}

// Get returns the value for an object, or nil.
func (in *Informer[T]) Get(key client.ObjectKey) *T {
	in.mu.RLock()
	defer in.mu.RUnlock()
	return in.items[key.Namespace][key.Name].value
}

// In returns the values of a namespace, by name.
func (in *Informer[T]) In(namespace string) []*T {
	in.mu.RLock()
	defer in.mu.RUnlock()
	var values []*T
	for _, name := range slices.Sorted(maps.Keys(in.items[namespace])) {
		values = append(values, in.items[namespace][name].value)
	}
	return values
}

// Lookup returns the values that have any of the index terms, each once, by namespace and name.
func (in *Informer[T]) Lookup(terms ...string) []*T {
	in.mu.RLock()
	defer in.mu.RUnlock()
	var keys []client.ObjectKey
	for _, term := range terms {
		keys = slices.AppendSeq(keys, maps.Keys(in.index[term]))
	}
	slices.SortFunc(keys, func(a, b client.ObjectKey) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
	})
	var values []*T
	for _, key := range slices.Compact(keys) {
		values = append(values, in.items[key.Namespace][key.Name].value)
	}
	return values
}

// State says how far the values of a namespace can be trusted.
func (in *Informer[T]) State(namespace string) State {
	in.mu.RLock()
	defer in.mu.RUnlock()
	s := in.streamOf(namespace)
	if s == nil {
		return State{Phase: Pending}
	}
	return s.state(in.listed[namespace])
}

func (in *Informer[T]) streamOf(namespace string) *stream {
	if !in.wanted[namespace] {
		return nil
	}
	return cmp.Or(in.streams[namespace], in.streams[""])
}

// Observe caches the server's response to a write or a read, so that the next pass does not act on an older version.
func (in *Informer[T]) Observe(object client.Object) {
	key, version := client.ObjectKeyFromObject(object), object.GetResourceVersion()
	unselected := in.kind.Labels != nil && !in.kind.Labels.Matches(labels.Set(object.GetLabels()))
	in.update(key, item[T]{in.kind.Keep(object, in.Get(key)), version, unselected}, func(cached item[T]) bool {
		s := in.streamOf(key.Namespace)
		switch {
		case s == nil:
			return false
		case cached.value != nil:
			return !older(version, cached.version)
		}
		// Once the watch has passed this version, the object's absence means that it has been deleted since.
		return unselected || older(s.position(), version)
	})
}

// Refresh reads one object live, even outside the selector. It leaves a deletion to the watch, which delivers
// the earlier events first, such as the successor that caused the deletion.
func (in *Informer[T]) Refresh(ctx context.Context, key client.ObjectKey) error {
	found := false
	_, err := in.list(ctx, client.ListOptions{Namespace: key.Namespace, FieldSelector: Named(key.Name)}, func(object client.Object) {
		found = true
		in.Observe(object)
	})
	if err == nil && !found {
		in.update(key, item[T]{}, func(cached item[T]) bool { return cached.unselected })
	}
	return err
}

// update replaces a cached item if accepts returns true. accepts runs under the lock.
func (in *Informer[T]) update(key client.ObjectKey, next item[T], accepts func(cached item[T]) bool) {
	in.mu.Lock()
	cached := in.items[key.Namespace][key.Name]
	accepted := accepts(cached)
	if accepted {
		in.store(key, next)
	}
	in.mu.Unlock()
	if accepted && !reflect.DeepEqual(cached.value, next.value) {
		in.handlers.Changed(cached.value, next.value)
	}
}

// store needs the lock. An item without a value removes the entry.
func (in *Informer[T]) store(key client.ObjectKey, next item[T]) {
	for _, term := range in.termsOf(in.items[key.Namespace][key.Name].value) {
		removeFrom(in.index, term, key)
	}
	if next.value == nil {
		removeFrom(in.items, key.Namespace, key.Name)
		return
	}
	addTo(in.items, key.Namespace, key.Name, next)
	for _, term := range in.termsOf(next.value) {
		addTo(in.index, term, key, true)
	}
}

func (in *Informer[T]) termsOf(value *T) []string {
	if value == nil || in.kind.Index == nil {
		return nil
	}
	return in.kind.Index(value)
}

func addTo[A, B comparable, V any](nested map[A]map[B]V, a A, b B, value V) {
	if nested[a] == nil {
		nested[a] = map[B]V{}
	}
	nested[a][b] = value
}

func removeFrom[A, B comparable, V any](nested map[A]map[B]V, a A, b B) {
	delete(nested[a], b)
	if len(nested[a]) == 0 {
		delete(nested, a)
	}
}

// older is false when either version cannot be ordered.
func older(a, b string) bool {
	order, err := resourceversion.CompareResourceVersion(a, b)
	return err == nil && order < 0
}
