package decode

import (
	"encoding/json"
	"fmt"
	"math"
	"reflect"
	"slices"
	"strings"
	"sync"

	"go.yaml.in/yaml/v3"

	"github.com/psm-project/psm/pkg/internal/text"
)

// filler copies nodes into Go values by their JSON tags. The usual route,
// through JSON text, would lose the line numbers and how a scalar was written:
// the version 1.10 would become 1.1, and a date would gain a time.
type filler struct{ notes notes }

func (f *filler) fill(v reflect.Value, n *yaml.Node, path string) *fileError {
	if n = unalias(n); isNull(n) {
		return nil
	}
	if v.Kind() == reflect.Pointer {
		v.Set(reflect.New(v.Type().Elem()))
		v = v.Elem()
	}
	if target, ok := v.Addr().Interface().(json.Unmarshaler); ok {
		return f.fillCustom(target, n, path)
	}
	switch v.Kind() {
	case reflect.Struct:
		return f.fillStruct(v, n, path)
	case reflect.Map:
		return f.fillMap(v, n, path)
	case reflect.Slice:
		return f.fillSlice(v, n, path)
	case reflect.String:
		return f.fillString(v, n, path)
	case reflect.Bool:
		if n.Kind != yaml.ScalarNode || n.Decode(v.Addr().Interface()) != nil {
			return mismatch(n, path, "true or false")
		}
		return nil
	default:
		return fillInteger(v, n, path)
	}
}

func (f *filler) fillStruct(v reflect.Value, n *yaml.Node, path string) *fileError {
	if n.Kind != yaml.MappingNode {
		return mismatch(n, path, "a mapping")
	}
	layout := layoutOf(v.Type())
	for _, e := range entries(n) {
		fieldPath := strings.TrimPrefix(path+"."+e.key, ".")
		index, known := layout.fields[e.key]
		switch {
		case writtenByServer[fieldPath]:
			f.notes.add(e.line, fieldPath, "dropped, because the cluster writes it")
		case !known:
			f.notes.add(e.line, fieldPath, "dropped, because a CSV has no such field"+layout.suggestion(e.key))
		default:
			if problem := f.fillEntry(v.FieldByIndex(index), e, fieldPath); problem != nil {
				return problem
			}
		}
	}
	for _, name := range layout.requiredText {
		if child(n, name) == nil {
			f.notes.add(n.Line, path+"."+name, "is missing; set to an empty string, as OLM does")
		}
	}
	return nil
}

func (f *filler) fillEntry(v reflect.Value, e entry, path string) *fileError {
	if e.repeated {
		f.notes.add(e.line, path, "appears more than once; the last value is used")
	}
	return f.fill(v, e.value, path)
}

func (f *filler) fillMap(v reflect.Value, n *yaml.Node, path string) *fileError {
	if n.Kind != yaml.MappingNode {
		return mismatch(n, path, "a mapping")
	}
	v.Set(reflect.MakeMap(v.Type()))
	for _, e := range entries(n) {
		value := reflect.New(v.Type().Elem()).Elem()
		if problem := f.fillEntry(value, e, path+"."+e.key); problem != nil {
			return problem
		}
		v.SetMapIndex(reflect.ValueOf(e.key).Convert(v.Type().Key()), value)
	}
	return nil
}

func (f *filler) fillSlice(v reflect.Value, n *yaml.Node, path string) *fileError {
	if n.Kind != yaml.SequenceNode {
		return mismatch(n, path, "a list")
	}
	v.Set(reflect.MakeSlice(v.Type(), len(n.Content), len(n.Content)))
	for i, item := range n.Content {
		if problem := f.fill(v.Index(i), item, fmt.Sprintf("%s[%d]", path, i)); problem != nil {
			return problem
		}
	}
	return nil
}

func (f *filler) fillString(v reflect.Value, n *yaml.Node, path string) *fileError {
	if n.Kind != yaml.ScalarNode {
		return mismatch(n, path, "text")
	}
	if n.ShortTag() != tagString {
		f.noteUnquoted(n, path)
	}
	v.SetString(n.Value)
	return nil
}

