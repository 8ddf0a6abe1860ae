package resolve

import (
	"cmp"
	"encoding/json"
	"slices"
	"strings"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"

	"github.com/psm-project/psm/pkg/internal/desired"
)

// API is a kind at one version.
type API struct{ Group, Version, Kind string }

// String spells an API as kubectl takes it.
func (a API) String() string {
	if a == (API{}) {
		return ""
	}
	return strings.TrimSuffix(a.Kind+"."+a.Version+"."+a.Group, ".")
}

// PackageRange is a package and its acceptable versions.
type PackageRange struct{ Package, Range string }

// APIsOf lists the APIs that a CSV describes, as owned or as required.
func APIsOf(crds []v1alpha1.CRDDescription, services []v1alpha1.APIServiceDescription) []API {
	var apis []API
	for _, crd := range crds {
		_, group, _ := strings.Cut(crd.Name, ".")
		apis = append(apis, API{group, crd.Version, crd.Kind})
	}
	for _, service := range services {
		apis = append(apis, API{service.Group, service.Version, service.Kind})
	}
	return sortedAPIs(apis)
}

// Required lists the APIs that a CSV requires.
func Required(csv *v1alpha1.ClusterServiceVersion) []API {
	return APIsOf(csv.Spec.CustomResourceDefinitions.Required, csv.Spec.APIServiceDefinitions.Required)
}

// NeedsAny reports whether a revision has anything to resolve, in its CSV or in its bundle's metadata.
func NeedsAny(r *desired.Revision) bool { return len(Required(r.CSV))+len(r.Dependencies) > 0 }

// Require adds the API or package that the JSON value of a dependency or property names. Any other value makes the bundle Constrained.
func (b *Bundle) Require(value []byte) {
	var r struct {
		Group        string `json:"group"`
		Version      string `json:"version"`
		Kind         string `json:"kind"`
		PackageName  string `json:"packageName"`
		VersionRange string `json:"versionRange"`
	}
	switch err := json.Unmarshal(value, &r); {
	case err == nil && r.PackageName != "":
		b.RequiresPackages = appendNew(b.RequiresPackages, PackageRange{Package: r.PackageName, Range: cmp.Or(r.VersionRange, r.Version)})
	case err == nil && r.Kind != "":
		b.Requires = appendNew(b.Requires, API{Group: r.Group, Version: r.Version, Kind: r.Kind})
	default:
		b.Constrained = true
	}
}

func declaredBy(dependencies []desired.Dependency) Bundle {
	var b Bundle
	for _, d := range dependencies {
		switch d.Type {
		case "olm.gvk", "olm.package", "olm.gvk.required", "olm.package.required":
			b.Require(d.Value)
		default:
			b.Constrained = true
		}
	}
	return b
}

func appendNew[T comparable](list []T, item T) []T {
	if slices.Contains(list, item) {
		return list
	}
	return append(list, item)
}

func sortedAPIs(apis []API) []API {
	return slices.Compact(slices.SortedFunc(slices.Values(apis), func(a, b API) int { return cmp.Compare(a.String(), b.String()) }))
}

func sortedRanges(ranges []PackageRange) []PackageRange {
	return slices.Compact(slices.SortedFunc(slices.Values(ranges), func(a, b PackageRange) int {
		return cmp.Or(cmp.Compare(a.Package, b.Package), cmp.Compare(a.Range, b.Range))
	}))
}
