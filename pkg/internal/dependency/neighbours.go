package dependency

import (
	"slices"

	"github.com/psm-project/psm/pkg/internal/desired"
	"github.com/psm-project/psm/pkg/internal/observe"
	"github.com/psm-project/psm/pkg/internal/resolve"
)

// Neighbours returns the CSVs that could provide what a revision requires. planned has the newest manifest of each
// component in the namespace. Other versions of the revision's operator are left out, because the revision replaces them.
func Neighbours(revision *desired.Revision, live []*observe.CSV, planned []*desired.Revision) []resolve.Neighbour {
	var neighbours []resolve.Neighbour
	own := revision.Version()
	for _, csv := range live {
		if !isOtherVersion(csv, own) {
			neighbours = append(neighbours, csv.Neighbour)
		}
	}
	for _, manifest := range planned {
		neighbour := resolve.NeighbourOf(manifest.CSV)
		neighbour.Package = manifest.Package
		if manifest.Key() == revision.Key() || addsTo(&neighbour, manifest.Version(), live) {
			neighbours = append(neighbours, neighbour)
		}
	}
	return neighbours
}

func isOtherVersion(csv *observe.CSV, version desired.Version) bool {
	return !csv.Copied && csv.Name != version.Name && csv.Version.Related(version)
}

// addsTo removes from a manifest the APIs that its live versions already own, and reports whether the manifest still counts.
// Otherwise a held or rolled-back version would look like a second owner of those APIs.
func addsTo(manifest *resolve.Neighbour, version desired.Version, live []*observe.CSV) bool {
	counts := true
	for _, csv := range live {
		if isOtherVersion(csv, version) {
			manifest.Owned = slices.DeleteFunc(manifest.Owned, func(api resolve.API) bool { return slices.Contains(csv.Neighbour.Owned, api) })
			counts = len(manifest.Owned) > 0
		}
	}
	return counts
}
