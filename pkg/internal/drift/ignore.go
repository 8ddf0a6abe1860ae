package drift

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
)

// Pointer is a JSON pointer whose steps into a list may be an index, an item's name or *.
type Pointer []string

const everyStep = "*"

var unescapeStep = strings.NewReplacer("~1", "/", "~0", "~")

// ParsePointer accepts a pointer into the spec, the labels or the annotations.
func ParsePointer(text string) (Pointer, error) {
	for _, root := range []string{"/spec/", "/metadata/labels/", "/metadata/annotations/"} {
		if !strings.HasPrefix(text, root) {
			continue
		}
		steps := strings.Split(text[1:], "/")
		for i, s := range steps {
			if s == "" {
				return nil, fmt.Errorf("pointer %q has an empty step; remove the extra slash", text)
			}
			steps[i] = unescapeStep.Replace(s)
		}
		if steps[0] == "metadata" && len(steps) > 3 {
			return nil, fmt.Errorf("pointer %q has a slash in a key; write it as ~1", text)
		}
		return steps, nil
	}
	return nil, fmt.Errorf("pointer %q must start with /spec/, /metadata/labels/ or /metadata/annotations/", text)
}

// Keep returns desired with the live values at the ignored pointers. It does not change desired.
func (l *Live) Keep(desired *v1alpha1.ClusterServiceVersion, ignored []Pointer) (*v1alpha1.ClusterServiceVersion, error) {
	if len(ignored) == 0 {
		return desired, nil
	}
	live, err := l.document()
	if err != nil {
		return nil, err
	}
	document, err := DocumentOf(desired)
	if err != nil {
		return nil, err
	}
	var merged any = object(document)
	for _, pointer := range ignored {
		merged = keep(merged, object(live), pointer)
	}
	data, err := json.Marshal(merged)
	if err != nil {
		return nil, fmt.Errorf("encode CSV %s: %w", desired.Name, err)
	}
	result := &v1alpha1.ClusterServiceVersion{TypeMeta: desired.TypeMeta}
	result.Namespace, result.Name = desired.Namespace, desired.Name
	if err := json.Unmarshal(data, result); err != nil {
		return nil, fmt.Errorf("an ignored field holds a value that OLM cannot read; correct it on the live CSV: %w", err)
	}
	return result, nil
}

// keep returns desired with live's values at pointer. Nil stands for an absent value.
func keep(desired, live any, pointer Pointer) any {
	if len(pointer) == 0 {
		return live
	}
	desiredList, isListD := desired.(list)
	liveList, isListL := live.(list)
	desiredObject, isObjectD := desired.(object)
	liveObject, isObjectL := live.(object)
	switch {
	case isListD || isListL:
		if result := keepInList(desiredList, liveList, pointer); isListD || len(result) > 0 {
			return result
		}
	case isObjectD || isObjectL:
		if result := keepInObject(desiredObject, liveObject, pointer); isObjectD || len(result) > 0 {
			return result
		}
	}
	return desired
}

func keepInObject(desired, live object, pointer Pointer) object {
	keys := []string{pointer[0]}
	if pointer[0] == everyStep {
		keys = keysOf(desired, live)
	}
	result := object{}
	maps.Copy(result, desired)
	for _, key := range keys {
		if result[key] = keep(desired[key], live[key], pointer[1:]); result[key] == nil {
			delete(result, key)
		}
	}
	return result
}

// keepInList pairs items by name where they have one, so that an item inserted
// on the live side cannot lend its values to a neighbour.
func keepInList(desired, live list, pointer Pointer) list {
	selects := func(i int, item any) bool {
		return pointer[0] == everyStep || pointer[0] == strconv.Itoa(i) || pointer[0] == nameOf(item)
	}
	_, namedD := namesOf(desired)
	_, namedL := namesOf(live)
	partner := func(i int, item any, others list) any {
		if namedD && namedL {
			return itemNamed(others, nameOf(item))
		}
		if i < len(others) {
			return others[i]
		}
		return nil
	}
	wholeItem := len(pointer) == 1
	result := list{}
	for i, item := range desired {
		if other := partner(i, item, live); selects(i, item) && (wholeItem || other != nil) {
			item = keep(item, other, pointer[1:])
		}
		if item != nil {
			result = append(result, item)
		}
	}
	for i, item := range live {
		// An index that the manifest has means the manifest's item, not one that was slipped in before it.
		displaced := pointer[0] == strconv.Itoa(i) && i < len(desired)
		if wholeItem && selects(i, item) && !displaced && partner(i, item, desired) == nil {
			result = slices.Insert(result, min(i, len(result)), item)
		}
	}
	return result
}
