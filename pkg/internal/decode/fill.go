package decode

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"sync"

	"go.yaml.in/yaml/v3"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/psm-project/psm/pkg/internal/text"
)

// filler copies nodes into Go values by their JSON tags.
// Going through JSON text would lose line numbers, and turn the version 1.10 into 1.1.
type filler struct {
	// The cosmetic notes are apart, so that many of them cannot crowd out the others.
	notes, cosmetic notes
	subject         string
	isCSV           bool
	strict          bool
	confidential    bool
}

func (f *filler) warnings(file string) []Warning {
	return append(f.notes.render(file, false), f.cosmetic.render(file, true)...)
}

func (f *filler) notesFor(isCosmetic bool) *notes {
	if isCosmetic {
		return &f.cosmetic
	}
	return &f.notes
}

func (f *filler) isDescriptive(path string) bool {
	return f.isCSV && descriptiveField.MatchString(path)
}

// note warns of a value that is lost or missing, which is cosmetic only in a descriptive field.
func (f *filler) note(line int, path, message string) {
	f.notesFor(f.isDescriptive(path)).add(line, path, message)
}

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
			return f.mismatch(n, path, "true or false")
		}
		return nil
	case reflect.Float64:
		if n.Kind != yaml.ScalarNode || n.Decode(v.Addr().Interface()) != nil {
			return f.mismatch(n, path, "a number, without quotes")
		}
		return nil
	default:
		return f.fillInteger(v, n, path)
	}
}

func (f *filler) fillStruct(v reflect.Value, n *yaml.Node, path string) *fileError {
	layout := layoutOf(v.Type())
	problem := f.eachField(layout, n, path, func(field *structField, e entry, path string) *fileError {
		if writtenByServer[path] && !f.strict {
			f.cosmetic.add(e.line, path, "dropped, because the cluster writes it")
			return nil
		}
		target := v.FieldByIndex(field.Index)
		problem := f.fill(target, e.value, path)
		if problem != nil {
			target.SetZero()
		}
		return problem
	})
	for _, name := range layout.requiredText {
		if child(n, name) == nil {
			f.note(n.Line, path+"."+name, "is missing; set to an empty string, as OLM does")
		}
	}
	return problem
}

// eachField calls take for each key of a mapping that names a field, and warns of or refuses the other keys.
func (f *filler) eachField(layout *layout, n *yaml.Node, path string, take func(*structField, entry, string) *fileError) *fileError {
	if n.Kind != yaml.MappingNode {
		return f.mismatch(n, path, "a mapping")
	}
	all := entries(n)
	var respelled map[*structField]bool
	for _, e := range all {
		field, written := layout.find(e.key), join(path, e.key)
		isExact := field != nil && field.name == e.key
		switch {
		case isExact:
			if problem := cmp.Or(f.noteRepeated(e, written), take(field, e, written)); problem != nil {
				return problem
			}
		case f.strict && field != nil:
			return &fileError{Line: e.line, Field: written, Message: "is not a known field; write " + field.name}
		case f.strict:
			return &fileError{Line: e.line, Field: written, Message: "is not a known field; use one of " + text.List(slices.Sorted(maps.Keys(layout.exact)), 20)}
		case field == nil:
			f.notesFor(f.isDescriptive(path) || crdEntry.MatchString(path)).add(e.line, written, "dropped, because "+f.subject+" has no such field")
		case respelled[field] || slices.ContainsFunc(all, func(other entry) bool { return other.key == field.name }):
			f.note(e.line, written, "dropped, because "+field.name+" is there too")
		default:
			if respelled == nil {
				respelled = map[*structField]bool{}
			}
			respelled[field] = true
			if problem := take(field, e, join(path, field.name)); problem != nil {
				f.note(e.line, written, "dropped, because it is no valid "+field.name+": "+problem.Message)
			} else {
				f.cosmetic.add(e.line, written, "read as "+field.name+", as OLM does; write it that way")
			}
		}
	}
	return nil
}

func (f *filler) noteRepeated(e entry, path string) *fileError {
	if e.repeated && f.strict {
		return &fileError{Line: e.line, Field: path, Message: "appears more than once; keep one"}
	}
	if e.repeated {
		f.note(e.line, path, "appears more than once; the last value is used")
	}
	return nil
}

func (f *filler) fillMap(v reflect.Value, n *yaml.Node, path string) *fileError {
	if n.Kind != yaml.MappingNode {
		return f.mismatch(n, path, "a mapping")
	}
	v.Set(reflect.MakeMap(v.Type()))
	for _, e := range entries(n) {
		value := reflect.New(v.Type().Elem()).Elem()
		entryPath := join(path, e.key)
		if problem := cmp.Or(f.noteRepeated(e, entryPath), f.fill(value, e.value, entryPath)); problem != nil {
			return problem
		}
		v.SetMapIndex(reflect.ValueOf(e.key).Convert(v.Type().Key()), value)
	}
	return nil
}

