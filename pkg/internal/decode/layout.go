package decode

import (
	"reflect"
	"slices"
	"strings"
	"sync"
)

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
