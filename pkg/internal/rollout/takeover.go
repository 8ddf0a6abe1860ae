package rollout

import (
	"slices"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"

	"github.com/psm-project/psm/pkg/internal/state"
)

// Takeover is what a stopped instance, such as psm apply, has stored of a component.
type Takeover struct {
	Record state.Record
	// RolledOut is set if that instance last saw its revision in force rolled out and healthy.
	RolledOut bool
	// Contested is set while each of the two instances has its labels on a live CSV.
	Contested bool
}

// TakeOver returns the other instance's record to go on with, or false if this instance keeps its own. The facts must have an offer.
func TakeOver(f Facts, t Takeover) (state.Record, bool) {
	own := f.Record
	isLater := t.Record.Continues(own) || (!own.Continues(t.Record) && !t.Contested)
	// Outdated manifests must not undo an upgrade that someone else has made.
	isOutdated := slices.ContainsFunc(f.CSVs, func(c CSV) bool {
		return !c.Copied && c.Name != f.Offer.Name && c.Newer(f.Offer.Version) && !neverSucceeded(&c, f.live(c.Replaces))
	})
	if t.Record.Target() == nil || !isLater || isOutdated {
		return own, false
	}
	record := t.Record.Clone()
	record.Takeovers = max(record.Takeovers, own.Takeovers) + 1
	// The rollback was from the other instance's manifests, and this instance's last request was about its own old record.
	record.Rollback, record.Request, record.Refusal = nil, "", ""
	if f.Request != nil {
		record.Request = f.Request.ID
	}
	for i := range record.CSVs {
		record.CSVs[i].Enforced = state.Enforced{}
	}
	for _, item := range own.Inventory {
		if record.Item(item.Ref) == nil {
			record.Inventory = append(record.Inventory, item)
		}
	}
	target := record.Target()
	if target.Digest == f.Offer.Entry.Digest {
		target.Source = f.Offer.Entry.Source // the other instance may know the source by another path
	}
	if target.Outcome == state.RollingOut && t.RolledOut && f.hasProvedItself(*target) {
		target.Outcome = state.Good
	}
	return record, true
}

// hasProvedItself judges a revision that the other instance last saw healthy, but not yet good.
func (f Facts) hasProvedItself(entry state.Revision) bool {
	if entry.Digest == f.Offer.Entry.Digest {
		return f.Now.Sub(entry.Time.Time) > f.Policy.HealthyFor // whatever ails it now has come later
	}
	live := f.live(entry.CSV)
	return live != nil && live.Phase == v1alpha1.CSVPhaseSucceeded
}
