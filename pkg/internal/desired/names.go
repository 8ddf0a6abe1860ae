package desired

import (
	"fmt"
	"strings"

	"github.com/psm-project/psm/pkg/internal/drift"
	"github.com/psm-project/psm/pkg/internal/text"
)

// Named reports whether name, which is NAME or NAMESPACE/NAME, can mean key.
func Named(key Key, name string) bool { return name == key.Name || name == key.String() }

// Find returns the one key that name means. Its error lists the choices.
func Find(name string, known []Key) (Key, error) {
	var all, matches []string
	var found Key
	for _, key := range known {
		all = append(all, key.String())
		if Named(key, name) && key != found {
			found, matches = key, append(matches, key.String())
		}
	}
	switch {
	case len(matches) == 1:
		return found, nil
	case len(matches) > 1:
		return Key{}, fmt.Errorf("%q is in several namespaces; use one of %s", name, text.List(matches, 50))
	case len(all) == 0:
		return Key{}, fmt.Errorf("no component is named %q, and none is known", name)
	}
	return Key{}, fmt.Errorf("no component is named %q; known: %s", name, text.List(all, 50))
}

// IgnoreRule leaves one place of a named CSV to others.
type IgnoreRule struct {
	Name    string
	Pointer drift.Pointer
}

// IgnoreRules are the rules for all components.
type IgnoreRules []IgnoreRule

// ParseIgnoreRules reads rules of the form NAME:POINTER.
func ParseIgnoreRules(rules []string) (IgnoreRules, error) {
	var parsed IgnoreRules
	for _, rule := range rules {
		name, rest, found := strings.Cut(rule, ":")
		if !found || name == "" {
			return nil, fmt.Errorf("%q is not NAME:POINTER, such as packageserver:/spec/install/spec/deployments/0/spec/replicas", rule)
		}
		pointer, err := drift.ParsePointer(rest)
		if err != nil {
			return nil, err
		}
		if _, own := (Owner{}).Labels()[pointer[len(pointer)-1]]; pointer[1] == "labels" && (own || pointer[len(pointer)-1] == "*") {
			return nil, fmt.Errorf("%q covers psm's own labels, which it cannot do without; name the labels to ignore", rule)
		}
		parsed = append(parsed, IgnoreRule{Name: name, Pointer: pointer})
	}
	return parsed, nil
}

// For returns the pointers that apply to key.
func (rules IgnoreRules) For(key Key) []drift.Pointer {
	var pointers []drift.Pointer
	for _, rule := range rules {
		if Named(key, rule.Name) {
			pointers = append(pointers, rule.Pointer)
		}
	}
	return pointers
}
