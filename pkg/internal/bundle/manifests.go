package bundle

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	policyv1 "k8s.io/api/policy/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/api/validate/content"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/psm-project/psm/pkg/internal/decode"
	"github.com/psm-project/psm/pkg/internal/desired"
	"github.com/psm-project/psm/pkg/internal/text"
)

const (
	kindAccount            = "ServiceAccount"
	kindClusterRole        = "ClusterRole"
	kindClusterRoleBinding = "ClusterRoleBinding"
	kindConfigMap          = "ConfigMap"
	kindCRD                = "CustomResourceDefinition"
	kindNamespace          = "Namespace"
	kindOperatorGroup      = "OperatorGroup"
	kindRole               = "Role"
	kindRoleBinding        = "RoleBinding"
	kindSecret             = "Secret"
	kindService            = "Service"
)

// goTypes has the kinds that Kubernetes itself serves, each at v1.
var goTypes = map[string]reflect.Type{
	kindAccount:            reflect.TypeFor[corev1.ServiceAccount](),
	kindClusterRole:        reflect.TypeFor[rbacv1.ClusterRole](),
	kindClusterRoleBinding: reflect.TypeFor[rbacv1.ClusterRoleBinding](),
	kindConfigMap:          reflect.TypeFor[corev1.ConfigMap](),
	kindCRD:                reflect.TypeFor[apiextensionsv1.CustomResourceDefinition](),
	kindRole:               reflect.TypeFor[rbacv1.Role](),
	kindRoleBinding:        reflect.TypeFor[rbacv1.RoleBinding](),
	kindSecret:             reflect.TypeFor[corev1.Secret](),
	kindService:            reflect.TypeFor[corev1.Service](),
	"NetworkPolicy":        reflect.TypeFor[networkingv1.NetworkPolicy](),
	"PodDisruptionBudget":  reflect.TypeFor[policyv1.PodDisruptionBudget](),
	"PriorityClass":        reflect.TypeFor[schedulingv1.PriorityClass](),
}

type manifest struct {
	unstructured.Unstructured
	// file is empty for a generated object.
	file  string
	phase desired.Phase
	size  decode.Size
}

func (m *manifest) object() (*desired.Object, error) {
	object, err := desired.NewObject(&m.Unstructured, m.phase)
	if err != nil || m.GetKind() != kindCRD {
		return object, err
	}
	for _, version := range mappingsAt(m.Object, "spec", "versions") {
		if name, _ := version["name"].(string); version["served"] == true {
			object.Served = append(object.Served, name)
		}
	}
	return object, nil
}

func (r *reader) readManifests() error {
	folder, named := FindManifests(r.fsys)
	if folder != named {
		r.warn("%s: names %.100q as the folder of the manifests, and the bundle has no such subfolder; %s/ is read instead", r.nameOf(annotationsFile), named, folder)
	}
	files, err := r.readFolder(folder)
	if err != nil {
		return err
	}
	// OLM reads every file. Files such as role.yaml.orig go first, so that role.yaml overrides them.
	others := slices.DeleteFunc(slices.Clone(files), func(f file) bool { return HasManifestExtension(f.name) })
	files = slices.Concat(others, slices.DeleteFunc(files, func(f file) bool { return !HasManifestExtension(f.name) }))

	var errs []error
	for _, f := range files {
		result := decode.File(f.name, f.data)
		if err := r.grow(result.Size); err != nil {
			return err
		}
		switch {
		case len(result.Errors) == 0:
			errs = append(errs, r.add(f.name, result)...)
		case !HasManifestExtension(f.name):
			r.warnCosmetic("%s: skipped, because it is no manifest", f.name)
		case errors.Is(result.Errors[0], decode.ErrEmpty) && len(bytes.TrimSpace(f.data)) > 0:
			r.warnCosmetic("%s: skipped, because it has only comments", f.name)
		default:
			errs = append(errs, result.Errors...)
		}
	}
	if len(errs) == 0 && r.csv == nil {
		return fmt.Errorf("%s: has no ClusterServiceVersion; a bundle needs one", r.nameOf(folder))
	}
	return text.Errors(r.source, errs, mostErrors)
}

