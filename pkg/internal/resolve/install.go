package resolve

import (
	"fmt"
	"slices"
)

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
