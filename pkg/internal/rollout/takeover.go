package rollout

import (
	"cmp"
	"slices"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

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
	// A revision that the other instance last saw healthy is good if it is still healthy when the next revision arrives.
	// Otherwise Propose judges the revision by what the cluster shows of the time since.
	switch live := f.live(target.CSV); {
	case target.Outcome != state.RollingOut || !t.RolledOut:
	case target.Digest == f.Offer.Entry.Digest:
		target.LeftHealthy = cmp.Or(target.LeftHealthy, target.RolledOut, target.Time)
	case live != nil && live.Phase == v1alpha1.CSVPhaseSucceeded:
		target.Outcome, target.LeftHealthy = state.Good, metav1.Time{}
	}
	return record, true
}
