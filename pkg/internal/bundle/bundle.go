// Package bundle turns an operator bundle, in OLM's format registry+v1, into the revision that installs it.
// It reads an fs.FS and nothing else; finding folders and pulling images is left to package source.
package bundle

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/psm-project/psm/pkg/internal/decode"
	"github.com/psm-project/psm/pkg/internal/desired"
	"github.com/psm-project/psm/pkg/internal/text"
)

// Options place and shape a bundle. Only Namespace is required.
type Options struct {
	// Name is the component's. It defaults to the package's.
	Name      string
	Namespace string
	// TargetNamespaces are those that the operator watches. One empty name means all, and none leaves the choice to the CSV's install modes.
	TargetNamespaces []string
	// Patches change the shipped manifests, in order. Config then changes the CSV's deployments.
	Patches []Patch
	Config  *v1alpha1.SubscriptionConfig
}

// Read returns the revision of the bundle at the root of fsys, or nothing if any manifest is broken.
// source is the revision's Source, and stands for the root in errors and warnings.
func Read(source string, fsys fs.FS, options Options) (revision *desired.Revision, warnings []string, err error) {
	if err := options.validate(); err != nil {
		return nil, nil, fmt.Errorf("%s: %w", source, err)
	}
	r := &reader{source: source, fsys: fsys, options: options}
	revision, err = r.read()
	if err != nil {
		return nil, nil, err
	}
	const mostWarnings = 100
	if unlisted := len(r.warnings) - mostWarnings; unlisted > 0 {
		r.warnings = append(r.warnings[:mostWarnings], fmt.Sprintf("%s: %d more warnings are not listed", source, unlisted))
	}
	return revision, r.warnings, nil
}

// reader holds one reading of a bundle.
type reader struct {
	source   string
	fsys     fs.FS
	options  Options
	warnings []string
	// bytesRead counts towards MaxBytes.
	bytesRead int
	// csv and shipped are the manifests so far.
	csv     *decode.Document
	csvFile string
	shipped []*manifest
}

func (r *reader) warn(format string, args ...any) {
	r.warnings = append(r.warnings, text.Line(fmt.Sprintf(format, args...), 1000))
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
	revision.Bundle = &desired.Bundle{
		Name: name, TargetNamespaces: slices.Compact(slices.Sorted(slices.Values(r.options.TargetNamespaces))),
	}
	if revision.Bundle.Objects, err = r.objects(revision); err != nil {
		return nil, fmt.Errorf("%s: %w", r.source, err)
	}
	r.warnOfMissing(revision)
	return revision, nil
}

// objects returns all that is applied before the CSV, in order.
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
	// A later manifest wins, and so a shipped ServiceAccount over the generated one.
	byRef := map[desired.Ref]*desired.Object{}
	files := map[desired.Ref]string{}
	for _, m := range slices.Concat(generated, r.shipped, []*manifest{namespaceOf(revision), group}) {
		object, err := m.object()
		if err != nil {
			return nil, err
		}
		ref := object.Ref
		ref.Version = ""
		if earlier := files[ref]; earlier != "" && byRef[ref].Digest != object.Digest {
			r.warn("%s: %s differs from the one in %s, and replaces it; remove one", m.file, ref, earlier)
		}
		byRef[ref], files[ref] = object, m.file
	}
	return slices.SortedFunc(maps.Values(byRef), func(a, b *desired.Object) int {
		// Kinds has each role before its binding, which the API server asks of a writer without the verb "bind".
		return cmp.Or(cmp.Compare(a.Phase, b.Phase), cmp.Compare(desired.KindIndex(a.Kind), desired.KindIndex(b.Kind)), cmp.Compare(a.Name, b.Name))
	}), nil
}

// warnOfMissing names what the CSV counts on and the bundle does not bring.
func (r *reader) warnOfMissing(revision *desired.Revision) {
	find := func(kind, name string) *desired.Object {
		for _, object := range revision.Bundle.Objects {
			if object.Kind == kind && object.Name == name {
				return object
			}
		}
		return nil
	}
	// OLM checks only the last entry for each CRD.
	owned := map[string]string{}
	for _, description := range revision.CSV.Spec.CustomResourceDefinitions.Owned {
		owned[description.Name] = description.Version
	}
	for _, name := range slices.Sorted(maps.Keys(owned)) {
		switch crd := find(kindCRD, name); {
		case crd == nil:
			r.warn("%s: owns the CRD %s, which the bundle lacks; add it to manifests/, or OLM waits for it", r.csvFile, name)
		case !slices.Contains(crd.Served, owned[name]):
			r.warn("%s: owns version %s of the CRD %s, which does not serve it; make them agree, or OLM waits for it", r.csvFile, owned[name], name)
		}
	}
	for _, d := range revision.Deployments() {
		if account := d.Spec.Template.Spec.ServiceAccountName; account != "" && account != defaultAccount && find(kindAccount, account) == nil {
			r.warn("%s: the deployment %s runs as the ServiceAccount %s, which the bundle lacks; add it to manifests/ or to the permissions", r.csvFile, d.Name, account)
		}
	}
}

// optionError is a fault in Options, at the field that a Bundle document has for it.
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
	for i, patch := range o.Patches {
		if _, err := patch.compile(); err != nil {
			return &optionError{fmt.Sprintf("spec.patches[%d]", i), err.Error()}
		}
	}
	return nil
}

// invalidName says why a component's name cannot be used in labels and object names.
func invalidName(name string) string {
	if reasons := append(validation.IsDNS1123Subdomain(name), validation.IsValidLabelValue(name)...); len(reasons) > 0 {
		return reasons[0]
	}
	return ""
}

// joinErrors joins the first few errors, and counts the rest.
func joinErrors(source string, errs []error) error {
	const most = 10
	if unlisted := len(errs) - most; unlisted > 0 {
		errs = append(errs[:most:most], fmt.Errorf("%s: %d more errors are not listed", source, unlisted))
	}
	return errors.Join(errs...)
}
