package bundle

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/validation"

	api "github.com/psm-project/psm/pkg/api/v1alpha1"
	"github.com/psm-project/psm/pkg/internal/decode"
	"github.com/psm-project/psm/pkg/internal/desired"
)

// The type of a Bundle document.
const (
	DocumentAPIVersion = "psm/v1"
	DocumentKind       = "Bundle"
)

// Document is a parsed Bundle document.
type Document struct {
	// Source is a folder, relative to the document's file, or oci://REFERENCE. With a Catalog it is the catalog's source.
	Source string
	// Catalog is nil unless the document follows a catalog.
	Catalog *Catalog
	// PullSecret names a Secret in the bundle's namespace.
	PullSecret string
	// Verify is nil unless the spec names keys.
	Verify *api.Verify
	Policy desired.Policy
	Options
}

type documentFields struct {
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`
	Metadata   struct {
		Name      string `json:"name"`
		Namespace string `json:"namespace"`
		// Tools such as kustomize add labels and annotations to every document. They have no effect.
		Labels      map[string]string `json:"labels"`
		Annotations map[string]string `json:"annotations"`
	} `json:"metadata"`
	Spec api.BundleSpec `json:"spec"`
}

// IsDocument reports whether an object is meant as a Bundle document or a ManagedOperator, even with a mistyped apiVersion or kind.
func IsDocument(o decode.Object) bool {
	group, _, hasGroup := strings.Cut(strings.ToLower(o.APIVersion), "/")
	return group == "psm" || (!hasGroup && strings.EqualFold(o.Kind, DocumentKind)) || isManagedOperator(o)
}

func isManagedOperator(o decode.Object) bool {
	group, _, hasGroup := strings.Cut(strings.ToLower(o.APIVersion), "/")
	return strings.HasPrefix(group, "psm-project") || ((!hasGroup || strings.HasPrefix(group, "psm")) && strings.EqualFold(o.Kind, api.ManagedOperatorKind))
}

// ParseDocument reads a Bundle document or a ManagedOperator. On an error, the result has only the Source, if that could be read.
func ParseDocument(o decode.Object, defaultNamespace string) (Document, error) {
	parse := parseDocument
	if isManagedOperator(o) {
		parse = parseManagedOperator
	}
	document, err := parse(o, defaultNamespace)
	if err != nil {
		var partial struct {
			Spec struct {
				Source string `json:"source"`
			} `json:"spec"`
		}
		_ = o.Into(&partial) // err says more
		if decode.HasLogin(partial.Spec.Source) {
			return Document{}, err
		}
		return Document{Source: partial.Spec.Source}, err
	}
	return document, nil
}

func parseDocument(o decode.Object, defaultNamespace string) (Document, error) {
	if o.APIVersion != DocumentAPIVersion {
		return Document{}, o.Errorf("apiVersion", "is %.40q; write %s", o.APIVersion, DocumentAPIVersion)
	}
	if o.Kind != DocumentKind {
		return Document{}, o.Errorf("kind", "is %.40q; write %s, the only kind of %s", o.Kind, DocumentKind, DocumentAPIVersion)
	}
	var fields documentFields
	if err := o.IntoStrict(&fields); err != nil {
		return Document{}, err
	}
	d, problem := documentOf(fields.Metadata.Name, cmp.Or(fields.Metadata.Namespace, defaultNamespace), fields.Spec)
	if problem != nil {
		return Document{}, o.Errorf(problem.field, "%s", problem.message)
	}
	return d, nil
}

func documentOf(name, namespace string, spec api.BundleSpec) (Document, *optionError) {
	d := Document{Source: spec.Source, PullSecret: spec.PullSecret, Verify: spec.Verify, Options: Options{
		Name: name, Namespace: namespace, TargetNamespaces: spec.TargetNamespaces, Config: spec.Config, Patches: spec.Patches,
		ImagePullSecrets: spec.ImagePullSecrets,
	}}
	d.Policy = desired.Policy{
		Adopt: spec.Adopt, Rollback: spec.Rollout.Rollback, AllowDowntime: spec.Rollout.AllowDowntime, AllowDataLoss: spec.Rollout.AllowDataLoss,
	}
	problem := cmp.Or(
		parseDuration("spec.rollout.healthyFor", spec.Rollout.HealthyFor, &d.Policy.HealthyFor), d.addCatalog(spec.Catalog), d.addUpgradePolicy(spec.Rollout),
	)
	return d, cmp.Or(problem, d.validateOwn(), d.validate())
}

// parseDuration leaves into as it is for a field that is not set.
func parseDuration(field string, written *string, into *time.Duration) *optionError {
	if written == nil {
		return nil
	}
	parsed, err := time.ParseDuration(*written)
	if err != nil || parsed <= 0 {
		return &optionError{field, fmt.Sprintf("is %.40q; write a duration above zero, with its unit, such as 90s, 5m or 48h", *written)}
	}
	*into = parsed
	return nil
}

func (d Document) validateOwn() *optionError {
	isImage := strings.HasPrefix(d.Source, desired.ImageScheme) || d.Catalog != nil
	switch {
	case d.Name == "":
		return &optionError{"metadata.name", "is missing; name the component"}
	case d.Source == "":
		return &optionError{"spec.source", "is missing; write a folder, relative to this file, or oci://REFERENCE, or set spec.catalog"}
	case decode.HasLogin(d.Source):
		return &optionError{"spec.source", decode.ErrLogin.Error()}
	case !isImage && strings.Contains(d.Source, "://"):
		return &optionError{"spec.source", "has a scheme that psm does not read; write a folder, relative to this file, or oci://REFERENCE"}
	case d.PullSecret != "" && !isImage:
		return &optionError{"spec.pullSecret", "is for images, and the source is a folder; remove it, or start the source with oci://"}
	}
	if err := desired.ValidateDigest(d.Policy.AllowDataLoss); d.Policy.AllowDataLoss != "" && err != nil {
		return &optionError{"spec.rollout.allowDataLoss", err.Error()}
	}
	if reasons := validation.IsDNS1123Subdomain(d.PullSecret); d.PullSecret != "" && len(reasons) > 0 {
		return &optionError{"spec.pullSecret", reasons[0]}
	}
	return nil
}
