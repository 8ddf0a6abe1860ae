// Package resolve finds a provider for each API and package that a component requires. It does no I/O.
// Resolve returns the facts that it lacks, so the caller fetches only what the answer depends on.
package resolve

import (
	"cmp"
	"encoding/json"
	"slices"
	"strings"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/psm-project/psm/pkg/internal/desired"
)

// Neighbour is a CSV in the component's namespace, or a manifest that psm enforces there.
type Neighbour struct {
	Name  string
	Owned []API
	// Package is empty unless OLM installed the CSV from a catalog.
	Package, Version string
	// Planned is set for a manifest, which may not have been created yet.
	Planned bool
	Copied  bool
}

// NeighbourOf describes a manifest.
func NeighbourOf(csv *v1alpha1.ClusterServiceVersion) Neighbour {
	return Neighbour{
		Name: csv.Name, Version: csv.Spec.Version.String(), Planned: true,
		Owned: APIsOf(csv.Spec.CustomResourceDefinitions.Owned, csv.Spec.APIServiceDefinitions.Owned),
	}
}

// isOf reports whether the CSV is from a package. Without a Package, it goes by the name PACKAGE.VERSION.
func (n Neighbour) isOf(pkg string) bool {
	return n.Package == pkg || (n.Package == "" && strings.HasPrefix(n.Name, pkg+"."))
}

// Subscription is a Subscription in the component's namespace.
type Subscription struct {
	Name, Package, InstalledCSV string
	// ResolutionFailed is the message of the condition of that name, if it is True.
	ResolutionFailed string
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
	Constrained                     bool
	// Deprecated is set for a bundle that OLM refuses to install.
	Deprecated bool
}

// Question asks a catalog for the providers of an API, or else for a package.
type Question struct {
	Catalog CatalogKey
	API     API
	Package string
	// Older asks which bundles other than channel heads provide the API. It is slow, and only improves a message.
	Older bool
}

// Answer is a catalog's reply. Both lists are empty when it has nothing.
type Answer struct {
	Heads []Bundle
	// Elsewhere says where else the API is offered, when no default channel's head has it.
	Elsewhere []string
	// Unanswered is set when an Older question failed, which is no fault of the catalog.
	Unanswered bool
}

// Serving is whether the cluster serves an API.
type Serving struct {
	Served bool
	Error  string
}

// Facts is the input of one resolution. The order of its lists never matters.
type Facts struct {
	// Name is the CSV that requires the APIs.
	Name     string
	Requires []API
	// Dependencies come from the bundle's metadata, which OLM never sees.
	Dependencies       []desired.Dependency
	Neighbours         []Neighbour
	Catalogs           []Catalog
	Subscriptions      []Subscription
	SubscriptionsError string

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

// API is a kind at one version.
type API = desired.API

// PackageRange is a package and its acceptable versions.
type PackageRange struct{ Package, Range string }

// APIsOf lists the APIs that a CSV describes, as owned or as required.
func APIsOf(crds []v1alpha1.CRDDescription, services []v1alpha1.APIServiceDescription) []API {
	var apis []API
	for _, crd := range crds {
		_, group, _ := strings.Cut(crd.Name, ".")
		apis = append(apis, API{Group: group, Version: crd.Version, Kind: crd.Kind})
	}
	for _, service := range services {
		apis = append(apis, API{Group: service.Group, Version: service.Version, Kind: service.Kind})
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
