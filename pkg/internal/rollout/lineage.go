package rollout

import (
	"slices"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"

	"github.com/psm-project/psm/pkg/internal/desired"
	"github.com/psm-project/psm/pkg/internal/state"
)

// lineage is the live versions of a component, as they stand to the revision in force.
type lineage struct {
	target desired.Version
	// live is the target's own CSV, or nil.
	live *CSV
	// foreign is a newer version that someone else has created.
	foreign *CSV
	// failed is a successor that psm created and that has not taken over. It blocks the target until it is gone.
	failed *CSV
	// successor is a version of psm's that is replacing, or has replaced, the target's CSV.
	successor *CSV
	// installed has the versions that the target is to replace, with the serving version first.
	installed []*CSV
}

func (f Facts) lineage(record state.Record) lineage {
	l := lineage{target: f.versionOf(record.Target())}
	l.live = f.live(l.target.Name)
	versions := f.versionsOf(l.target, record)
	for _, other := range versions {
		replacesTarget := other.Replaces == l.target.Name
		previous := f.live(other.Replaces)
		switch {
		case !other.Ours && (replacesTarget || other.Newer(l.target)):
			l.foreign = other
		case replacesTarget && l.live != nil && l.live.Replaces == other.Name:
			l.installed = append(l.installed, other) // each names the other, and OLM would leave both in Replacing
		case other.Ours && neverSucceeded(other, previous):
			l.failed = other
		case replacesTarget && l.live != nil:
			l.successor = other
		default:
			l.installed = append(l.installed, other)
		}
	}
	slices.SortStableFunc(l.installed, func(a, b *CSV) int { return l.rank(b) - l.rank(a) })
	return l
}

// neverSucceeded looks at the predecessor, because OLM deletes the predecessor once a successor has succeeded.
func neverSucceeded(csv, predecessor *CSV) bool {
	return predecessor != nil && predecessor != csv && !predecessor.leaving() && csv.Phase != v1alpha1.CSVPhaseSucceeded && !csv.beingReplaced()
}

// rank prefers the version that the target already names, and then a version that works.
func (l lineage) rank(c *CSV) int {
	switch {
	case l.live != nil && l.live.Replaces == c.Name:
		return 3
	case c.Phase == v1alpha1.CSVPhaseSucceeded:
		return 2
	case !c.beingReplaced():
		return 1
	}
	return 0
}

func (l lineage) predecessor() *CSV {
	if len(l.installed) == 0 {
		return nil
	}
	return l.installed[0]
}

// versionOf returns only the name and the number for a revision that is neither offered nor live.
func (f Facts) versionOf(entry *state.Revision) desired.Version {
	if f.Offer != nil && f.Offer.Entry.Digest == entry.Digest {
		return f.Offer.Version
	}
	if live := f.live(entry.CSV); live != nil && !live.Copied {
		return live.Version
	}
	return desired.Version{Name: entry.CSV, Number: entry.Version}
}

// versionsOf lists the other live CSVs that are versions of target, directly or through one that replaces them.
func (f Facts) versionsOf(target desired.Version, record state.Record) []*CSV {
	related := func(c CSV) bool {
		entry := record.CSV(target.Name)
		linked := entry != nil && entry.Replaces != nil && *entry.Replaces == c.Name
		onlyNameKnown := len(target.Owns()) == 0 && record.CSV(c.Name) != nil
		return !c.Copied && (c.Related(target) || linked || onlyNameKnown)
	}
	var versions []*CSV
	for i, c := range f.CSVs {
		replacedByVersion := slices.ContainsFunc(f.CSVs, func(next CSV) bool { return next.Replaces == c.Name && next.Name != target.Name && related(next) })
		if c.Name != target.Name && (related(c) || (replacedByVersion && !c.Copied)) {
			versions = append(versions, &f.CSVs[i])
		}
	}
	return versions
}
