package rollout

import (
	"slices"
	"time"

	"github.com/psm-project/psm/pkg/internal/state"
	"github.com/psm-project/psm/pkg/internal/text"
)

// KeptRevisions is the length of a component's history.
const KeptRevisions = 5

// addRevision puts entry first and in force, and drops the oldest that no rollback needs.
func addRevision(record *state.Record, entry state.Revision, now time.Time) {
	entry.Number, entry.Time, entry.Outcome = 1, stamp(now), state.RollingOut
	entry.Source, entry.Slot = text.Line(entry.Source, state.MaxMessage), slotFor(record.History, entry.Digest)
	if len(record.History) > 0 {
		entry.Number = record.History[0].Number + 1
	}
	record.History = slices.Insert(record.History, 0, entry)
	record.InForce, record.CRDsFrom = entry.Number, 0
	if len(record.History) <= KeptRevisions {
		return
	}
	oldest := len(record.History) - 1
	if good := record.LastGood(); good != nil && good.Number == record.History[oldest].Number {
		oldest--
	}
	record.History = slices.Delete(record.History, oldest, oldest+1)
}

// slotFor avoids the slot of the entry that is about to be dropped too, since the content is stored before the record.
func slotFor(history []state.Revision, digest string) int {
	if at := slices.IndexFunc(history, func(r state.Revision) bool { return r.Digest == digest }); at >= 0 {
		return history[at].Slot
	}
	slot := 0
	for slices.ContainsFunc(history, func(r state.Revision) bool { return r.Slot == slot }) {
		slot++
	}
	return slot
}
