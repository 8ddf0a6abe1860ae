package watch

import (
	"maps"
	"slices"
	"sync"

	"sigs.k8s.io/controller-runtime/pkg/client"
)

// Interest records which terms each component has read, so that a change queues only those components. The zero value is ready.
// Call Set before reading, or a change in between is missed.
type Interest struct {
	// Changed, if set, is called with all terms whenever the set of terms changes. Informer.Use fits here.
	Changed func(terms ...string)

	mu         sync.Mutex
	terms      map[client.ObjectKey][]string
	components map[string]map[client.ObjectKey]bool
	changing   sync.Mutex
}

// Set replaces a component's terms.
func (i *Interest) Set(component client.ObjectKey, terms ...string) {
	if !i.replace(component, terms) || i.Changed == nil {
		return
	}
	i.changing.Lock()
	defer i.changing.Unlock()
	i.Changed(i.allTerms()...)
}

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

// In returns the components that have any of the terms, possibly with duplicates.
func (i *Interest) In(terms ...string) []client.ObjectKey {
	i.mu.Lock()
	defer i.mu.Unlock()
	var components []client.ObjectKey
	for _, term := range terms {
		components = slices.AppendSeq(components, maps.Keys(i.components[term]))
	}
	return components
}

func (i *Interest) allTerms() []string {
	i.mu.Lock()
	defer i.mu.Unlock()
	return slices.Collect(maps.Keys(i.components))
}

// Components lists the components that have a term.
func (i *Interest) Components() []client.ObjectKey {
	i.mu.Lock()
	defer i.mu.Unlock()
	return slices.Collect(maps.Keys(i.terms))
}
