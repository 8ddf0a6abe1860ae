// Package bundle turns an operator bundle in OLM's format registry+v1, given as an fs.FS, into the revision that installs it.
package bundle

import (
	"cmp"
	"fmt"
	"io/fs"
	"maps"
	"slices"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/psm-project/psm/pkg/internal/decode"
	"github.com/psm-project/psm/pkg/internal/desired"
	"github.com/psm-project/psm/pkg/internal/text"
)

const mostWarnings, mostErrors = 100, 10

// Options say where and how a bundle is installed. Only Namespace is required.
type Options struct {
	// Name is the component's name. It defaults to the package name.
	Name      string
	Namespace string
	// TargetNamespaces are the namespaces to watch. One empty name means all. If there are none, the CSV's install modes decide.
	TargetNamespaces []string
	// Patches change the shipped manifests, in order. Config then changes the CSV's deployments.
	Patches []Patch
	Config  *v1alpha1.SubscriptionConfig
	// ImagePullSecrets are for the pods of the CSV's deployments.
	ImagePullSecrets []corev1.LocalObjectReference
}

// Read returns the revision of the bundle at the root of fsys. source names that root in the revision and in messages.
func Read(source string, fsys fs.FS, options Options) (revision *desired.Revision, warnings []decode.Warning, err error) {
	if err := options.validate(); err != nil {
		return nil, nil, fmt.Errorf("%s: %w", source, err)
	}
	r := &reader{source: source, fsys: fsys, options: options}
	revision, err = r.read()
	if err != nil {
		return nil, nil, err
	}
	return revision, decode.FirstWarnings(source, r.warnings, mostWarnings), nil
}

type reader struct {
	source   string
	fsys     fs.FS
	options  Options
	warnings []decode.Warning
	// bytesRead counts the files as they are, size counts them decoded, and bytesPatched counts a manifest once for each operation on it.
	bytesRead, bytesPatched int
	size                    decode.Size
	csv                     *decode.Document
	csvFile                 string
	shipped                 []*manifest
}

func (r *reader) warn(format string, args ...any) {
	r.warnings = append(r.warnings, decode.Warning{Text: text.Line(fmt.Sprintf(format, args...), 1000)})
}

func (r *reader) warnCosmetic(format string, args ...any) {
	r.warn(format, args...)
	r.warnings[len(r.warnings)-1].Cosmetic = true
}

func (r *reader) read() (*desired.Revision, error) {
	metadata, err := r.readMetadata()
	if err != nil {
		return nil, err
	}
	name := cmp.Or(r.options.Name, metadata.Package)
	if reason := invalidName(name); reason != "" {
		return nil, fmt.Errorf("%s: the package %.70q cannot name a component: %s; give it a name in a Bundle document", r.source, name, reason)
	}
	for _, step := range []func() error{r.readManifests, r.applyPatches, r.applyConfig} {
		if err := step(); err != nil {
			return nil, err
		}
	}
	r.warnings = append(r.warnings, r.csv.Defects...)
	r.csv.CSV.Namespace = r.options.Namespace
	revision, err := desired.New(r.source, r.csv.CSV, r.options.Namespace)
	if err != nil {
		return nil, err
	}
	revision.Package, revision.Dependencies = metadata.Package, metadata.Dependencies
	revision.Properties = r.properties(metadata)
	revision.Bundle = &desired.Bundle{
		Name: name, TargetNamespaces: slices.Compact(slices.Sorted(slices.Values(r.options.TargetNamespaces))),
	}
	if config := r.options.Config; config != nil {
		revision.Bundle.DeploymentAnnotations = maps.Clone(config.Annotations)
	}
	if revision.Bundle.Objects, err = r.objects(revision); err != nil {
		return nil, fmt.Errorf("%s: %w", r.source, err)
	}
	r.warnOfMissing(revision)
	r.warnOfSubjects(revision)
	return revision, nil
}

func (r *reader) objects(revision *desired.Revision) ([]*desired.Object, error) {
	group, err := operatorGroup(revision)
	if err != nil {
		return nil, err
	}
	generated, err := permissionsOf(revision.CSV)
	if err != nil {
		return nil, err
	}
	for _, m := range r.shipped {
		m.prepare(revision.CSV)
	}
	// A later manifest wins, so a shipped ServiceAccount replaces the generated one.
	namespace := generate(desired.PhaseNamespace, kindNamespace, "", revision.CSV.Namespace)
	byRef := map[desired.Ref]*desired.Object{}
	files := map[desired.Ref]string{}
	for _, m := range slices.Concat(generated, r.shipped, []*manifest{namespace, group}) {
		object, err := m.object()
		if err != nil {
			return nil, err
		}
		ref := object.Unversioned()
		if earlier := files[ref]; earlier != "" && byRef[ref].Digest != object.Digest {
			r.warn("%s: %s differs from the one in %s, and replaces it; remove one", m.file, ref, earlier)
		}
		byRef[ref], files[ref] = object, m.file
	}
	return slices.SortedFunc(maps.Values(byRef), func(a, b *desired.Object) int {
		// Kinds lists each role before its binding. The API server requires that order from a writer without the verb "bind".
		return cmp.Or(cmp.Compare(a.Phase, b.Phase), cmp.Compare(desired.KindIndex(a.Kind), desired.KindIndex(b.Kind)), cmp.Compare(a.Name, b.Name))
	}), nil
}

