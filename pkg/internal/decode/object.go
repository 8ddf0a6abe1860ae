package decode

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"reflect"

	"go.yaml.in/yaml/v3"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Object is a document that is not a CSV. It keeps the whole parsed file in memory, so do not store it.
type Object struct {
	File             string
	Line             int
	APIVersion, Kind string
	root             *yaml.Node
}

// Errorf returns an error that names the file, and the line of a field such as "spec.source".
func (o Object) Errorf(field, format string, args ...any) error {
	return &fileError{File: o.File, Line: lineOf(o.root, field), Field: field, Message: fmt.Sprintf(format, args...)}
}

// Size measures the object.
func (o Object) Size() (size Size) {
	_ = size.add(o.root, 0) // the whole file is within the limits
	return size
}

// Into fills the struct that target points to, by its JSON tags, and ignores other fields.
func (o Object) Into(target any) error {
	return o.located((&filler{}).fill(reflect.ValueOf(target).Elem(), o.root, ""))
}

// IntoStrict is like Into, and refuses a field that is unknown or repeated.
func (o Object) IntoStrict(target any) error {
	return o.located((&filler{strict: true}).fill(reflect.ValueOf(target).Elem(), o.root, ""))
}

func (o Object) located(problem *fileError) error {
	if problem == nil {
		return nil
	}
	problem.File = o.File
	return problem
}

// Content returns the object without server-written fields, nulls and empty optional fields.
// Given a goType, it drops unknown fields with a warning. Otherwise it checks only the metadata.
func (o Object) Content(goType reflect.Type) (content map[string]any, warnings []Warning, err error) {
	f := &filler{subject: "a " + o.Kind, confidential: o.Kind == "Secret"}
	isOpen := goType == nil
	if isOpen {
		goType = reflect.TypeFor[metav1.PartialObjectMetadata]()
	}
	content, known := map[string]any{}, &yaml.Node{Kind: yaml.MappingNode, Line: o.root.Line}
	for _, e := range entries(o.root) {
		switch {
		case !isOpen || e.key == "metadata":
			known.Content = append(known.Content, &yaml.Node{Kind: yaml.ScalarNode, Value: e.key, Line: e.line}, e.value)
		case !writtenByServer[e.key] && !isNull(e.value):
			content[e.key] = withoutNulls(plain(e.value))
		}
	}
	if problem := f.convertFields(content, goType, known, ""); problem != nil {
		return nil, nil, o.located(problem)
	}
	return content, f.warnings(o.File), nil
}

func withoutNulls(value any) any {
	switch v := value.(type) {
	case map[string]any:
		for key, item := range v {
			if withoutNulls(item) == nil {
				delete(v, key)
			}
		}
	case []any:
		for _, item := range v {
			withoutNulls(item)
		}
	}
	return value
}

// convert turns nodes into JSON values, guided by a Go type. Encoding the type itself would add zero values, which psm would then own.
func (f *filler) convert(t reflect.Type, n *yaml.Node, path string) (any, *fileError) {
	n = unalias(n)
	if t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	switch {
	case reflect.PointerTo(t).Implements(reflect.TypeFor[json.Unmarshaler]()):
		return f.convertCustom(t, n, path)
	case t == reflect.TypeFor[[]byte]():
		return f.convertBytes(n, path)
	case t.Kind() == reflect.Struct:
		fields := map[string]any{}
		return fields, f.convertFields(fields, t, n, path)
	case t.Kind() == reflect.Map:
		return f.convertMap(t, n, path)
	case t.Kind() == reflect.Slice:
		return f.convertSlice(t, n, path)
	}
	v := reflect.New(t).Elem()
	problem := f.fill(v, n, path)
	switch {
	case t.Kind() == reflect.String:
		return v.String(), problem
	case v.CanInt():
		return v.Int(), problem
	}
	return v.Interface(), problem
}

func (f *filler) convertFields(into map[string]any, t reflect.Type, n *yaml.Node, path string) *fileError {
	if isNull(n) {
		return nil
	}
	return f.eachField(layoutOf(t), n, path, func(field *structField, e entry, path string) *fileError {
		if writtenByServer[path] || isNull(e.value) {
			return nil
		}
		value, problem := f.convert(field.Type, e.value, path)
		if problem == nil && !field.omits(value) {
			into[field.name] = value
		}
		return problem
	})
}

// omits reports whether the server leaves this value out of the stored object.
func (f *structField) omits(value any) bool {
	if !f.omitEmpty || f.Type.Kind() == reflect.Pointer {
		return false
	}
	v := reflect.ValueOf(value)
	if v.Kind() == reflect.Map || v.Kind() == reflect.Slice {
		return v.Len() == 0 && f.Type.Kind() != reflect.Struct
	}
	return v.IsZero()
}

func (f *filler) convertMap(t reflect.Type, n *yaml.Node, path string) (any, *fileError) {
	if n.Kind != yaml.MappingNode && !isNull(n) {
		return nil, f.mismatch(n, path, "a mapping")
	}
	values := map[string]any{}
	for _, e := range entries(n) {
		problem := f.noteRepeated(e, path+"."+e.key)
		if problem == nil {
			values[e.key], problem = f.convert(t.Elem(), e.value, path+"."+e.key)
		}
		if problem != nil {
			return nil, problem
		}
	}
	return values, nil
}

func (f *filler) convertSlice(t reflect.Type, n *yaml.Node, path string) (any, *fileError) {
	if n.Kind != yaml.SequenceNode && !isNull(n) {
		return nil, f.mismatch(n, path, "a list")
	}
	items := make([]any, len(n.Content))
	for i, item := range n.Content {
		var problem *fileError
		if items[i], problem = f.convert(t.Elem(), item, indexed(path, i)); problem != nil {
			return nil, problem
		}
	}
	return items, nil
}

func (f *filler) convertBytes(n *yaml.Node, path string) (any, *fileError) {
	if isNull(n) {
		return "", nil
	}
	data, err := base64.StdEncoding.DecodeString(n.Value)
	if n.Kind != yaml.ScalarNode || err != nil {
		return nil, f.mismatch(n, path, "base64")
	}
	return base64.StdEncoding.EncodeToString(data), nil
}

// convertCustom converts a type that has its own UnmarshalJSON. In a CRD such a type, like "items", can hold a nested schema.
func (f *filler) convertCustom(t reflect.Type, n *yaml.Node, path string) (any, *fileError) {
	if t.Kind() == reflect.Struct && n.Kind == yaml.MappingNode {
		if schema, found := t.FieldByName("Schema"); found {
			return f.convert(schema.Type, n, path)
		}
	}
	return plain(n), f.fill(reflect.New(t).Elem(), n, path)
}
