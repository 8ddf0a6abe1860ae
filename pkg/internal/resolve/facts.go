// Package resolve finds a provider for each API that a CSV requires, as a pure
// function of what was listed. Where it lacks a fact it asks for it, so the
// caller fetches only what the answer depends on.
package resolve

import (
	"cmp"
	"slices"
	"strings"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	"k8s.io/apimachinery/pkg/types"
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

func sortedAPIs(apis []API) []API {
	return slices.Compact(slices.SortedFunc(slices.Values(apis), func(a, b API) int { return cmp.Compare(a.String(), b.String()) }))
}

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

// RequiresAny reports whether Required would list anything.
func RequiresAny(csv *v1alpha1.ClusterServiceVersion) bool {
	return len(csv.Spec.CustomResourceDefinitions.Required)+len(csv.Spec.APIServiceDefinitions.Required) > 0
}

// Neighbour is a CSV in the component's namespace, or a manifest that psm enforces there.
type Neighbour struct {
	Name  string
	Owned []API
	// Package is empty unless OLM installed the CSV from a catalog.
	Package, Version string
	// Planned is set for a manifest, which may not have been created yet.
	Planned bool
}

// NeighbourOf describes a manifest.
func NeighbourOf(csv *v1alpha1.ClusterServiceVersion) Neighbour {
	return Neighbour{
		Name: csv.Name, Version: csv.Spec.Version.String(), Planned: true,
		Owned: APIsOf(csv.Spec.CustomResourceDefinitions.Owned, csv.Spec.APIServiceDefinitions.Owned),
	}
}

// isOf falls back on the convention that names a CSV PACKAGE.VERSION.
func (n Neighbour) isOf(pkg string) bool {
	return n.Package == pkg || (n.Package == "" && strings.HasPrefix(n.Name, pkg+"."))
}

// CatalogKey is a CatalogSource's namespace and name.
type CatalogKey = types.NamespacedName

// Catalog is a CatalogSource in scope.
type Catalog struct {
	Key      CatalogKey
	Priority int
	Global   bool
	// Address is empty while OLM has not started the catalog's server.
	Address string
}

// Bundle is the head of a package's default channel.
type Bundle struct {
	Name, Package, Channel, Version string
	Provides, Requires              []API
	RequiresPackages                []PackageRange
	// Constrained is set for a bundle with an olm.constraint.
	Constrained bool
	// Deprecated is set for a bundle that OLM refuses to install.
	Deprecated bool
}

// PackageRange is a package and the versions of it that will do.
type PackageRange struct{ Package, Range string }

// Question asks a catalog for the providers of an API, or else for a package.
type Question struct {
	Catalog CatalogKey
	API     API
	Package string
}

// Answer is a catalog's reply. Both lists are empty when it has nothing.
type Answer struct {
	Heads []Bundle
	// Elsewhere says where else the API is offered, when no default channel's head has it.
	Elsewhere []string
}

// Serving is whether the cluster serves an API.
type Serving struct {
	Served bool
	// Error is set when the API server could not say.
	Error string
}

// Facts is the input of one resolution. The order of its lists never matters.
type Facts struct {
	// Name is the CSV that requires the APIs.
	Name       string
	Requires   []API
	Neighbours []Neighbour
	Catalogs   []Catalog

	Serving map[API]Serving
	Answers map[Question]Answer
	// Unreadable has the fault of each catalog that could not answer. It is not asked again.
	Unreadable map[CatalogKey]string
}

// Missing lists the facts to add before a resolution is final.
type Missing struct {
	Serving   []API
	Questions []Question
}

// None reports whether the resolution is final.
func (m Missing) None() bool { return len(m.Serving)+len(m.Questions) == 0 }
