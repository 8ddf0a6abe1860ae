package gate

import (
	"context"

	"github.com/psm-project/psm/pkg/internal/rollout"
)

var _ = register(gate{stage: stageTurn, check: turn})

// turn defers a release that psm has picked until the revision in force is good.
func turn(_ context.Context, _ *Checker, candidate *Candidate) (rollout.Check, error) {
	s := candidate.Snapshot
	if s.Options.DryRun {
		return pass()
	}
	return s.Facts.CheckTurn(candidate.Candidate, s.Offer.Fault == "" && !s.Offer.Fetching), nil
}

var _ = register(gate{stage: stageWait, check: wait})

// wait defers an upgrade until it is approved, old enough, and in a window. psm diff shows the upgrade as it will be then.
func wait(_ context.Context, _ *Checker, candidate *Candidate) (rollout.Check, error) {
	if candidate.Snapshot.Options.DryRun {
		return pass()
	}
	return candidate.Snapshot.Facts.CheckWait(candidate.Candidate, candidate.NewRights), nil
}
