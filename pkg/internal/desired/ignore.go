package desired

import (
	"fmt"
	"slices"
	"strings"

	"github.com/psm-project/psm/pkg/internal/drift"
)

// IgnoreRule leaves one field of a CSV, or of an object of its bundle, to other writers.
type IgnoreRule struct {
	// Name is the name of a CSV or a component.
	Name string
	// Object is KIND/NAME, or empty for the CSV.
	Object  string
	Pointer drift.Pointer
}

// IgnoreRules are the rules for all components.
type IgnoreRules []IgnoreRule

// ParseIgnoreRules reads rules of the forms NAME:POINTER and NAME:KIND/OBJECT:POINTER.
func ParseIgnoreRules(rules []string) (IgnoreRules, error) {
	var parsed IgnoreRules
	for _, text := range rules {
		rule, err := parseIgnoreRule(text)
		if err != nil {
			return nil, err
		}
		last := rule.Pointer[len(rule.Pointer)-1]
		if _, own := (Owner{}).Labels()[last]; len(rule.Pointer) > 2 && rule.Pointer[1] == "labels" && (own || last == "*") {
			return nil, fmt.Errorf("%q covers psm's own labels, which it cannot do without; name the labels to ignore", text)
		}
		parsed = append(parsed, rule)
	}
	return parsed, nil
}

func parseIgnoreRule(text string) (rule IgnoreRule, err error) {
	name, rest, found := strings.Cut(text, ":")
	if !found || name == "" {
		return rule, fmt.Errorf("%q is not NAME:POINTER, such as packageserver:/spec/install/spec/deployments/0/spec/replicas", text)
	}
	rule.Name = name
	// A role's name may contain a colon, but never ":/".
	if object, pointer, ofObject := strings.Cut(rest, ":/"); ofObject && strings.Index(object, "/") > 0 {
		rule.Object = object
		rule.Pointer, err = drift.ParseObjectPointer("/" + pointer)
		return rule, err
	}
	rule.Pointer, err = drift.ParsePointer(rest)
	return rule, err
}

// For returns the pointers into a CSV that goes by any of the names.
func (rules IgnoreRules) For(names ...Key) []drift.Pointer { return rules.into("", names) }

// ForObject returns the pointers into one of a bundle's objects.
func (rules IgnoreRules) ForObject(object Ref, names ...Key) []drift.Pointer {
	return rules.into(object.Kind+"/"+object.Name, names)
}

func (rules IgnoreRules) into(object string, names []Key) []drift.Pointer {
	var pointers []drift.Pointer
	for _, rule := range rules {
		if strings.EqualFold(rule.Object, object) && slices.ContainsFunc(names, func(key Key) bool { return Named(key, rule.Name) }) {
			pointers = append(pointers, rule.Pointer)
		}
	}
	return pointers
}
