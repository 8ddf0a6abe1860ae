package drift

import (
	"encoding/json"
	"fmt"
	"reflect"
	"strconv"
	"strings"

	jsonpatch "github.com/evanphx/json-patch/v5"
)

// Operation is one step of an RFC 6902 patch.
type Operation struct {
	Op    string `json:"op"`
	Path  string `json:"path"`
	Value any    `json:"value,omitempty"`
}

var escapeStep = strings.NewReplacer("~", "~0", "/", "~1")

// Patch returns the RFC 6902 patch that turns the CSV into after. It starts
// from the JSON as it is stored, which may lack objects that the Go type adds.
func (l *Live) Patch(after Document) ([]Operation, error) {
	before, err := newDocument(l.CSV, l.stored)
	if err != nil {
		return nil, err
	}
	return appendPatch([]Operation{}, "", object(before), object(after)), nil
}

func appendPatch(patch []Operation, at string, a, b any) []Operation {
	objectA, isObjectA := a.(object)
	objectB, isObjectB := b.(object)
	listA, isListA := a.(list)
	listB, isListB := b.(list)
	switch {
	case isObjectA && isObjectB:
		for _, key := range keysOf(objectA, objectB) {
			patch = appendPatch(patch, at+"/"+escapeStep.Replace(key), objectA[key], objectB[key])
		}
	case isListA && isListB && len(listA) == len(listB):
		for i := range listA {
			patch = appendPatch(patch, at+"/"+strconv.Itoa(i), listA[i], listB[i])
		}
	case reflect.DeepEqual(a, b):
	case a == nil:
		patch = append(patch, Operation{Op: "add", Path: at, Value: b})
	case b == nil:
		patch = append(patch, Operation{Op: "remove", Path: at})
	default:
		patch = append(patch, Operation{Op: "replace", Path: at, Value: b})
	}
	return patch
}

// Summary returns the difference as a merge patch fit for a log. Lists of
// named items appear as objects, so that it holds only what changed, and the
// values of environment variables are hidden.
func (r *Report) Summary() (string, error) {
	var sides [2][]byte
	before, after := keyedByName(object(r.Before)), keyedByName(object(r.After))
	dropEqual(before, after)
	for i, side := range []any{before, after} {
		var err error
		if sides[i], err = json.Marshal(side); err != nil {
			return "", fmt.Errorf("encode the difference: %w", err)
		}
	}
	data, err := jsonpatch.CreateMergePatch(sides[0], sides[1])
	if err != nil {
		return "", fmt.Errorf("compute the difference: %w", err)
	}
	var patch object
	if err := json.Unmarshal(data, &patch); err != nil {
		return "", fmt.Errorf("decode the difference: %w", err)
	}
	hideEnv(patch, false)
	data, err = json.Marshal(patch)
	return string(data), err
}

func keyedByName(value any) any {
	result := object{}
	switch v := value.(type) {
	case object:
		for key, item := range v {
			result[key] = keyedByName(item)
		}
	case list:
		names, named := namesOf(v)
		if !named || len(v) == 0 {
			return v
		}
		for i, item := range v {
			result[names[i]] = keyedByName(item)
		}
	default:
		return value
	}
	return result
}

// dropEqual removes what two objects have in common, which is nearly all, and reports whether that was everything.
func dropEqual(a, b any) bool {
	objectA, isObjectA := a.(object)
	objectB, isObjectB := b.(object)
	if !isObjectA || !isObjectB {
		return reflect.DeepEqual(a, b)
	}
	for key, value := range objectA {
		if dropEqual(value, objectB[key]) {
			delete(objectA, key)
			delete(objectB, key)
		}
	}
	return len(objectA)+len(objectB) == 0
}

func hideEnv(value any, inEnv bool) {
	switch v := value.(type) {
	case object:
		for key, item := range v {
			if _, isText := item.(string); isText && inEnv && key == "value" {
				v[key] = "(hidden)"
			}
			hideEnv(item, inEnv || key == "env")
		}
	case list:
		for _, item := range v {
			hideEnv(item, inEnv)
		}
	}
}
