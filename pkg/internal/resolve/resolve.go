package resolve

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/blang/semver/v4"
)

// maxBundles ends a resolution against a catalog that invents a new requirement for every answer.
const maxBundles = 100

// Resolve finds a provider for each requirement. The Result is final only when nothing is Missing.
func Resolve(f *Facts) (Result, Missing) {
	r := &resolution{facts: f, neighbours: mergeNeighbours(f.Neighbours, f.Subscriptions), declared: declaredBy(f.Dependencies)}
	r.provideFor(Bundle{Name: f.Name, Requires: slices.Concat(f.Requires, r.declared.Requires), RequiresPackages: r.declared.RequiresPackages}, nil)
	// The list grows as bundles are chosen. A package is chosen once, so cycles end.
	for i := 0; i < len(r.chosen); i++ {
		r.provideFor(r.chosen[i].Bundle, r.chosen[i])
	}
	r.result.Warnings, r.result.Unreadable, r.result.Installs = r.warnings(), r.unreadable(), r.installs()
	return r.result, r.missing
}

type resolution struct {
	facts        *Facts
	neighbours   []Neighbour
	declared     Bundle
	chosen       []*choice
	requirements []requirement
	result       Result
	missing      Missing
}

type requirement struct {
	Dependency
	outcome
	// solvedByOLM is false for a requirement that only the component's own metadata declares.
	solvedByOLM bool
}

// outcome is what became of one requirement. Its reason is empty while facts are missing.
type outcome struct {
	reason    Reason
	message   string
	neighbour *Neighbour
	choice    *choice
}

func (r *resolution) provideFor(b Bundle, by *choice) {
	for _, api := range sortedAPIs(b.Requires) {
		r.add(Dependency{RequiredBy: b.Name, API: api.String()}, r.provideAPI(api, by))
	}
	for _, want := range sortedRanges(b.RequiresPackages) {
		r.add(Dependency{RequiredBy: b.Name, Package: want.Package, VersionRange: want.Range}, r.providePackage(want, by))
	}
}

func (r *resolution) add(d Dependency, o outcome) {
	d.Reason, d.Message = o.reason, o.message
	d.Installed = o.reason == Installed || o.reason == AlreadyServed
	if n := o.neighbour; n != nil {
		d.Bundle, d.Package = n.Name, cmp.Or(d.Package, n.Package)
	}
	if c := o.choice; c != nil {
		d.Bundle, d.Package, d.Channel, d.Catalog = c.Name, c.Package, c.Channel, c.catalog.Key.String()
	}
	inCSV := slices.ContainsFunc(r.facts.Requires, func(api API) bool { return api.String() == d.API })
	r.requirements = append(r.requirements, requirement{Dependency: d, outcome: o, solvedByOLM: inCSV || d.RequiredBy != r.facts.Name})
	r.result.Dependencies = append(r.result.Dependencies, d)
}

func (r *resolution) provideAPI(api API, by *choice) outcome {
	owners := slices.DeleteFunc(slices.Clone(r.neighbours), func(n Neighbour) bool { return !slices.Contains(n.Owned, api) })
	if len(owners) > 0 {
		return fromNeighbours(owners)
	}
	switch serving, known := r.facts.Serving[api]; {
	case !known:
		r.missing.Serving = append(r.missing.Serving, api)
		return outcome{}
	case serving.Error != "":
		return outcome{reason: DiscoveryFailed, message: "cannot tell whether the cluster serves it: " + serving.Error}
	case serving.Served:
		return outcome{reason: AlreadyServed, message: "the cluster serves it, and no CSV here owns it"}
	}
	// A second provider would fail with OwnerConflict.
	if at := slices.IndexFunc(r.chosen, func(c *choice) bool { return slices.Contains(c.Provides, api) }); at >= 0 {
		return r.chosen[at].outcome("already chosen for another requirement")
	}
	return r.search(Question{API: api}, by, func(Bundle) bool { return true })
}

func (r *resolution) providePackage(want PackageRange, by *choice) outcome {
	inRange, err := semver.ParseRange(want.Range)
	if err != nil {
		return outcome{reason: UnevaluatedConstraint, message: "its version range cannot be read: " + err.Error()}
	}
	fits := func(version string) bool {
		parsed, err := semver.ParseTolerant(version)
		return err == nil && inRange(parsed)
	}
	if present := r.neighboursOf(want.Package); len(present) > 0 {
		if len(present) == 1 && !fits(present[0].Version) {
			return versionConflict(want.Package, want.Range, present[0].Name+" is in the namespace")
		}
		return fromNeighbours(present)
	}
	if c := r.choiceOf(want.Package); c != nil {
		if !fits(c.Version) {
			return versionConflict(want.Package, want.Range, c.Name+" is needed too")
		}
		return c.outcome("already chosen for another requirement")
	}
	return r.search(Question{Package: want.Package}, by, func(b Bundle) bool { return fits(b.Version) })
}

func fromNeighbours(providers []Neighbour) outcome {
	if len(providers) > 1 {
		names := make([]string, len(providers))
		for i, n := range providers {
			names[i] = n.Name
		}
		return outcome{reason: MultipleOwners, message: fmt.Sprintf(
			"provided by %s; that is normal during an upgrade, and otherwise all but one must go", strings.Join(names, " and "))}
	}
	if providers[0].Planned {
		return outcome{reason: InManifests, message: "provided by another manifest", neighbour: &providers[0]}
	}
	return outcome{reason: Installed, message: "provided by a CSV in the namespace", neighbour: &providers[0]}
}

func versionConflict(pkg, wanted, other string) outcome {
	return outcome{reason: VersionConflict, message: fmt.Sprintf("needs %s of package %s, but %s", wanted, pkg, other)}
}

func (r *resolution) neighboursOf(pkg string) []Neighbour {
	return slices.DeleteFunc(slices.Clone(r.neighbours), func(n Neighbour) bool { return !n.isOf(pkg) })
}

func (r *resolution) choiceOf(pkg string) *choice {
	if at := slices.IndexFunc(r.chosen, func(c *choice) bool { return c.Package == pkg }); at >= 0 {
		return r.chosen[at]
	}
	return nil
}

// mergeNeighbours merges each CSV with its manifest. Like OLM, it takes a missing package name from the CSV's Subscription.
func mergeNeighbours(neighbours []Neighbour, subscriptions []Subscription) []Neighbour {
	packages := map[string]string{}
	for _, s := range subscriptions {
		packages[s.InstalledCSV] = max(packages[s.InstalledCSV], s.Package) // whatever their order
	}
	var merged []Neighbour
	for _, n := range slices.SortedFunc(slices.Values(neighbours), func(a, b Neighbour) int {
		return cmp.Or(cmp.Compare(a.Name, b.Name), compareBools(a.Planned, b.Planned))
	}) {
		if last := len(merged) - 1; last >= 0 && merged[last].Name == n.Name {
			merged[last].Owned = slices.Concat(merged[last].Owned, n.Owned)
			continue
		}
		n.Package = cmp.Or(n.Package, packages[n.Name])
		merged = append(merged, n)
	}
	return merged
}