func (r *reader) warnOfMissing(revision *desired.Revision) {
	find := func(kind, namespace, name string) *desired.Object {
		return revision.Object(desired.Ref{Group: desired.Kinds[desired.KindIndex(kind)].Group, Kind: kind, Namespace: namespace, Name: name})
	}
	// OLM checks only the last entry for each CRD.
	owned := map[string]string{}
	for _, description := range revision.CSV.Spec.CustomResourceDefinitions.Owned {
		owned[description.Name] = description.Version
	}
	for _, name := range slices.Sorted(maps.Keys(owned)) {
		switch crd := find(kindCRD, "", name); {
		case crd == nil:
			r.warn("%s: owns the CRD %s, which the bundle lacks; add it to manifests/, or OLM waits for it", r.csvFile, name)
		case !slices.Contains(crd.Served, owned[name]):
			r.warn("%s: owns version %s of the CRD %s, which does not serve it; make them agree, or OLM waits for it", r.csvFile, owned[name], name)
		}
	}
	for _, d := range revision.Deployments() {
		account := cmp.Or(d.Spec.Template.Spec.ServiceAccountName, defaultAccount)
		if account != defaultAccount && find(kindAccount, revision.CSV.Namespace, account) == nil {
			r.warn("%s: the deployment %s runs as the ServiceAccount %s, which the bundle lacks; add it to manifests/ or to the permissions", r.csvFile, d.Name, account)
		}
	}
}

// warnOfSubjects finds bindings that were written for the namespace of the bundle's author. Like OLM, psm applies them as they are.
func (r *reader) warnOfSubjects(revision *desired.Revision) {
	here := revision.CSV.Namespace
	own := sets.New[string]()
	for _, object := range revision.Objects() {
		if object.Kind == kindAccount {
			own.Insert(object.Name)
		}
	}
	for _, d := range revision.Deployments() {
		own.Insert(cmp.Or(d.Spec.Template.Spec.ServiceAccountName, defaultAccount))
	}
	for _, m := range r.shipped {
		if m.GetKind() != kindRoleBinding && m.GetKind() != kindClusterRoleBinding {
			continue
		}
		elsewhere, bound := map[string]string{}, sets.New[string]()
		for _, subject := range mappingsAt(m.Object, "subjects") {
			name, _ := subject["name"].(string)
			switch namespace, _ := subject["namespace"].(string); {
			case subject["kind"] != kindAccount || !own.Has(name):
			case cmp.Or(namespace, here) == here:
				bound.Insert(name)
			default:
				elsewhere[name] = namespace
			}
		}
		for _, name := range sets.List(sets.KeySet(elsewhere).Difference(bound)) {
			r.warn("%s: the %s %s names the ServiceAccount %s in the namespace %s, so the bundle's account in %s does not get the role; "+
				"patch the subject's namespace, or install into %[5]s", m.file, m.GetKind(), m.GetName(), name, elsewhere[name], here)
		}
	}
}

type optionError struct{ field, message string }

func (e *optionError) Error() string { return e.field + ": " + e.message }

func (o Options) validate() *optionError {
	if reason := invalidName(o.Name); o.Name != "" && reason != "" {
		return &optionError{"metadata.name", reason}
	}
	if reasons := validation.IsDNS1123Label(o.Namespace); len(reasons) > 0 {
		return &optionError{"metadata.namespace", reasons[0]}
	}
	for i, target := range o.TargetNamespaces {
		if reasons := validation.IsDNS1123Label(target); len(reasons) > 0 && !slices.Equal(o.TargetNamespaces, []string{""}) {
			return &optionError{fmt.Sprintf("spec.targetNamespaces[%d]", i), fmt.Sprintf(`%.70q is no namespace name; for all namespaces, write [""]`, target)}
		}
	}
	for i, secret := range o.ImagePullSecrets {
		if reasons := validation.IsDNS1123Subdomain(secret.Name); len(reasons) > 0 {
			return &optionError{fmt.Sprintf("spec.imagePullSecrets[%d].name", i), fmt.Sprintf("%.70q is no Secret's name: %s", secret.Name, reasons[0])}
		}
	}
	for i, patch := range o.Patches {
		if _, err := compile(patch); err != nil {
			return &optionError{fmt.Sprintf("spec.patches[%d]", i), err.Error()}
		}
	}
	return nil
}

func invalidName(name string) string {
	if reasons := append(validation.IsDNS1123Subdomain(name), validation.IsValidLabelValue(name)...); len(reasons) > 0 {
		return reasons[0]
	}
	return ""
}
