package dependency

import (
	"slices"

	"github.com/psm-project/psm/pkg/internal/desired"
	"github.com/psm-project/psm/pkg/internal/observe"
	"github.com/psm-project/psm/pkg/internal/resolve"
)

// Neighbours returns the possible providers for a revision. planned has the newest manifest of each component that is
// still to be kept in the namespace. The revision's own other versions are left out, since it is to take their place.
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

// addsTo cuts a manifest down to the APIs that its live versions lack, and reports whether it still counts.
// A version that is held or was rolled back would otherwise be a second owner for as long as that lasts.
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
