package decode

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/blang/semver/v4"
	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	"go.yaml.in/yaml/v3"
	corev1 "k8s.io/api/core/v1"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

// inspector finds mistakes that the API server accepts and that keep OLM from running the CSV.
type inspector struct {
	csv         *v1alpha1.ClusterServiceVersion
	root        *yaml.Node
	notes       notes
	deployments map[string]bool
}

func defectsOf(csv *v1alpha1.ClusterServiceVersion, root *yaml.Node) *notes {
	in := &inspector{csv: csv, root: root, deployments: map[string]bool{}}
	in.identity()
	in.installModes()
	for i, d := range csv.Spec.InstallStrategy.StrategySpec.DeploymentSpecs {
		in.deployment(fmt.Sprintf("spec.install.spec.deployments[%d]", i), d)
	}
	for i, webhook := range csv.Spec.WebhookDefinitions {
		in.webhook(fmt.Sprintf("spec.webhookdefinitions[%d]", i), webhook)
	}
	for i, service := range csv.Spec.APIServiceDefinitions.Owned {
		in.servedBy(fmt.Sprintf("spec.apiservicedefinitions.owned[%d]", i), service.DeploymentName)
	}
	return &in.notes
}

func (in *inspector) report(field, message string) {
	line := 0
	if !in.notes.full() { // finding a line walks the document
		line = lineOf(in.root, field)
	}
	in.notes.add(line, field, message)
}

func (in *inspector) identity() {
	if name := in.csv.Name; len(name) > validation.LabelValueMaxLength {
		in.report("metadata.name", fmt.Sprintf("has %d characters, and OLM puts it in a label, which holds 63; shorten it", len(name)))
	}
	if in.csv.Spec.Replaces == in.csv.Name {
		in.report("spec.replaces", "names this CSV itself, which OLM then never installs; name the previous version, or remove the field")
	}
	if version := in.csv.Spec.MinKubeVersion; version != "" {
		if _, err := semver.Parse(strings.TrimPrefix(version, "v")); err != nil {
			in.report("spec.minKubeVersion", fmt.Sprintf("is %.40q, which OLM cannot parse and so never finds met; write three numbers, such as 1.21.0", version))
		}
	}
}

func (in *inspector) installModes() {
	modes := in.csv.Spec.InstallModes
	if _, err := v1alpha1.NewInstallModeSet(modes); err != nil {
		in.report("spec.installModes", "has a type twice, which OLM refuses; list each once")
	}
	for i, mode := range modes {
		switch mode.Type {
		case v1alpha1.InstallModeTypeOwnNamespace, v1alpha1.InstallModeTypeSingleNamespace,
			v1alpha1.InstallModeTypeMultiNamespace, v1alpha1.InstallModeTypeAllNamespaces:
		default:
			in.report(fmt.Sprintf("spec.installModes[%d].type", i),
				fmt.Sprintf("is %.40q, which OLM ignores; write OwnNamespace, SingleNamespace, MultiNamespace or AllNamespaces", mode.Type))
		}
	}
	if !slices.ContainsFunc(modes, func(m v1alpha1.InstallMode) bool { return m.Supported }) {
		in.report("spec.installModes", "supports no mode, so no OperatorGroup fits; add one, such as {type: AllNamespaces, supported: true}")
	}
}

func (in *inspector) deployment(field string, d v1alpha1.StrategyDeploymentSpec) {
	if reasons := validation.IsDNS1123Subdomain(d.Name); len(reasons) > 0 {
		in.report(field+".name", reasons[0])
	}
	if in.deployments[d.Name] {
		in.report(field+".name", "is that of an earlier deployment, which it would overwrite; rename one")
	}
	in.deployments[d.Name] = true

	switch selector, err := metav1.LabelSelectorAsSelector(d.Spec.Selector); {
	case err != nil:
		in.report(field+".spec.selector", fmt.Sprintf("is not valid: %v", err))
	case selector.Empty():
		in.report(field+".spec.selector", "is empty, which a Deployment's may not be; select the labels of the pod template")
	case !selector.Matches(labels.Set(d.Spec.Template.Labels)):
		in.report(field+".spec.selector", "does not match the labels of the pod template; make them agree")
	}
	in.containers(field+".spec.template.spec.initContainers", d.Spec.Template.Spec.InitContainers)
	in.containers(field+".spec.template.spec.containers", d.Spec.Template.Spec.Containers)
}

func (in *inspector) containers(field string, containers []corev1.Container) {
	for i, c := range containers {
		if strings.TrimSpace(c.Image) == "" {
			in.report(fmt.Sprintf("%s[%d].image", field, i), "is missing, so no pod can be created; name an image")
		}
		if reasons := validation.IsDNS1123Label(c.Name); len(reasons) > 0 {
			in.report(fmt.Sprintf("%s[%d].name", field, i), reasons[0])
		}
	}
}

func (in *inspector) servedBy(field, deployment string) {
	if !in.deployments[deployment] {
		in.report(field+".deploymentName", fmt.Sprintf("is %.70q, and the CSV has no such deployment; name one of spec.install.spec.deployments", deployment))
	}
}

func (in *inspector) webhook(field string, webhook v1alpha1.WebhookDescription) {
	in.servedBy(field, webhook.DeploymentName)
	for i, rule := range webhook.Rules {
		if slices.Contains(rule.APIGroups, "*") || slices.Contains(rule.APIGroups, v1alpha1.GroupName) {
			in.report(fmt.Sprintf("%s.rules[%d].apiGroups", field, i), "covers OLM's own API, which OLM refuses; name the other groups")
		}
	}
	isNarrow := func(m v1alpha1.InstallMode) bool {
		return m.Supported && m.Type != v1alpha1.InstallModeTypeAllNamespaces
	}
	if webhook.Type == v1alpha1.ConversionWebhook && len(webhook.ConversionCRDs) > 0 && slices.ContainsFunc(in.csv.Spec.InstallModes, isNarrow) {
		in.report(field+".type", "is ConversionWebhook, which OLM installs only if AllNamespaces is the one supported mode; turn the others off")
	}
}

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
		if image := imageWithLogin(&d.Spec.Template.Spec); image != "" {
			path := indexed(deployments, i) + ".spec.template.spec." + image
			return &fileError{Line: lineOf(root, path), Field: path, Message: ErrLogin.Error()}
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

// imageWithLogin returns the path of an image that no kubelet can pull, and whose password the pod's Events would show.
func imageWithLogin(pod *corev1.PodSpec) string {
	hasLogin := func(c corev1.Container) bool { return HasLogin(c.Image) }
	if at := slices.IndexFunc(pod.InitContainers, hasLogin); at >= 0 {
		return indexed("initContainers", at) + ".image"
	}
	if at := slices.IndexFunc(pod.Containers, hasLogin); at >= 0 {
		return indexed("containers", at) + ".image"
	}
	return ""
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
