package rollout

import (
	"slices"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"

	"github.com/psm-project/psm/pkg/internal/state"
)

// Takeover is what another instance has stored of a component that it no longer enforces, as psm apply leaves one to a controller.
type Takeover struct {
	Record state.Record
	// RolledOut is set if that instance last saw its revision in force rolled out and healthy.
	RolledOut bool
	// Contested is set while a live CSV has this instance's labels, beside the one that has the other's.
	Contested bool
}

// IsBehind reports whether own has already gone on from the other's record.
func (t Takeover) IsBehind(own state.Record) bool {
	return own.Takeovers > t.Record.Takeovers && slices.ContainsFunc(t.Record.History, func(entry state.Revision) bool {
		return digestOf(own.Revision(entry.Number)) == entry.Digest
	})
}

// TakeOver returns the other's record as this instance's, or false if that is to go on with its own. The facts must have an offer.
func TakeOver(f Facts, t Takeover) (state.Record, bool) {
	own := f.Record
	isLater := t.Record.Takeovers > own.Takeovers || (t.Record.Takeovers == own.Takeovers && !t.Contested)
	// Outdated manifests must not undo an upgrade that someone else has made.
	isOutdated := slices.ContainsFunc(f.CSVs, func(c CSV) bool {
		return !c.Copied && c.Name != f.Offer.Name && c.Newer(f.Offer.Version) && !neverSucceeded(&c, f.live(c.Replaces))
	})
	if t.Record.Target() == nil || !isLater || isOutdated {
		return own, false
	}
	record := t.Record.Clone()
	record.Takeovers, record.Request, record.Refusal = record.Takeovers+1, own.Request, own.Refusal
	for _, item := range own.Inventory {
		if record.Item(item.Ref) == nil {
			record.Inventory = append(record.Inventory, item)
		}
	}
	// psm apply ends before a revision is good, and this instance has no status by which to judge one that it has not applied.
	target := record.Target()
	live := f.live(target.CSV)
	if target.Outcome == state.RollingOut && target.Digest != f.Offer.Entry.Digest && t.RolledOut && live != nil && live.Phase == v1alpha1.CSVPhaseSucceeded {
		target.Outcome = state.Good
	}
	return record, true
}
