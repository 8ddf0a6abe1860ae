package enforce

import (
	"context"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"

	"github.com/psm-project/psm/pkg/internal/apply"
	"github.com/psm-project/psm/pkg/internal/desired"
	"github.com/psm-project/psm/pkg/internal/health"
	"github.com/psm-project/psm/pkg/internal/observe"
	"github.com/psm-project/psm/pkg/internal/plan"
	"github.com/psm-project/psm/pkg/internal/rollout"
	"github.com/psm-project/psm/pkg/internal/snapshot"
)

// compareGroup wants an OperatorGroup in a bundle's namespace, and the bundle's targets in a group that the bundle created.
func (e *Enforcer) compareGroup(t apply.Target, memory *Memory, c *plan.Comparison) {
	own := t.Revision.OperatorGroup()
	if own == nil {
		return
	}
	m := &entryOf(&memory.objects, own.Ref).repairMemory
	change, write, obstacle := e.groupChange(t, own)
	d := plan.Difference{Change: change, Phase: own.Phase, Obstacle: obstacle}
	if write != nil {
		d.Missing = len(e.Cluster.Workloads.Groups.In(own.Namespace)) == 0
		// During a replacement the targets may have waited for the predecessor, so setting them is no repair.
		d.Unchanged = t.Snapshot.WasWhole(t.Revision) && (d.Missing || predecessorOf(t) == nil)
		d.Send = func(ctx context.Context, _ rollout.Write) (plan.Change, *rollout.Obstacle) {
			if err := write(ctx); err != nil {
				return change, apply.ObstacleOf(err)
			}
			return change, apply.ObstacleOf(e.Cluster.Workloads.Groups.Refresh(ctx, own.Key()))
		}
		d = e.paced(t.Snapshot, m, d)
	}
	if write != nil || obstacle != nil {
		c.Differences = append(c.Differences, d)
	}
	m.noteFight(c, change, t.Snapshot.Facts.Now)
}

// groupChange returns no write if the namespace has a group that fits.
func (e *Enforcer) groupChange(t apply.Target, own *desired.Object) (_ plan.Change, write func(context.Context) error, _ *rollout.Obstacle) {
	change, target := changeOf(own.Ref, nil, "the whole object (deleted)"), t.Object(own)
	if obstacle := observe.Unusable("OperatorGroups", e.Cluster.Workloads.Groups.State(own.Namespace)); obstacle != nil {
		return change, nil, obstacle
	}
	groups := e.Cluster.Workloads.Groups.In(own.Namespace)
	switch {
	case len(groups) == 0:
		return change, func(ctx context.Context) error { return e.Objects.CreateGroup(ctx, target) }, nil
	case len(groups) > 1:
		return change, nil, rollout.Blocked(health.RolloutHeld,
			"namespace %s has %d OperatorGroups, and OLM fails every CSV there; delete all but one", own.Namespace, len(groups))
	case !groups[0].IsOnlyOf(t.Record.Key()):
		if err := t.Revision.FitsGroup(groups[0].Targets); err != nil && groups[0].Targets != nil {
			return change, nil, rollout.Blocked(health.RolloutHeld, "OperatorGroup %s does not fit: %v", groups[0].Name, err)
		}
		return change, nil, nil
	}
	targets, err := apply.TargetsOf(own)
	if err != nil || groups[0].Has(targets) || len(target.Ignore) > 0 || awaitsPredecessor(t, targets) {
		return change, nil, apply.ObstacleOf(err)
	}
	change.Paths, change.Writers = []string{"spec.targetNamespaces"}, []string{groups[0].Writer}
	return change, func(ctx context.Context) error { return e.Objects.SetTargets(ctx, own.Ref, targets) }, nil
}

// predecessorOf returns the live CSV that a revision's CSV replaces, or nil.
func predecessorOf(t apply.Target) *observe.CSV {
	if live := t.Snapshot.Live(t.Replaces()); snapshot.Serves(live) && live.HasBody() && live.Live().Decoded() {
		return live
	}
	return nil
}

