package enforce

import (
	"context"

	"github.com/psm-project/psm/pkg/internal/apply"
	"github.com/psm-project/psm/pkg/internal/desired"
	"github.com/psm-project/psm/pkg/internal/health"
	"github.com/psm-project/psm/pkg/internal/observe"
	"github.com/psm-project/psm/pkg/internal/plan"
	"github.com/psm-project/psm/pkg/internal/rollout"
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
		d.Missing, d.Unchanged = len(e.Cluster.Workloads.Groups.In(own.Namespace)) == 0, t.Snapshot.WasWhole(t.Revision)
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
	if err != nil || groups[0].Has(targets) || len(target.Ignore) > 0 {
		return change, nil, apply.ObstacleOf(err)
	}
	change.Paths, change.Writers = []string{"spec.targetNamespaces"}, []string{groups[0].Writer}
	return change, func(ctx context.Context) error { return e.Objects.SetTargets(ctx, own.Ref, targets) }, nil
}
