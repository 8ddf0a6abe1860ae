package gate

import (
	"context"
	"errors"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/psm-project/psm/pkg/internal/apply"
	"github.com/psm-project/psm/pkg/internal/rollout"
)

var _ = register(gate{stage: stageNamespace, writes: true, check: namespace})

// namespace creates a bundle's namespace, without which the server answers no dry run.
func namespace(ctx context.Context, c *Checker, candidate *Candidate) (rollout.Check, error) {
	return rollout.Check{}, apply.EnsureNamespaces(ctx, c.Client, candidate.Target.Revision)
}

// unlessNamespaceMissing is for `psm diff`, which creates no namespace.
func unlessNamespaceMissing(err error) error {
	if status, ok := errors.AsType[*apierrors.StatusError](err); ok && apierrors.IsNotFound(err) {
		if details := status.ErrStatus.Details; details != nil && details.Kind == "namespaces" {
			return nil
		}
	}
	return err
}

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
