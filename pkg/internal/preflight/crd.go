package preflight

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/kube-openapi/pkg/validation/spec"
	"k8s.io/kube-openapi/pkg/validation/strfmt"
	"k8s.io/kube-openapi/pkg/validation/validate"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/psm-project/psm/pkg/internal/desired"
	"github.com/psm-project/psm/pkg/internal/text"
)

// maxCRDBytes is etcd's limit on a request. A dry run never reaches etcd, so the server would not say.
const maxCRDBytes = 1536 << 10

// crd refuses a CRD that cannot be stored, or that would strand the data of the live one.
func (c *Checker) crd(ctx context.Context, object *desired.Object) error {
	data, err := object.JSON()
	if err != nil {
		return err
	}
	if len(data) > maxCRDBytes {
		return refuse("%s has %d kB, and etcd stores at most %d kB; drop descriptions or versions with spec.patches", object.Ref, len(data)>>10, maxCRDBytes>>10)
	}
	var live, next apiextensionsv1.CustomResourceDefinition
	if found, err := c.Client.Find(ctx, object.Key(), &live); !found {
		return err
	}
	if err := json.Unmarshal(data, &next); err != nil {
		return refuse("%s cannot be read: %v", object.Ref, err)
	}
	if next.Spec.Scope != live.Spec.Scope {
		return refuse("%s changes its scope from %s to %s, which Kubernetes cannot do; export its objects and delete the CRD first",
			object.Ref, live.Spec.Scope, next.Spec.Scope)
	}
	for _, stored := range live.Status.StoredVersions {
		if versionOf(&next, stored) == nil {
			return refuse("%s drops version %s, in which objects may be stored; migrate them to another version, "+
				"then remove %[2]s from the CRD's status.storedVersions", object.Ref, stored)
		}
	}
	for _, version := range next.Spec.Versions {
		current := versionOf(&live, version.Name)
		if current != nil && current.Served && version.Served && !equality.Semantic.DeepEqual(current.Schema, version.Schema) {
			if err := c.customResources(ctx, &next, version); err != nil {
				return err
			}
		}
	}
	return nil
}

func versionOf(crd *apiextensionsv1.CustomResourceDefinition, name string) *apiextensionsv1.CustomResourceDefinitionVersion {
	if at := slices.IndexFunc(crd.Spec.Versions, func(v apiextensionsv1.CustomResourceDefinitionVersion) bool { return v.Name == name }); at >= 0 {
		return &crd.Spec.Versions[at]
	}
	return nil
}

// customResources checks the existing objects against a version's new OpenAPI schema. Like OLM, it leaves out CEL rules.
func (c *Checker) customResources(
	ctx context.Context, crd *apiextensionsv1.CustomResourceDefinition, version apiextensionsv1.CustomResourceDefinitionVersion,
) error {
	if version.Schema == nil {
		return nil
	}
	var openAPI spec.Schema
	data, err := json.Marshal(version.Schema.OpenAPIV3Schema)
	if err == nil {
		err = json.Unmarshal(data, &openAPI)
	}
	if err != nil {
		return refuse("the schema of CustomResourceDefinition %s cannot be read: %v", crd.Name, err)
	}
	excuseDefaulted(&openAPI)
	validator := validate.NewSchemaValidator(&openAPI, nil, "", strfmt.Default)
	resource := schema.GroupVersionResource{Group: crd.Spec.Group, Version: version.Name, Resource: crd.Spec.Names.Plural}
	err = c.Client.EachCustomResource(ctx, resource, func(object *unstructured.Unstructured) error {
		var faults []string
		for _, fault := range validator.Validate(object.Object).Errors {
			faults = append(faults, fault.Error())
		}
		if len(faults) == 0 {
			return nil
		}
		return refuse("%s %s does not fit the new schema of CustomResourceDefinition %s: %s; correct or delete it",
			object.GetKind(), client.ObjectKeyFromObject(object), crd.Name, text.Line(slices.Min(faults), 300))
	})
	if _, refused := err.(*RefusalError); err != nil && !refused { //nolint:errorlint // it is not wrapped
		return fmt.Errorf("list the objects of CustomResourceDefinition %s: %w", crd.Name, err)
	}
	return err
}

// excuseDefaulted no longer requires the fields that have a default, which the server fills in before it validates.
func excuseDefaulted(s *spec.Schema) {
	s.Required = slices.DeleteFunc(s.Required, func(name string) bool { return s.Properties[name].Default != nil })
	for name, property := range s.Properties {
		excuseDefaulted(&property)
		s.Properties[name] = property
	}
	if s.Items != nil && s.Items.Schema != nil {
		excuseDefaulted(s.Items.Schema)
	}
	if s.AdditionalProperties != nil && s.AdditionalProperties.Schema != nil {
		excuseDefaulted(s.AdditionalProperties.Schema)
	}
}

// RunsOn refuses to go back to a revision whose CSV owns a version of a CRD that the newer CRDs do not serve.
func RunsOn(revision *desired.Revision) error {
	for _, owned := range revision.Version().CRDs {
		for _, object := range revision.Objects() {
			if object.Phase == desired.PhaseCRDs && object.Name == owned.Name && !slices.Contains(object.Served, owned.Version) {
				return refuse("%s needs version %s of %s, which is no longer served; going back to the older CRD could lose data",
					revision.CSV.Name, owned.Version, object.Ref)
			}
		}
	}
	return nil
}
