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

// Kind says what to informer, and what to hold of it.
type Kind[O client.Object, T any] struct {
	// Name is the kind's name in logs and metrics.
	Name string
	// List is an empty list, which gives the type.
	List client.ObjectList
	// Labels and Fields select on the server. Either may be nil.
	Labels labels.Selector
	Fields fields.Selector
	// Keep reduces an object to the read-only value that is held, or to nil if it does not matter. previous may be nil.
	Keep func(object O, previous *T) *T
	// Index returns the terms that Lookup finds a value by. It may be nil.
	Index func(*T) []string
	// Explain may replace the error of a list with a more telling one. It may be nil.
	Explain func(context.Context, error) error

	// Optional marks a kind that psm may lack the right to watch without being blind.
	Optional bool
	// OwnObjects marks a selector that matches only psm's objects, so that one watch may hold those of all namespaces.
	OwnObjects bool
	// ChangesOnly skips the list, for a kind that has many objects and is read another way.
	ChangesOnly bool
}

// Handlers must not block. They may be called from several goroutines, and either may be nil.
type Handlers[T any] struct {
	// Changed gets nil for a value that is new or gone. A namespace's first list does not call it.
	Changed func(before, after *T)
	// Refreshed follows every list, and every change of the State, of a namespace.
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

	// using serializes Use.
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
	// unselected marks an object that Refresh found outside the selector, of which no watch will tell.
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
		Optional: kind.Optional, OwnObjects: kind.OwnObjects, ChangesOnly: kind.ChangesOnly,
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
func (m *Informer[T]) Get(key client.ObjectKey) *T {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return m.items[key.Namespace][key.Name].value
}

// In returns the values of a namespace, by name.
func (m *Informer[T]) In(namespace string) []*T {
	m.mu.RLock()
	defer m.mu.RUnlock()
	var values []*T
	for _, name := range slices.Sorted(maps.Keys(m.items[namespace])) {
		values = append(values, m.items[namespace][name].value)
	}
	return values
}

// Lookup returns the values that have any of the index terms, each once, by namespace and name.
func (m *Informer[T]) Lookup(terms ...string) []*T {
	m.mu.RLock()
	defer m.mu.RUnlock()
	var keys []client.ObjectKey
	for _, term := range terms {
		keys = slices.AppendSeq(keys, maps.Keys(m.index[term]))
	}
	slices.SortFunc(keys, func(a, b client.ObjectKey) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
	})
	var values []*T
	for _, key := range slices.Compact(keys) {
		values = append(values, m.items[key.Namespace][key.Name].value)
	}
	return values
}

// State says how far the values of a namespace can be trusted.
func (m *Informer[T]) State(namespace string) State {
	m.mu.RLock()
	defer m.mu.RUnlock()
	s := m.streamOf(namespace)
	if s == nil {
		return State{Phase: Pending}
	}
	return s.state(m.listed[namespace])
}

func (m *Informer[T]) streamOf(namespace string) *stream {
	if !m.wanted[namespace] {
		return nil
	}
	return cmp.Or(m.streams[namespace], m.streams[""])
}

// Observe takes the server's answer to a write or a read, so that the caller's next pass does not act on the time before it.
func (m *Informer[T]) Observe(object client.Object) {
	key, version := client.ObjectKeyFromObject(object), object.GetResourceVersion()
	unselected := m.kind.Labels != nil && !m.kind.Labels.Matches(labels.Set(object.GetLabels()))
	m.update(key, item[T]{m.kind.Keep(object, m.Get(key)), version, unselected}, func(held item[T]) bool {
		s := m.streamOf(key.Namespace)
		switch {
		case s == nil:
			return false
		case held.value != nil:
			return !older(version, held.version)
		}
		// Once the watch has passed this version, the object's absence means that it has been deleted since.
		return unselected || older(s.position(), version)
	})
}

// Refresh reads one object live, also one outside the selector. It leaves a deletion to the watch,
// which first shows what came before it, such as the successor that caused it.
func (m *Informer[T]) Refresh(ctx context.Context, key client.ObjectKey) error {
	found := false
	_, err := m.list(ctx, client.ListOptions{Namespace: key.Namespace, FieldSelector: Named(key.Name)}, func(object client.Object) {
		found = true
		m.Observe(object)
	})
	if err == nil && !found {
		m.update(key, item[T]{}, func(held item[T]) bool { return held.unselected })
	}
	return err
}

// update replaces what is held if accepts, which runs under the lock, agrees.
func (m *Informer[T]) update(key client.ObjectKey, next item[T], accepts func(held item[T]) bool) {
	m.mu.Lock()
	held := m.items[key.Namespace][key.Name]
	accepted := accepts(held)
	if accepted {
		m.store(key, next)
	}
	m.mu.Unlock()
	if accepted && !reflect.DeepEqual(held.value, next.value) {
		m.handlers.Changed(held.value, next.value)
	}
}

// store needs the lock. An item without a value removes the entry.
func (m *Informer[T]) store(key client.ObjectKey, next item[T]) {
	for _, term := range m.termsOf(m.items[key.Namespace][key.Name].value) {
		removeFrom(m.index, term, key)
	}
	if next.value == nil {
		removeFrom(m.items, key.Namespace, key.Name)
		return
	}
	addTo(m.items, key.Namespace, key.Name, next)
	for _, term := range m.termsOf(next.value) {
		addTo(m.index, term, key, true)
	}
}

func (m *Informer[T]) termsOf(value *T) []string {
	if value == nil || m.kind.Index == nil {
		return nil
	}
	return m.kind.Index(value)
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
