package crd

import (
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"
	openapierrors "k8s.io/kube-openapi/pkg/validation/errors"
	"k8s.io/kube-openapi/pkg/validation/spec"
	"k8s.io/kube-openapi/pkg/validation/strfmt"
	"k8s.io/kube-openapi/pkg/validation/validate"
)

// findInvalid returns the fields that fit the live schema and not the wanted one. Like OLM, it leaves out CEL rules.
func (c Change) findInvalid(objects Objects) (invalid affected, _ error) {
	for i := range c.Wanted.Spec.Versions {
		next := &c.Wanted.Spec.Versions[i]
		live := versionOf(c.Live, next.Name)
		if schemaOf(live) == nil || schemaOf(next) == nil || !live.Served || !next.Served || reflect.DeepEqual(live.Schema, next.Schema) {
			continue
		}
		before, beforeErr := validatorOf(live)
		after, afterErr := validatorOf(next)
		if err := errors.Join(beforeErr, afterErr); err != nil {
			return invalid, err
		}
		err := objects(next.Name, func(object *unstructured.Unstructured) {
			if flaws := flawsOf(after, object); len(flaws) > 0 {
				invalid.add(object, flaws.Difference(flawsOf(before, object)).UnsortedList())
			}
		})
		if err != nil {
			return invalid, err
		}
	}
	return invalid, nil
}

// validatorOf judges as the API server does. The server's own wrapper would link CEL into psm.
func validatorOf(v *version) (*validate.SchemaValidator, error) {
	var openAPI spec.Schema
	data, err := json.Marshal(schemaOf(v))
	if err == nil {
		err = json.Unmarshal(data, &openAPI)
	}
	if err != nil {
		return nil, fmt.Errorf("read the schema of version %s: %w", v.Name, err)
	}
	relax(&openAPI)
	return validate.NewSchemaValidator(&openAPI, nil, "", strfmt.Default), nil
}

// relax drops the formats that the server ignores, and no longer requires a field that the server fills in with a default.
func relax(s *spec.Schema) {
	isText := len(s.Type) == 0 || s.Type.Contains("string")
	if known := isText && strfmt.Default.ContainsName(s.Format); !known {
		s.Format = ""
	}
	if isIntOrString, _ := s.Extensions.GetBool("x-kubernetes-int-or-string"); isIntOrString {
		s.Type = spec.StringOrArray{"integer", "string"}
	}
	s.Required = slices.DeleteFunc(s.Required, func(name string) bool { return s.Properties[name].Default != nil })
	for name, property := range s.Properties {
		relax(&property)
		s.Properties[name] = property
	}
	for _, alternatives := range [][]spec.Schema{s.AllOf, s.AnyOf, s.OneOf} {
		for i := range alternatives {
			relax(&alternatives[i])
		}
	}
	if s.Items != nil && s.Items.Schema != nil {
		relax(s.Items.Schema)
	}
	if s.AdditionalProperties != nil && s.AdditionalProperties.Schema != nil {
		relax(s.AdditionalProperties.Schema)
	}
}

// brokenRules words each fault anew, because the validator's own messages quote the value.
var brokenRules = map[int32]string{
	openapierrors.InvalidTypeCode: "has another type or format", openapierrors.RequiredFailCode: "is required",
	openapierrors.TooLongFailCode: "is too long", openapierrors.TooShortFailCode: "is too short",
	openapierrors.PatternFailCode: "does not match the pattern", openapierrors.EnumFailCode: "is none of the allowed values",
	openapierrors.MaxFailCode: "is too large", openapierrors.MinFailCode: "is too small",
	openapierrors.MaxItemsFailCode: "has too many items", openapierrors.MinItemsFailCode: "has too few items",
}

func flawsOf(validator *validate.SchemaValidator, object *unstructured.Unstructured) sets.Set[string] {
	flaws := sets.New[string]()
	for _, fault := range validator.Validate(object.Object).Errors {
		field, rule := "the object", "breaks a rule"
		if known, ok := errors.AsType[*openapierrors.Validation](fault); ok {
			field = strings.TrimPrefix(known.Name, ".")
			if words, found := brokenRules[known.Code()]; found {
				rule = words
			}
		} else if parts := strings.SplitN(fault.Error(), `"`, 3); len(parts) == 3 && parts[0] == "" && parts[1] != "" {
			field = parts[1] // a fault of oneOf, anyOf, allOf or not starts with its field in quotes
		}
		flaws.Insert(field + " (" + rule + ")")
	}
	return flaws
}