func (f *filler) fillSlice(v reflect.Value, n *yaml.Node, path string) *fileError {
	if n.Kind != yaml.SequenceNode {
		return f.mismatch(n, path, "a list")
	}
	v.Set(reflect.MakeSlice(v.Type(), len(n.Content), len(n.Content)))
	for i, item := range n.Content {
		if problem := f.fill(v.Index(i), item, indexed(path, i)); problem != nil {
			return problem
		}
	}
	return nil
}

func (f *filler) fillString(v reflect.Value, n *yaml.Node, path string) *fileError {
	if n.Kind != yaml.ScalarNode {
		return f.mismatch(n, path, "text")
	}
	if n.ShortTag() != tagString {
		f.noteUnquoted(n, path)
	}
	v.SetString(n.Value)
	return nil
}

func (f *filler) noteUnquoted(n *yaml.Node, path string) {
	f.cosmetic.add(n.Line, path, "is an unquoted date, number or boolean; kept as the text that was written")
}

func (f *filler) fillInteger(v reflect.Value, n *yaml.Node, path string) *fileError {
	var number float64
	tag := n.ShortTag()
	if (tag != tagInt && tag != tagFloat) || n.Decode(&number) != nil || number != math.Trunc(number) {
		return f.mismatch(n, path, "a whole number, without quotes")
	}
	if n.Decode(v.Addr().Interface()) != nil {
		return f.mismatch(n, path, "a smaller number")
	}
	return nil
}

func (f *filler) fillCustom(target json.Unmarshaler, n *yaml.Node, path string) *fileError {
	if _, isQuantity := target.(*resource.Quantity); isQuantity && isHugeQuantity(bytes.TrimSpace([]byte(n.Value))) {
		return &fileError{Line: n.Line, Field: path, Message: fmt.Sprintf("%s is not valid here: %v", f.describe(n), errHugeQuantity)}
	}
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
		return f.mismatch(n, path, "a semantic version such as 1.2.3")
	}
	return &fileError{Line: n.Line, Field: path, Message: fmt.Sprintf("%s is not valid here: %v", f.describe(n), err)}
}

func unmarshalInto(target json.Unmarshaler, value any) error {
	data, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return target.UnmarshalJSON(data)
}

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

func (f *filler) mismatch(n *yaml.Node, path, wanted string) *fileError {
	return &fileError{Line: n.Line, Field: path, Message: fmt.Sprintf("is %s; write %s", f.describe(n), wanted)}
}

func (f *filler) describe(n *yaml.Node) string {
	switch {
	case n.Kind == yaml.MappingNode:
		return "a mapping"
	case n.Kind == yaml.SequenceNode:
		return "a list"
	case f.confidential || HasLogin(n.Value):
		return "something else"
	default:
		return fmt.Sprintf("%q", text.Line(n.Value, 60))
	}
}

func join(path, key string) string {
	if path == "" {
		return key
	}
	return path + "." + key
}

func indexed(path string, i int) string { return path + "[" + strconv.Itoa(i) + "]" }

type layout struct {
	folded       map[string]*structField
	exact        map[string]*structField
	requiredText []string
}

type structField struct {
	reflect.StructField
	name      string
	omitEmpty bool
}

var layouts sync.Map // reflect.Type to *layout

func layoutOf(t reflect.Type) *layout {
	cached, _ := layouts.Load(t)
	if l, ok := cached.(*layout); ok {
		return l
	}
	l := &layout{folded: map[string]*structField{}, exact: map[string]*structField{}}
	l.include(t, nil)
	layouts.Store(t, l)
	return l
}

func (l *layout) include(t reflect.Type, parent []int) {
	for i := range t.NumField() {
		field := t.Field(i)
		field.Index = append(slices.Clip(parent), i)
		name, options, _ := strings.Cut(field.Tag.Get("json"), ",")
		switch {
		case name == "" && field.Anonymous:
			l.include(field.Type, field.Index)
		case name != "" && name != "-":
			l.exact[name] = &structField{StructField: field, name: name, omitEmpty: strings.Contains(options, "omitempty")}
			l.folded[strings.ToLower(name)] = l.exact[name]
			if field.Type.Kind() == reflect.String && options == "" {
				l.requiredText = append(l.requiredText, name)
			}
		}
	}
}

// find returns the field that a key names, or nil. It ignores case, as OLM and opm do.
func (l *layout) find(key string) *structField {
	if field := l.exact[key]; field != nil {
		return field
	}
	return l.folded[strings.ToLower(key)]
}
