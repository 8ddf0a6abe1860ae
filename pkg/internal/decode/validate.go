package decode

import (
	"fmt"
	"maps"
	"slices"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	"go.yaml.in/yaml/v3"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

const isRequired = "is missing; add it, and check that the file is complete"

// validate refuses what the API server or OLM would refuse. That also catches most truncated files.
func validate(csv *v1alpha1.ClusterServiceVersion, root *yaml.Node) *fileError {
	if problem := validateMetadata(csv, root); problem != nil {
		return problem
	}
	install := csv.Spec.InstallStrategy
	const deployments = "spec.install.spec.deployments"
	if install.StrategySpec.DeploymentSpecs == nil {
		return &fileError{Line: lineOf(root, deployments), Field: deployments, Message: isRequired}
	}
	for i, d := range install.StrategySpec.DeploymentSpecs {
		if missing := missingIn(d); missing != "" {
			return &fileError{Line: lineOf(root, indexed(deployments, i)), Field: join(indexed(deployments, i), missing), Message: isRequired}
		}
	}
	switch install.StrategyName {
	case v1alpha1.InstallStrategyNameDeployment:
		return nil
	case "":
		return &fileError{Line: lineOf(root, "spec.install"), Field: "spec.install.strategy", Message: isRequired}
	}
	return &fileError{
		Line: lineOf(root, "spec.install.strategy"), Field: "spec.install.strategy",
		Message: fmt.Sprintf("is %.40q; write deployment, the only one that OLM installs", install.StrategyName),
	}
}

func missingIn(d v1alpha1.StrategyDeploymentSpec) string {
	switch {
	case d.Name == "":
		return "name"
	case d.Spec.Selector == nil:
		return "spec.selector"
	case len(d.Spec.Template.Spec.Containers) == 0:
		return "spec.template.spec.containers"
	}
	return ""
}

func validateMetadata(csv *v1alpha1.ClusterServiceVersion, root *yaml.Node) *fileError {
	invalid := func(key, path, message string) *fileError {
		return &fileError{Line: lineOf(root, "metadata."+key), Field: "metadata." + key + path, Message: message}
	}
	if csv.Name == "" {
		return invalid("name", "", isRequired)
	}
	if reasons := validation.IsDNS1123Subdomain(csv.Name); len(reasons) > 0 {
		return invalid("name", "", reasons[0])
	}
	for _, key := range slices.Sorted(maps.Keys(csv.Labels)) {
		if reasons := append(validation.IsQualifiedName(key), validation.IsValidLabelValue(csv.Labels[key])...); len(reasons) > 0 {
			return invalid("labels", "."+key, reasons[0])
		}
	}
	if errs := apivalidation.ValidateAnnotations(csv.Annotations, field.NewPath("annotations")); len(errs) > 0 {
		return invalid("annotations", "", errs[0].ErrorBody())
	}
	return nil
}
