package resolve

import (
	"fmt"
	"slices"
)

// Reason says how a dependency was resolved, or why it was not. Programs match on these, so none may change.
type Reason string

// Reasons of a resolved dependency.
const (
	Installed     Reason = "Installed"
	InManifests   Reason = "InManifests"
	AlreadyServed Reason = "AlreadyServed"
	InCatalog     Reason = "InCatalog"
)

// Reasons of an unresolved dependency.
const (
	MultipleOwners        Reason = "MultipleOwners"
	NoProvider            Reason = "NoProvider"
	NotInDefaultChannel   Reason = "NotInDefaultChannel"
	VersionConflict       Reason = "VersionConflict"
	UnevaluatedConstraint Reason = "UnevaluatedConstraint"
	DiscoveryFailed       Reason = "DiscoveryFailed"
)

// Resolved reports whether the dependency has a provider.
func (r Reason) Resolved() bool {
	return r == Installed || r == InManifests || r == AlreadyServed || r == InCatalog
}

// Dependency is one requirement and its provider. Its JSON is the output of `psm resolve`.
type Dependency struct {
	// API is empty when a bundle requires a package, in VersionRange.
	API          string `json:"api"`
	VersionRange string `json:"versionRange,omitempty"`
	Bundle       string `json:"bundle,omitempty"`
	Package      string `json:"package,omitempty"`
	Channel      string `json:"channel,omitempty"`
	// Catalog is NAMESPACE/NAME.
	Catalog    string `json:"catalog,omitempty"`
	Installed  bool   `json:"installed"`
	RequiredBy string `json:"requiredBy"`
	Reason     Reason `json:"reason"`
	Message    string `json:"message"`
}

// Subject is what is required.
func (d Dependency) Subject() string {
	if d.API != "" {
		return d.API
	}
	return "package " + d.Package + " " + d.VersionRange
}

// Install is a package to subscribe to.
type Install struct {
	Package, Channel string
	Catalog          CatalogKey
}

// Result is the outcome for one CSV.
type Result struct {
	// Dependencies has the component's own dependencies first, then those of the chosen bundles.
	Dependencies []Dependency
	// Warnings are for people. Use Passing to decide on a retry.
	Warnings   []string
	Unreadable []CatalogKey
	// Installs has the packages to subscribe to, dependencies first. It is empty unless OLM can solve the whole CSV.
	Installs []Install
}

// Passing reports whether the result depends on something temporary: an upgrade, or a read error.
func (r Result) Passing() bool {
	return len(r.Unreadable) > 0 ||
		slices.ContainsFunc(r.Dependencies, func(d Dependency) bool { return d.Reason == MultipleOwners || d.Reason == DiscoveryFailed })
}

// Resolved reports whether every dependency has a provider.
func (r Result) Resolved() bool {
	return !slices.ContainsFunc(r.Dependencies, func(d Dependency) bool { return !d.Reason.Resolved() })
}

// installs lists all chosen bundles, or none. A Subscription makes OLM solve all of the CSV's requirements,
// so an open requirement would fail the namespace's resolution or get a provider that psm did not choose.
func (r *resolution) installs() []Install {
	if !r.result.Resolved() || len(r.ownerConflicts()) > 0 ||
		slices.ContainsFunc(r.requirements, func(q requirement) bool { return q.solvedByOLM && !q.providerKnownToOLM() }) ||
		slices.ContainsFunc(r.chosen, func(c *choice) bool { return c.outranked }) {
		return nil
	}
	var installs []Install
	for _, c := range slices.Backward(r.chosen) {
		installs = append(installs, Install{Package: c.Package, Channel: c.Channel, Catalog: c.catalog.Key})
	}
	return installs
}

// providerKnownToOLM reports whether OLM's resolver sees the provider.
// OLM sees catalogs and original CSVs, and knows a CSV's package only if the CSV came from a catalog.
func (q requirement) providerKnownToOLM() bool {
	if n := q.neighbour; n != nil {
		return !n.Planned && !n.Copied && (q.API != "" || n.Package != "")
	}
	return q.choice != nil
}

func (r *resolution) ownerConflicts() []string {
	owners := map[API]string{}
	for _, n := range r.neighbours {
		for _, api := range n.Owned {
			owners[api] = n.Name
		}
	}
	var conflicts []string
	for _, c := range r.chosen {
		provided := sortedAPIs(c.Provides)
		if at := slices.IndexFunc(provided, func(api API) bool { return owners[api] != "" }); at >= 0 {
			conflicts = append(conflicts, fmt.Sprintf("OLM cannot install %s beside %s, as both own %s; choose another provider, or remove one",
				c.Name, owners[provided[at]], provided[at]))
		}
		for _, api := range provided {
			owners[api] = c.Name
		}
	}
	return conflicts
}
