package resolve

import "slices"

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
