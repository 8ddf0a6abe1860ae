package crd_test

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	utilyaml "k8s.io/apimachinery/pkg/util/yaml"

	"github.com/psm-project/psm/pkg/internal/crd"
)

type option func(*crd.CRD)

// newCRD has the given versions, each written as NAME or NAME=SCHEMA, where SCHEMA is that of spec. The last version is stored.
func newCRD(versions []string, options ...option) *crd.CRD {
	c := &crd.CRD{}
	c.Name, c.Spec.Scope = "things.example.com", apiextensionsv1.NamespaceScoped
	for i, version := range versions {
		name, spec, _ := strings.Cut(version, "=")
		root := &apiextensionsv1.JSONSchemaProps{}
		mustParse(`{type: object, properties: {status: {type: object}, spec: `+cmp.Or(spec, object("size"))+`}}`, root)
		c.Spec.Versions = append(c.Spec.Versions, apiextensionsv1.CustomResourceDefinitionVersion{
			Name: name, Served: true, Storage: i == len(versions)-1, Schema: &apiextensionsv1.CustomResourceValidation{OpenAPIV3Schema: root},
		})
		c.Status.StoredVersions = []string{name}
	}
	for _, option := range options {
		option(c)
	}
	return c
}

func v1(spec string, options ...option) *crd.CRD { return newCRD([]string{"v1=" + spec}, options...) }

// renamed serves v1 with spec.size, and stores v2 with spec.capacity.
func renamed(options ...option) *crd.CRD {
	return newCRD([]string{"v1", "v2=" + object("capacity")}, options...)
}

// object is the schema of an object. A field is NAME for a string, or NAME: SCHEMA.
func object(fields ...string) string {
	for i, field := range fields {
		if !strings.Contains(field, ":") {
			fields[i] += ": {type: string}"
		}
	}
	return "{type: object, properties: {" + strings.Join(fields, ", ") + "}}"
}

func withWebhook(c *crd.CRD) {
	csv := &v1alpha1.ClusterServiceVersion{}
	csv.Namespace = "operators"
	csv.Spec.WebhookDefinitions = []v1alpha1.WebhookDescription{{Type: v1alpha1.ConversionWebhook, DeploymentName: "thing", ConversionCRDs: []string{c.Name}}}
	c.Spec.Conversion = crd.DeclaredConversion(csv, c.Name)
}

func withStored(versions ...string) option {
	return func(c *crd.CRD) { c.Status.StoredVersions = versions }
}

func withStorage(name string) option {
	return func(c *crd.CRD) {
		for i := range c.Spec.Versions {
			c.Spec.Versions[i].Storage = c.Spec.Versions[i].Name == name
		}
		c.Status.StoredVersions = []string{name}
	}
}

func withStatusField(c *crd.CRD) {
	properties := c.Spec.Versions[0].Schema.OpenAPIV3Schema.Properties
	properties["status"] = apiextensionsv1.JSONSchemaProps{Type: "object", Properties: map[string]apiextensionsv1.JSONSchemaProps{"phase": {Type: "string"}}}
}

func mustParse[T any](text string, into *T) {
	if err := utilyaml.Unmarshal([]byte(text), into); err != nil {
		panic(err)
	}
}

// listing serves one object, written as YAML, at every version. It serves none for the empty string.
func listing(fields string) crd.Objects {
	return func(_ string, visit func(*unstructured.Unstructured)) error {
		if fields != "" {
			thing := &unstructured.Unstructured{}
			mustParse("{kind: Thing, metadata: {namespace: team, name: precious}, "+fields+"}", &thing.Object)
			visit(thing)
		}
		return nil
	}
}

// summary writes each version as NAME(FIELDS), with * if it is the storage version and ! if it is not served, and then the webhook.
func summary(c *crd.CRD) string {
	var parts []string
	for _, v := range c.Spec.Versions {
		part := v.Name + "(" + strings.Join(slices.Sorted(maps.Keys(v.Schema.OpenAPIV3Schema.Properties["spec"].Properties)), ",") + ")"
		if v.Storage {
			part += "*"
		}
		if !v.Served {
			part += "!"
		}
		parts = append(parts, part)
	}
	if crd.WebhookService(c) != nil {
		parts = append(parts, "webhook")
	}
	return strings.Join(parts, " ")
}