func (r *reader) add(file string, result decode.Result) (errs []error) {
	for _, document := range result.Documents {
		if r.csv != nil && !reflect.DeepEqual(r.csv.CSV, document.CSV) {
			errs = append(errs, fmt.Errorf("%s: has a second ClusterServiceVersion, after that of %s; a bundle has one", file, r.csvFile))
			continue
		}
		r.csv, r.csvFile = &document, file
		r.warnings = append(r.warnings, document.Warnings...)
	}
	for _, document := range result.Others {
		switch m, err := r.manifestOf(document); {
		case err != nil:
			errs = append(errs, err)
		case m != nil && len(r.shipped) == MaxFiles:
			return append(errs, fmt.Errorf("%s: takes the bundle past the limit of %d objects; keep only the operator's manifests there", file, MaxFiles))
		case m != nil:
			r.shipped = append(r.shipped, m)
		}
	}
	return errs
}

// manifestOf returns nil for a document that is skipped.
func (r *reader) manifestOf(document decode.Object) (*manifest, error) {
	if document.Kind == "" && document.APIVersion != "" {
		return nil, document.Errorf("kind", "is missing; add it, and check that the file is complete")
	}
	kind, allowed := allowedKind(document)
	if !allowed {
		name := strings.TrimSpace(fmt.Sprintf("%.60s %.60s", document.APIVersion, cmp.Or(document.Kind, "a document without a kind")))
		r.warn("%v", document.Errorf("", "skipped, because a bundle may not have %s; install it some other way", name))
		return nil, nil
	}
	apiVersion, err := r.apiVersionOf(document, kind)
	if err != nil {
		return nil, err
	}
	fields, warnings, err := document.Content(goTypes[kind.Kind])
	if err != nil {
		return nil, err
	}
	r.warnings = append(r.warnings, warnings...)
	m := &manifest{Unstructured: unstructured.Unstructured{Object: fields}, file: document.File, size: document.Size()}
	m.SetAPIVersion(apiVersion)
	m.SetKind(kind.Kind)
	if m.GetName() == "" {
		return nil, document.Errorf("metadata.name", "is missing; add it, and check that the file is complete")
	}
	if reasons := content.IsPathSegmentName(m.GetName()); len(reasons) > 0 {
		return nil, document.Errorf("metadata.name", "%s", reasons[0])
	}
	if kind.Kind == kindCRD && len(mappingsAt(fields, "spec", "versions")) == 0 {
		return nil, document.Errorf("spec.versions", "is missing; add it, and check that the file is complete")
	}
	return m, nil
}

// allowedKind finds a document's kind by name and group. A built-in kind may lack its group, as OLM never looks at it.
func allowedKind(document decode.Object) (desired.Kind, bool) {
	index := desired.KindIndex(document.Kind)
	if index < 0 || document.Kind == kindNamespace || document.Kind == kindOperatorGroup {
		return desired.Kind{}, false
	}
	kind := desired.Kinds[index]
	group, _, hasGroup := strings.Cut(document.APIVersion, "/")
	return kind, !hasGroup || group == kind.Group || (group == "core" && kind.Group == "")
}

func (r *reader) apiVersionOf(document decode.Object, kind desired.Kind) (string, error) {
	given, err := schema.ParseGroupVersion(document.APIVersion)
	served := schema.GroupVersion{Group: kind.Group, Version: "v1"}
	switch {
	case given == served, err == nil && kind.Optional && given.Group == kind.Group && given.Version != "":
		return document.APIVersion, nil
	case kind.Optional:
		return "", document.Errorf("apiVersion", "is %.60q; write the group and version, such as %s", document.APIVersion, served)
	case given.Group == kind.Group && kind.Group != "" && kind.Group != rbacv1.GroupName:
		// Except in RBAC, the fields of a beta version differ from those of v1.
		return "", document.Errorf("apiVersion", "is %.60q, which Kubernetes no longer serves; convert the object to %s", document.APIVersion, served)
	}
	r.warnCosmetic("%v", document.Errorf("apiVersion", "is %.60q; corrected to %s", document.APIVersion, served))
	return served.String(), nil
}

// mappingAt returns the nested mapping itself, not a copy, or nil.
func mappingAt(object map[string]any, fields ...string) map[string]any {
	value, _, _ := unstructured.NestedFieldNoCopy(object, fields...)
	mapping, _ := value.(map[string]any)
	return mapping
}

func mappingsAt(object map[string]any, fields ...string) []map[string]any {
	value, _, _ := unstructured.NestedFieldNoCopy(object, fields...)
	items, _ := value.([]any)
	var mappings []map[string]any
	for _, item := range items {
		if mapping, ok := item.(map[string]any); ok {
			mappings = append(mappings, mapping)
		}
	}
	return mappings
}
