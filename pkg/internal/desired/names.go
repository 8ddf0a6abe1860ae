package desired

import (
	"fmt"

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
