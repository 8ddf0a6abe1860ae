package watch

import (
	"maps"
	"slices"
	"sync"

	"sigs.k8s.io/controller-runtime/pkg/client"
)

// Interest records what each component has looked at, so that a change wakes those that it concerns and no other.
// A reader declares its interest before it reads, or it could miss a change in between. The zero value is ready.
type Interest struct {
	// Changed, if set, gets all terms whenever one is added or the last interest in one ends. It suits an Informer's Use.
	Changed func(terms ...string)

	mu         sync.Mutex
	terms      map[client.ObjectKey][]string
	components map[string]map[client.ObjectKey]bool
	// changing keeps the calls of Changed in order.
	changing sync.Mutex
}

// Set replaces a component's terms.
func (i *Interest) Set(component client.ObjectKey, terms ...string) {
	if !i.replace(component, terms) || i.Changed == nil {
		return
	}
	i.changing.Lock()
	defer i.changing.Unlock()
	i.Changed(i.Terms()...)
}

// replace reports whether the set of all terms has changed.
func (i *Interest) replace(component client.ObjectKey, terms []string) (changed bool) {
	i.mu.Lock()
	defer i.mu.Unlock()
	previous := i.terms[component]
	if slices.Equal(previous, terms) {
		return false
	}
	if i.terms == nil {
		i.terms, i.components = map[client.ObjectKey][]string{}, map[string]map[client.ObjectKey]bool{}
	}
	for _, term := range terms {
		changed = changed || i.components[term] == nil
		addTo(i.components, term, component, true)
	}
	for _, term := range previous {
		if !slices.Contains(terms, term) {
			removeFrom(i.components, term, component)
			changed = changed || i.components[term] == nil
		}
	}
	i.terms[component] = terms
	if len(terms) == 0 {
		delete(i.terms, component)
	}
	return changed
}

// In returns the components that have any of the terms. One may be among them twice.
func (i *Interest) In(terms ...string) []client.ObjectKey {
	i.mu.Lock()
	defer i.mu.Unlock()
	var components []client.ObjectKey
	for _, term := range terms {
		components = slices.AppendSeq(components, maps.Keys(i.components[term]))
	}
	return components
}

// Terms lists what any component has.
func (i *Interest) Terms() []string {
	i.mu.Lock()
	defer i.mu.Unlock()
	return slices.Collect(maps.Keys(i.components))
}

// Components lists those that have any term.
func (i *Interest) Components() []client.ObjectKey {
	i.mu.Lock()
	defer i.mu.Unlock()
	return slices.Collect(maps.Keys(i.terms))
}
