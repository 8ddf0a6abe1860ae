package gate

import (
	"context"

	"github.com/psm-project/psm/pkg/internal/rollout"
)

var _ = register(gate{stage: stageStorage, writes: true, check: storage})

// storage holds an offer until the content that a rollback would need is stored.
// A lone CSV's own content can wait for a lull, because the next change stores it at the latest.
func storage(ctx context.Context, c *Checker, candidate *Candidate) (rollout.Check, error) {
	s := candidate.Snapshot
	if candidate.Rollback {
		return pass()
	}
	if previous := c.Store.Contents.Cached(s.Offer, s.Facts.Record.Target()); previous != nil {
		if err := c.Store.Revisions.Save(ctx, s.Offer.Key, *s.Facts.Record.Target(), previous); err != nil && s.Facts.Policy.Rollback {
			return rollout.Check{}, err
		}
	}
	if !candidate.isBundle() && !s.Options.Only {
		return pass()
	}
	return rollout.Check{}, c.Store.Revisions.Save(ctx, s.Offer.Key, *candidate.Record.Target(), candidate.Target.Revision)
}
