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
