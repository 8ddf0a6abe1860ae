package gate

import (
	"context"

	"github.com/psm-project/psm/pkg/internal/rollout"
	"github.com/psm-project/psm/pkg/internal/state"
	"github.com/psm-project/psm/pkg/internal/watch"
)

var _ = register(gate{stage: stageFacts, check: lineage})

// lineage holds a revision that would replace someone else's CSV, or an older version that may be offered by accident.
func lineage(_ context.Context, c *Checker, candidate *Candidate) (rollout.Check, error) {
	s, step := candidate.Snapshot, candidate.Step
	if step.Action == rollout.Hold || step.Action == rollout.GiveWay {
		return rollout.Check{Result: rollout.Refuse, Reason: step.Condition.Reason, Message: step.Condition.Message}, nil
	}
	if candidate.Downgrade && s.Offer.RevertBlocked != "" {
		return refuse("psm does not go back to an older version while %s", s.Offer.RevertBlocked)
	}
	// The outcome of the revision in force depends on its health now, so that must be known before another takes its place.
	target := s.Facts.Record.Target()
	outdated := target != nil && target.Outcome == state.RollingOut && s.Facts.Health.Outdated
	unread := len(s.CSVs) > 0 && c.Cluster.Workloads.Deployments(s.Offer.Key.Namespace).Phase == watch.Pending
	if !s.Facts.WritesSuspended && (outdated || unread) {
		return rollout.Check{Result: rollout.Pending}, nil
	}
	return pass()
}
