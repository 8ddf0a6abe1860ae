package crd

import (
	"fmt"
	"maps"
	"reflect"
	"regexp"
	"slices"

	"k8s.io/apiextensions-apiserver/pkg/apis/apiextensions"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	structuralschema "k8s.io/apiextensions-apiserver/pkg/apiserver/schema"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/pruning"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/psm-project/psm/pkg/internal/text"
)

// comparison pairs a served version of the live CRD with a schema that its objects will have to pass through.
type comparison struct{ live, next *version }

// comparisons lists the pairs in which the next schema lacks a field.
func (c Change) comparisons() []comparison {
	var all []comparison
	for i := range c.Live.Spec.Versions {
		live := &c.Live.Spec.Versions[i]
		all = append(all, comparison{live, versionOf(c.Wanted, live.Name)})
		// Without a webhook, an object is stored by pruning it to the storage version's schema.
		if storage := storageOf(c.Wanted); !converts(c.Live) && !converts(c.Wanted) && storage.Name != live.Name {
			all = append(all, comparison{live, storage})
		}
	}
	return narrowing(all)
}

func narrowing(all []comparison) []comparison {
	return slices.DeleteFunc(all, func(c comparison) bool { return !c.live.Served || c.next == nil || !lacksFields(c.next, c.live) })
}

// affected is some fields of some objects. It never has a value, since people who see psm's status may not be allowed to read the objects.
type affected struct{ fields, objects sets.Set[string] }

var listIndex = regexp.MustCompile(`\[\d+\]`)

func (a *affected) add(object *unstructured.Unstructured, fields []string) {
	for _, field := range fields {
		if a.fields == nil {
			a.fields, a.objects = sets.New[string](), sets.New[string]()
		}
		a.fields.Insert(text.Line(listIndex.ReplaceAllString(field, "[]"), 100))
		a.objects.Insert(object.GetKind() + " " + text.Join("/", object.GetNamespace(), object.GetName()))
	}
}

func (a affected) any() bool { return len(a.fields) > 0 }

func (a affected) String() string {
	return text.List(sets.List(a.fields), 4) + " in " + text.List(sets.List(a.objects), 3)
}

// findErased has the API server's own code prune each object.
func findErased(comparisons []comparison, objects Objects) (erased affected, _ error) {
	for _, c := range comparisons {
		live, err := structuralOf(c.live)
		if err != nil {
			return erased, err
		}
		next, err := structuralOf(c.next)
		if err != nil {
			return erased, err
		}
		err = objects(c.live.Name, func(object *unstructured.Unstructured) {
			delete(object.Object, "status") // the operator writes it again
			dropDefaults(object.Object, live)
			erased.add(object, pruning.PruneWithOptions(object.Object, next, true, structuralschema.UnknownFieldPathOptions{TrackUnknownFieldPaths: true}))
		})
		if err != nil {
			return erased, err
		}
	}
	return erased, nil
}

func structuralOf(v *version) (*structuralschema.Structural, error) {
	var internal apiextensions.JSONSchemaProps
	if schemaOf(v) == nil {
		return &structuralschema.Structural{Extensions: structuralschema.Extensions{XPreserveUnknownFields: true}}, nil
	}
	if err := apiextensionsv1.Convert_v1_JSONSchemaProps_To_apiextensions_JSONSchemaProps(schemaOf(v), &internal, nil); err != nil {
		return nil, fmt.Errorf("read the schema of version %s: %w", v.Name, err)
	}
	structural, err := structuralschema.NewStructural(&internal)
	if err != nil {
		return nil, fmt.Errorf("read the schema of version %s: %w", v.Name, err)
	}
	return structural, nil
}

// dropDefaults removes from a JSON value the fields that only equal their default, since no user need have written those.
func dropDefaults(value any, s *structuralschema.Structural) {
	if s == nil {
		return
	}
	switch value := value.(type) {
	case []any:
		for _, item := range value {
			dropDefaults(item, s.Items)
		}
	case map[string]any:
		maps.DeleteFunc(value, func(name string, field any) bool {
			property, declared := s.Properties[name]
			if !declared {
				if s.AdditionalProperties != nil {
					dropDefaults(field, s.AdditionalProperties.Structural)
				}
				return false
			}
			dropDefaults(field, &property)
			if property.Default.Object == nil {
				return false
			}
			byDefault := runtime.DeepCopyJSONValue(property.Default.Object)
			dropDefaults(byDefault, &property)
			return reflect.DeepEqual(field, byDefault)
		})
	}
}