func (f *filler) noteUnquoted(n *yaml.Node, path string) {
	f.notes.add(n.Line, path, "is an unquoted date, number or boolean; kept as the text that was written")
}

func fillInteger(v reflect.Value, n *yaml.Node, path string) *fileError {
	var number float64
	tag := n.ShortTag()
	if (tag != tagInt && tag != tagFloat) || n.Decode(&number) != nil || number != math.Trunc(number) {
		return mismatch(n, path, "a whole number, without quotes")
	}
	if n.Decode(v.Addr().Interface()) != nil {
		return mismatch(n, path, "a smaller number")
	}
	return nil
}

// fillCustom fills a type that decodes itself, such as a quantity or a version.
func (f *filler) fillCustom(target json.Unmarshaler, n *yaml.Node, path string) *fileError {
	err := unmarshalInto(target, plain(n))
	if err != nil && n.Kind == yaml.ScalarNode && n.ShortTag() != tagString {
		if err = unmarshalInto(target, n.Value); err == nil {
			f.noteUnquoted(n, path)
		}
	}
	if err == nil {
		return nil
	}
	if path == "spec.version" {
		return mismatch(n, path, "a semantic version such as 1.2.3")
	}
	return &fileError{Line: n.Line, Field: path, Message: fmt.Sprintf("%s is not valid here: %v", describe(n), err)}
}

func unmarshalInto(target json.Unmarshaler, value any) error {
	data, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return target.UnmarshalJSON(data)
}

// plain returns a node of unknown shape as the values that encoding/json works with.
func plain(n *yaml.Node) any {
	switch n = unalias(n); n.Kind {
	case yaml.MappingNode:
		object := map[string]any{}
		for _, e := range entries(n) {
			object[e.key] = plain(e.value)
		}
		return object
	case yaml.SequenceNode:
		list := make([]any, len(n.Content))
		for i, item := range n.Content {
			list[i] = plain(item)
		}
		return list
	}
	var value any
	switch n.ShortTag() {
	case tagInt, tagFloat, tagBool, tagNull:
		if n.Decode(&value) == nil {
			return value
		}
	}
	return n.Value
}

func mismatch(n *yaml.Node, path, wanted string) *fileError {
	return &fileError{Line: n.Line, Field: path, Message: fmt.Sprintf("is %s; write %s", describe(n), wanted)}
}

func describe(n *yaml.Node) string {
	switch n.Kind {
	case yaml.MappingNode:
		return "a mapping"
	case yaml.SequenceNode:
		return "a list"
	default:
		return fmt.Sprintf("%q", text.Line(n.Value, 60))
	}
}

// layout is how a struct looks in JSON.
type layout struct {
	fields       map[string][]int
	requiredText []string
}

var layouts sync.Map // reflect.Type to *layout

func layoutOf(t reflect.Type) *layout {
	cached, _ := layouts.Load(t)
	if l, ok := cached.(*layout); ok {
		return l
	}
	l := &layout{fields: map[string][]int{}}
	l.include(t, nil)
	layouts.Store(t, l)
	return l
}

func (l *layout) include(t reflect.Type, parent []int) {
	for i := range t.NumField() {
		field, index := t.Field(i), append(slices.Clip(parent), i)
		name, options, _ := strings.Cut(field.Tag.Get("json"), ",")
		switch {
		case name == "" && field.Anonymous:
			l.include(field.Type, index)
		case name != "" && name != "-":
			l.fields[name] = index
			if field.Type.Kind() == reflect.String && options == "" {
				l.requiredText = append(l.requiredText, name)
			}
		}
	}
}

func (l *layout) suggestion(unknown string) string {
	for name := range l.fields {
		if strings.EqualFold(name, unknown) {
			return "; did you mean " + name + "?"
		}
	}
	return ""
}
