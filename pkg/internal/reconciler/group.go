package reconciler

import (
	"context"

	"github.com/psm-project/psm/pkg/internal/apply"
	"github.com/psm-project/psm/pkg/internal/drift"
	"github.com/psm-project/psm/pkg/internal/health"
	"github.com/psm-project/psm/pkg/internal/rollout"
)

// enforceGroup gives a bundle's namespace an OperatorGroup if it has none, and keeps the targets of one that the bundle created.
func (r *Reconciler) enforceGroup(ctx context.Context, s *scope, onlyRepair bool) error {
	informer, own := r.Cluster.Workloads.Groups, s.revision.OperatorGroup()
	if own == nil {
		return nil
	}
	if err := usable("OperatorGroups", informer.State(s.key.Namespace)); err != nil {
		return err
	}
	groups, m := informer.In(s.key.Namespace), entryOf(&s.memory.objects, own.Ref)
	defer s.noteFight(&m.fightMemory, own.String())
	c := change{object: own.String(), paths: []string{"the whole object (deleted)"}, writers: []string{drift.UnknownWriter}}
	write := func() error { return r.Cluster.ObjectWriter.CreateGroup(ctx, r.objectTarget(s, own)) }
	switch {
	case len(groups) > 1:
		return outOfSync(health.RolloutHeld, "namespace %s has %d OperatorGroups, and OLM fails every CSV there; delete all but one", s.key.Namespace, len(groups))
	case len(groups) == 1 && !groups[0].IsOnlyOf(s.key):
		if err := s.revision.FitsGroup(groups[0].Targets); err != nil && groups[0].Targets != nil {
			return outOfSync(health.RolloutHeld, "OperatorGroup %s does not fit: %v", groups[0].Name, err)
		}
		return nil
	case len(groups) == 1:
		targets, err := apply.TargetsOf(own)
		if err != nil || groups[0].Has(targets) || len(r.objectTarget(s, own).Ignore) > 0 {
			return err
		}
		c.paths, c.writers = []string{"spec.targetNamespaces"}, []string{groups[0].Writer}
		write = func() error { return r.Cluster.ObjectWriter.SetTargets(ctx, own.Ref, targets) }
	}
	decided := r.decideWrite(s, &m.fightMemory, rollout.Difference{Missing: len(groups) == 0, WritesSuspended: s.held, Unchanged: s.wasWhole()}, c)
	if decided == rollout.Report || decided == rollout.BackOff || (onlyRepair && decided != rollout.Repair) {
		return nil
	}
	if err := write(); err != nil {
		return err
	}
	r.announceObject(s, decided, &m.fightMemory, c)
	return informer.Refresh(ctx, own.Key())
}
