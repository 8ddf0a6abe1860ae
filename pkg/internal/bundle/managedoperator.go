package bundle

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	api "github.com/psm-project/psm/pkg/api/v1alpha1"
	"github.com/psm-project/psm/pkg/internal/decode"
	"github.com/psm-project/psm/pkg/internal/desired"
)

// DocumentOf returns the Bundle document that a ManagedOperator stands for.
func DocumentOf(name string, spec api.ManagedOperatorSpec) (Document, error) {
	d, problem := managedDocumentOf(name, spec)
	if problem != nil {
		return Document{}, problem
	}
	return d, nil
}

// managedDocumentOf repeats the checks of the CRD, since a file has not passed them.
func managedDocumentOf(name string, spec api.ManagedOperatorSpec) (Document, *optionError) {
	switch reasons := validation.IsDNS1123Label(spec.Namespace); {
	case spec.Namespace == "":
		return Document{}, &optionError{"spec.namespace", "is missing; name the namespace that the operator runs in"}
	case len(reasons) > 0:
		return Document{}, &optionError{"spec.namespace", reasons[0]}
	case spec.Catalog != nil && spec.Catalog.Source != "" && !strings.Contains(spec.Catalog.Source, "://"):
		return Document{}, &optionError{"spec.catalog.source", "is a folder; write oci://REFERENCE or catalogsource://NAMESPACE/NAME, or use a Bundle document"}
	case spec.Catalog == nil && !strings.HasPrefix(spec.Source, desired.ImageScheme):
		return Document{}, &optionError{"spec.source", "is no image; write oci://REFERENCE, or use a Bundle document for a folder"}
	case !slices.Contains([]api.DeletionPolicy{"", api.DeletionPolicyDelete, api.DeletionPolicyKeep}, spec.DeletionPolicy):
		return Document{}, &optionError{"spec.deletionPolicy", fmt.Sprintf("is %.40q; write Delete or Keep", spec.DeletionPolicy)}
	}
	spec.Rollout.Rollback = cmp.Or(spec.Rollout.Rollback, new(true))
	return documentOf(name, spec.Namespace, spec.BundleSpec)
}

// parseManagedOperator also reads what kubectl get prints. Like the API server, it ignores the metadata.namespace that kustomize adds.
func parseManagedOperator(o decode.Object, _ string) (Document, error) {
	switch {
	case o.APIVersion != api.GroupVersion.String():
		return Document{}, o.Errorf("apiVersion", "is %.40q; write %s", o.APIVersion, api.GroupVersion)
	case o.Kind != api.ManagedOperatorKind:
		return Document{}, o.Errorf("kind", "is %.40q; write %s", o.Kind, api.ManagedOperatorKind)
	}
	var object api.ManagedOperator
	if err := o.IntoStrict(&object); err != nil {
		return Document{}, err
	}
	d, problem := managedDocumentOf(object.Name, object.Spec)
	if problem != nil {
		return Document{}, o.Errorf(problem.field, "%s", problem.message)
	}
	return d, nil
}
