package gate

import (
	"context"

	"github.com/psm-project/psm/pkg/internal/desired"
	"github.com/psm-project/psm/pkg/internal/rollout"
	"github.com/psm-project/psm/pkg/internal/state"
	"github.com/psm-project/psm/pkg/internal/watch"
)

var _ = register(gate{stage: stageFacts, check: lineage})

// lineage holds a revision that would replace someone else's CSV, or an older version that may be offered by accident.
func lineage(_ context.Context, c *Checker, candidate *Candidate) (rollout.Check, error) {
	s, step := candidate.Snapshot, candidate.Step
	if advice := adviceOnMove(s); step.Action == rollout.Hold && advice != "" {
		return refuse("%s waits while a Subscription has the operator; %s", candidate.Record.Target().CSV, advice)
	}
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

var _ = register(gate{stage: stageFacts, check: moved})

// moved holds a first install whose file used to name another namespace, which is more often a typo than a decision.
func moved(_ context.Context, c *Checker, candidate *Candidate) (rollout.Check, error) {
	offer := candidate.Snapshot.Offer
	if offer.MovedFrom == "" || candidate.Snapshot.Facts.Record.Target() != nil {
		return pass()
	}
	if old := c.Store.Records.Get(desired.Key{Namespace: offer.MovedFrom, Name: offer.Key.Name}).Latest; len(old.CSVs) > 0 {
		return refuse("%s used to name the namespace %s, where %s is installed, and psm moves no operator; correct the namespace, or delete that CSV",
			offer.Origin, offer.MovedFrom, old.CSVs[0].Name)
	}
	return pass()
}
