package crd

import (
	"cmp"
	"maps"
	"reflect"
	"slices"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/utils/ptr"
)

type schema = apiextensionsv1.JSONSchemaProps

func schemaOf(v *version) *schema {
	if v == nil || v.Schema == nil {
		return nil
	}
	return v.Schema.OpenAPIV3Schema
}

// keepFieldsOf gives each version of into the fields that it has in from.
func keepFieldsOf(from, into *CRD) {
	for i := range from.Spec.Versions {
		keepVersionFields(&from.Spec.Versions[i], versionOf(into, from.Spec.Versions[i].Name))
	}
}

// keepStoredFields gives the storage version of into the fields of every stored version. Without a webhook, the next write would erase them.
func keepStoredFields(live, into *CRD) (changed bool) {
	for _, stored := range live.Status.StoredVersions {
		changed = keepVersionFields(versionOf(live, stored), storageOf(into)) || changed
	}
	return changed
}

// lacksFields reports whether v's schema may prune something that other's keeps.
func lacksFields(v, other *version) bool {
	return !reflect.DeepEqual(schemaOf(v), schemaOf(other)) && keepVersionFields(other, v.DeepCopy())
}

func keepVersionFields(from, into *version) (changed bool) {
	if schemaOf(from) == nil || schemaOf(into) == nil {
		return false
	}
	// The server keeps an object's kind and metadata whatever its schema says, as it does an embedded resource's.
	fromRoot, intoRoot := *schemaOf(from), *schemaOf(into)
	fromRoot.XEmbeddedResource, intoRoot.XEmbeddedResource = true, true
	changed = keepFields(&fromRoot, &intoRoot)
	intoRoot.XEmbeddedResource = schemaOf(into).XEmbeddedResource
	*schemaOf(into) = intoRoot
	return changed
}

func isObjectMeta(field string) bool {
	return slices.Contains([]string{"apiVersion", "kind", "metadata"}, field)
}

// keepFields widens into until it prunes nothing that from keeps. Its own rules of validation stay.
func keepFields(from, into *schema) (changed bool) {
	switch {
	case reflect.DeepEqual(from, into):
		return false
	case from.Type != "object" && from.Type != "array" && !preservesUnknown(from):
		return false // a scalar is never pruned
	case from.Type != into.Type || (from.Type != "object" && preservesUnknown(from)):
		return preserveAll(into, from.Type)
	case from.Type == "array":
		return itemsOf(from) != nil && itemsOf(into) != nil && keepFields(itemsOf(from), itemsOf(into))
	}
	return keepObjectFields(from, into)
}

func keepObjectFields(from, into *schema) (changed bool) {
	// "additionalProperties: true" prunes within each value, and has no schema that could be widened.
	if (from.XEmbeddedResource && !into.XEmbeddedResource) || (into.AdditionalProperties != nil && valuesOf(into) == nil) {
		return preserveAll(into, from.Type)
	}
	if preservesUnknown(from) || from.AdditionalProperties != nil {
		changed = keepUndeclaredFields(from, into)
	}
	// Several properties may go into one map's values, where their order matters.
	for _, name := range slices.Sorted(maps.Keys(from.Properties)) {
		property := from.Properties[name]
		switch own, declared := into.Properties[name]; {
		case into.XEmbeddedResource && isObjectMeta(name):
		case declared:
			changed = keepFields(&property, &own) || changed
			into.Properties[name] = own
		case into.AdditionalProperties != nil:
			changed = keepFields(&property, valuesOf(into)) || changed
		case !preservesUnknown(into):
			if into.Properties == nil {
				into.Properties = map[string]schema{}
			}
			into.Properties[name], changed = *property.DeepCopy(), true
		}
	}
	return changed
}

// keepUndeclaredFields is for an object that takes any key, as a map or by preserving unknown fields.
func keepUndeclaredFields(from, into *schema) (changed bool) {
	values := &schema{XPreserveUnknownFields: new(true)}
	if from.AdditionalProperties != nil {
		values = cmp.Or(valuesOf(from), &schema{Type: "string"})
	}
	if !preservesUnknown(into) && (preservesUnknown(from) || into.AdditionalProperties == nil) {
		into.XPreserveUnknownFields, changed = new(true), true
	}
	if into.AdditionalProperties != nil {
		return keepFields(values, valuesOf(into)) || changed
	}
	for name, own := range into.Properties {
		if _, declared := from.Properties[name]; !declared && (!into.XEmbeddedResource || !isObjectMeta(name)) {
			changed = keepFields(values, &own) || changed
			into.Properties[name] = own
		}
	}
	return changed
}

// preserveAll has a schema prune nothing in a value of a type, where the empty type is any. It gives up validation only if the types differ.
func preserveAll(s *schema, valueType string) (changed bool) {
	if s.XIntOrString || (valueType != "" && s.Type != "" && valueType != s.Type) {
		*s = schema{Description: s.Description, XPreserveUnknownFields: new(true)}
		return true
	}
	if s.AdditionalProperties != nil && valuesOf(s) == nil {
		s.AdditionalProperties, changed = nil, true
	}
	if !preservesUnknown(s) {
		s.XPreserveUnknownFields, changed = new(true), true
	}
	for name, property := range s.Properties {
		if !isObjectMeta(name) || !s.XEmbeddedResource {
			changed = preserveAll(&property, "") || changed
			s.Properties[name] = property
		}
	}
	if items := itemsOf(s); items != nil {
		changed = preserveAll(items, "") || changed
	}
	if values := valuesOf(s); values != nil {
		changed = preserveAll(values, "") || changed
	}
	return changed
}

func preservesUnknown(s *schema) bool { return ptr.Deref(s.XPreserveUnknownFields, false) }

func itemsOf(s *schema) *schema {
	if s.Items == nil {
		return nil
	}
	return s.Items.Schema
}

// valuesOf returns the schema of a map's values, or nil.
func valuesOf(s *schema) *schema {
	if s.AdditionalProperties == nil {
		return nil
	}
	return s.AdditionalProperties.Schema
}
