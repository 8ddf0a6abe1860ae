package reconciler

import (
	"cmp"
	"context"

	"github.com/go-logr/logr"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/psm-project/psm/pkg/internal/event"
	"github.com/psm-project/psm/pkg/internal/health"
	"github.com/psm-project/psm/pkg/internal/rollout"
	"github.com/psm-project/psm/pkg/internal/snapshot"
	"github.com/psm-project/psm/pkg/internal/state"
	"github.com/psm-project/psm/pkg/internal/status"
)

// saveWaiting stores the content of a waiting release, so that psm diff needs neither the catalog nor the registry.
func (r *Reconciler) saveWaiting(ctx context.Context, s *snapshot.Snapshot, d rollout.Decision, row state.Row) {
	revision := status.WaitingRevision(s, d)
	if row.Waiting == nil || revision == nil || row.Waiting.Revision != revision.Digest() || d.Record.Target() == nil || s.Options.Prune.Observe {
		return
	}
	if err := r.Store.Revisions.Save(ctx, s.Offer.Key, row.Waiting.Entry(), revision); err != nil && ctx.Err() == nil {
		logr.FromContextOrDiscard(ctx).V(1).Info("Cannot store a waiting release", "component", s.Offer.Key.String(), "cause", err.Error())
	}
}

// announceReleases leaves an Event when a release begins to wait, waits for another reason, or is deprecated.
func (r *Reconciler) announceReleases(ctx context.Context, s *snapshot.Snapshot, row state.Row) {
	last := s.LastStatusOf(row.Name)
	before := cmp.Or(last.Waiting, &state.Waiting{})
	if w := row.Waiting; w != nil && w.Reason != string(health.NotGoodYet) && (w.Name != before.Name || w.Digest != before.Digest || w.Reason != before.Reason) {
		logr.FromContextOrDiscard(ctx).Info("A release waits", "csv", row.Key().String(), "reason", w.Reason, "detail", w.Message)
		r.Events.Normal(row.Key(), s.UID(row.Name), event.ReleaseWaiting, w.Message)
	}
	c := health.ConditionOf(row.Conditions, health.Deprecated)
	if c.Reason == health.DeprecatedByPublisher && c != health.ConditionOf(last.Conditions, health.Deprecated) {
		r.Events.Warning(row.Key(), s.UID(row.Name), event.Deprecated, c.Message)
	}
}

// isRoutine reports whether a change of a condition needs no Event of its own. Of UpToDate, only the loss and the return of a catalog do.
func isRoutine(before, after metav1.Condition) bool {
	return after.Type == health.Deprecated || (after.Type == health.UpToDate && !health.Troubled(before) && !health.Troubled(after))
}
