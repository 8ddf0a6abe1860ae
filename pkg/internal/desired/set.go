package desired

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// Set is everything that an instance enforces at one moment. It is read-only.
type Set struct {
	components  map[Key]*Revision
	byNamespace map[string][]*Revision
	clashes     map[Key]string
	successors  map[Key]string
	sources     Sources
}

// Sources is the state of the files behind a Set.
type Sources struct {
	// Errors has the fault of each file or folder that could not be read whole.
	Errors map[string]string
	// EmptyFolders hold no manifest file, which is also how an unmounted volume looks.
	EmptyFolders []string
	// WithoutCSV has the files that hold only other kinds.
	WithoutCSV map[string]bool
}

// NewSet gathers components. Those that name the same CSV clash, whatever their order.
func NewSet(components []*Revision, sources Sources) *Set {
	s := &Set{
		components: map[Key]*Revision{}, byNamespace: map[string][]*Revision{},
		clashes: map[Key]string{}, successors: map[Key]string{}, sources: sources,
	}
	files := map[Key][]string{}
	for _, c := range slices.SortedFunc(slices.Values(components), func(a, b *Revision) int {
		return cmp.Or(CompareKeys(a.Key(), b.Key()), cmp.Compare(a.Source, b.Source))
	}) {
		key := c.Key()
		files[key] = append(files[key], c.Source)
		if s.components[key] != nil {
			s.clashes[key] = fmt.Sprintf("%s is defined in %s; remove all but one", key, strings.Join(files[key], " and in "))
			continue
		}
		s.components[key] = c
		s.byNamespace[key.Namespace] = append(s.byNamespace[key.Namespace], c)
	}
	for _, c := range s.All() {
		if old := c.CSV.Spec.Replaces; old != "" && old != c.CSV.Name && s.Clash(c.Key()) == "" {
			s.successors[Key{Namespace: c.CSV.Namespace, Name: old}] = c.CSV.Name
		}
	}
	return s
}

// CompareKeys orders by namespace, then name.
func CompareKeys(a, b Key) int {
	return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
}

// Get returns nil if no manifest names key.
func (s *Set) Get(key Key) *Revision { return s.components[key] }

// In returns the components of a namespace, by name.
func (s *Set) In(namespace string) []*Revision { return s.byNamespace[namespace] }

// Namespaces lists the namespaces that have a component, in order.
func (s *Set) Namespaces() []string { return slices.Sorted(maps.Keys(s.byNamespace)) }

// All returns the components by namespace and name, clashing ones included.
func (s *Set) All() []*Revision {
	var all []*Revision
	for _, namespace := range s.Namespaces() {
		all = append(all, s.In(namespace)...)
	}
	return all
}

// Usable returns the components that do not clash.
func (s *Set) Usable() []*Revision {
	return slices.DeleteFunc(s.All(), func(c *Revision) bool { return s.Clash(c.Key()) != "" })
}

// Clash says which files define key, if there are several.
func (s *Set) Clash(key Key) string { return s.clashes[key] }

// Successor is the name of a manifest that replaces key, if any.
func (s *Set) Successor(key Key) string { return s.successors[key] }

// SourceError says why the file, or a folder above it, cannot be read now.
func (s *Set) SourceError(file string) string {
	for _, path := range slices.Sorted(maps.Keys(s.sources.Errors)) {
		if path == file || strings.HasPrefix(file, path+"/") {
			return s.sources.Errors[path]
		}
	}
	return ""
}

// Problems lists every unreadable source and every clash.
func (s *Set) Problems() []string {
	return append(slices.Sorted(maps.Values(s.sources.Errors)), slices.Sorted(maps.Values(s.clashes))...)
}

// Doubt says why the absence of a manifest that used to be in file may be an
// accident. It is empty when that absence can be taken for a decision.
func (s *Set) Doubt(file string) string {
	switch {
	case len(s.sources.Errors) > 0:
		return slices.Min(slices.Collect(maps.Keys(s.sources.Errors))) + " cannot be read"
	case len(s.sources.EmptyFolders) > 0:
		return s.sources.EmptyFolders[0] + " is empty"
	case len(s.components) == 0:
		return "no manifest is left at all"
	case s.sources.WithoutCSV[file]:
		return file + " is still there and holds no CSV"
	}
	return ""
}