func supports(csv *observe.CSV, targets []string) bool {
	return (&desired.Revision{CSV: csv.Live().CSV}).Supports(targets) == nil
}

// awaitsPredecessor keeps the old targets until the predecessor's CSV allows the new targets, and OLM has stopped installing it.
// Otherwise OLM would fail the predecessor, or restart its pods with targets that they cannot watch.
func awaitsPredecessor(t apply.Target, targets []string) bool {
	predecessor := predecessorOf(t)
	if predecessor == nil || t.Snapshot.Options.DryRun {
		return false
	}
	return !supports(predecessor, targets) || (t.Snapshot.Live(t.Revision.CSV.Name) != nil && snapshot.Succeeded(predecessor))
}

// predecessorDifference compares the CSV that next replaces. If that CSV does not support next's targets, it gets next's install modes too.
// OLM checks the modes in every phase, so the CSV would otherwise stay Failed, and never be replaced or deleted.
func (e *Enforcer) predecessorDifference(ctx context.Context, t, next apply.Target, m *csvMemory) *plan.Difference {
	s, stored := t.Snapshot, t.Revision
	targets, _ := apply.TargetsUnder(next, e.Cluster.Workloads.Groups.In(stored.CSV.Namespace)) // compareGroup reports the error
	if s.Live(next.Revision.CSV.Name) == nil || stored.Supports(targets) == nil || next.Revision.Supports(targets) != nil {
		return e.csvDifference(ctx, t, m)
	}
	t.Revision = stored.WithInstallModesOf(next.Revision)
	d := e.csvDifference(ctx, t, m)
	if live := predecessorOf(next); d != nil && live != nil && !supports(live, targets) {
		d.Unchanged, d.Foreign = false, false // a step of the upgrade, and no repair
		send := d.Send
		d.Send = func(ctx context.Context, write rollout.Write) (plan.Change, *rollout.Obstacle) {
			change, obstacle := send(ctx, write)
			change.Installed = nil // the status would take the predecessor's Deployments for earlier ones of the successor
			return change, obstacle
		}
	}
	return d
}

// installModesDifference is predecessorDifference for a predecessor whose revision psm does not have. It changes only the live CSV's install modes.
func (e *Enforcer) installModesDifference(ctx context.Context, next apply.Target) *plan.Difference {
	s, live := next.Snapshot, predecessorOf(next)
	if live == nil || s.Live(next.Revision.CSV.Name) == nil {
		return nil
	}
	targets, _ := apply.TargetsUnder(next, e.Cluster.Workloads.Groups.In(live.Namespace)) // compareGroup reports the error
	if supports(live, targets) || next.Revision.Supports(targets) != nil {
		return nil
	}
	ref, memory := plan.CSVRef(live.Key()), &apply.CSVMemory{}
	target := apply.CSVTarget{Live: live, Build: func() (*v1alpha1.ClusterServiceVersion, error) {
		return (&desired.Revision{CSV: live.Live().CSV}).WithInstallModesOf(next.Revision).CSV, nil
	}}
	d, err := e.CSVs.Compare(ctx, target, memory, s.Facts.Now)
	if err != nil {
		return &plan.Difference{Change: plan.Change{Ref: ref}, Phase: plan.PhaseCSV, Obstacle: apply.ObstacleOf(err)}
	}
	if d == nil {
		return nil
	}
	change := changeOf(ref, d.Report, missingCSV)
	return &plan.Difference{
		Change: change, Phase: plan.PhaseCSV, WantedCSV: d.Wanted(),
		Send: func(ctx context.Context, _ rollout.Write) (plan.Change, *rollout.Obstacle) {
			_, err := e.CSVs.Write(ctx, target, d, memory, s.Facts.Now)
			return change, apply.ObstacleOf(err)
		},
	}
}
