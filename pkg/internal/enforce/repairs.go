package enforce

import (
	"cmp"
	"context"
	"time"

	"github.com/psm-project/psm/pkg/internal/desired"
	"github.com/psm-project/psm/pkg/internal/drift"
	"github.com/psm-project/psm/pkg/internal/plan"
	"github.com/psm-project/psm/pkg/internal/rollout"
	"github.com/psm-project/psm/pkg/internal/snapshot"
)

// repairMemory is what the repairs of one object leave for the next.
type repairMemory struct {
	fights drift.Fights
	// announced is the rival that an Event has named.
	announced            string
	editedWhileSuspended bool
}

// changeOf describes a difference. report is nil for an object that is missing.
func changeOf(ref desired.Ref, report *drift.Report, whenMissing string) plan.Change {
	c := plan.Change{Ref: ref, Paths: []string{whenMissing}, Writers: []string{drift.UnknownWriter}, Report: report}
	if report != nil && len(report.Changes) > 0 {
		c.Paths, c.Writers = report.Paths(), report.Writers()
	} else if report != nil {
		c.Paths = []string{"metadata.managedFields"}
	}
	return c
}

// paced completes a difference with what the earlier repairs of its object mean for this one.
func (e *Enforcer) paced(s *snapshot.Snapshot, m *repairMemory, d plan.Difference) plan.Difference {
	d.WritesSuspended, d.EditedWhileSuspended = s.Facts.WritesSuspended, m.editedWhileSuspended
	if d.WritesSuspended && !d.Missing {
		m.editedWhileSuspended = d.IsDrift()
	}
	if d.IsDrift() && !d.WritesSuspended && d.KeptBy == "" {
		d.Backoff = m.fights.Wait(d.Writers, s.Facts.Now)
		if rival, _ := m.fights.Rival(s.Facts.Now); rival != m.announced {
			d.NewRival, m.announced = rival, rival
		}
	}
	send := d.Send
	d.Send = func(ctx context.Context, write rollout.Write) (plan.Change, *rollout.Obstacle) {
		change, obstacle := send(ctx, write)
		if obstacle == nil {
			m.editedWhileSuspended = false
		}
		if obstacle == nil && write == rollout.Repair && len(change.Paths) > 0 {
			m.fights.Repaired(change.Writers, e.Clock.Now())
		}
		return change, obstacle
	}
	return d
}

// noteFight reports a fight from the first backoff to the end of a quiet minute, so that InSync does not flap with each repair.
func (m *repairMemory) noteFight(c *plan.Comparison, object plan.Change, now time.Time) {
	if rival, end := m.fights.Rival(now); rival != "" {
		c.Rival, c.Contested, c.RecheckAt = rival, cmp.Or(object.Object(), "the CSV"), rollout.Earliest(c.RecheckAt, end)
	}
}
