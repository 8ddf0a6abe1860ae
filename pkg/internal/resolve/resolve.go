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

// Resolve applies the rules. The Result is final only when nothing is Missing.
func Resolve(f *Facts) (Result, Missing) {
	r := &resolution{facts: f, neighbours: eachOnce(f.Neighbours), contested: map[string]bool{}}
	for _, api := range sortedAPIs(f.Requires) {
		r.add(nil, Dependency{API: api.String()}, r.provideAPI(api, nil))
	}
	// The list grows as bundles are chosen. A package is chosen once, so cycles end.
	for i := 0; i < len(r.chosen); i++ {
		c := r.chosen[i]
		for _, api := range sortedAPIs(c.Requires) {
			r.add(c, Dependency{API: api.String()}, r.provideAPI(api, c))
		}
		for _, want := range sortedRanges(c.RequiresPackages) {
			r.add(c, Dependency{Package: want.Package, VersionRange: want.Range}, r.providePackage(want, c))
		}
	}
	for _, catalog := range ranked(f.Catalogs, CatalogKey{}) {
		if fault := f.Unreadable[catalog.Key]; fault != "" {
			r.result.Warnings = append(r.result.Warnings, fmt.Sprintf("catalog %s cannot be read: %s", catalog.Key, fault))
		}
	}
	r.result.Installs = r.installs()
	return r.result, r.missing
}

type resolution struct {
	facts      *Facts
	neighbours []Neighbour
	chosen     []*choice
	// contested has the packages of which two versions are wanted.
	contested map[string]bool
	result    Result
	missing   Missing
}

// outcome is what became of one requirement. Its reason is empty while facts are missing.
type outcome struct {
	reason    Reason
	message   string
	neighbour *Neighbour
	choice    *choice
}

func (r *resolution) add(by *choice, d Dependency, o outcome) {
	d.RequiredBy, d.Reason, d.Message = r.facts.Name, o.reason, o.message
	d.Installed = o.reason == Installed || o.reason == AlreadyServed
	if n := o.neighbour; n != nil {
		d.Bundle, d.Package = n.Name, cmp.Or(d.Package, n.Package)
	}
	if c := o.choice; c != nil {
		d.Bundle, d.Package, d.Channel, d.Catalog = c.Name, c.Package, c.Channel, c.catalog.String()
	}
	if by != nil {
		d.RequiredBy = by.Name
		by.needs = append(by.needs, o)
	}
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
			return r.conflict(want.Package, want.Range, present[0].Name+" is in the namespace")
		}
		return fromNeighbours(present)
	}
	if c := r.choiceOf(want.Package); c != nil {
		if !fits(c.Version) {
			return r.conflict(want.Package, want.Range, c.Name+" is needed too")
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

func (r *resolution) conflict(pkg, wanted, other string) outcome {
	r.contested[pkg] = true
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

// eachOnce merges a CSV with its manifest, which may own more than the CSV does yet.
func eachOnce(neighbours []Neighbour) []Neighbour {
	var merged []Neighbour
	for _, n := range slices.SortedFunc(slices.Values(neighbours), func(a, b Neighbour) int {
		return cmp.Or(cmp.Compare(a.Name, b.Name), compareBools(a.Planned, b.Planned))
	}) {
		if last := len(merged) - 1; last >= 0 && merged[last].Name == n.Name {
			merged[last].Owned = slices.Concat(merged[last].Owned, n.Owned)
		} else {
			merged = append(merged, n)
		}
	}
	return merged
}

func sortedRanges(ranges []PackageRange) []PackageRange {
	return slices.Compact(slices.SortedFunc(slices.Values(ranges), func(a, b PackageRange) int {
		return cmp.Or(cmp.Compare(a.Package, b.Package), cmp.Compare(a.Range, b.Range))
	}))
}
