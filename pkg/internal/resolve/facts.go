// Package resolve finds a provider for each API and package that a component requires. It does no I/O.
// Resolve returns the facts that it lacks, so the caller fetches only what the answer depends on.
package resolve

import (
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
