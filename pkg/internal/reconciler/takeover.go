package reconciler

import (
	"context"
	"slices"

	"github.com/go-logr/logr"

	"github.com/psm-project/psm/pkg/internal/health"
	"github.com/psm-project/psm/pkg/internal/kube"
	"github.com/psm-project/psm/pkg/internal/rollout"
	"github.com/psm-project/psm/pkg/internal/snapshot"
	"github.com/psm-project/psm/pkg/internal/state"
	"github.com/psm-project/psm/pkg/internal/store"
)

// takeOver goes on from the record of the instance that had the component before, so that its history and its failed successor become this instance's.
// It returns nil if a new snapshot is needed, and otherwise one with the obstacle.
func (r *Reconciler) takeOver(ctx context.Context, s *snapshot.Snapshot, m *memory) *snapshot.Snapshot {
	continued, err := r.copyRecord(ctx, s)
	if s.Offer.IsBundle && kube.IsTransient(err) { // a lone CSV is enforced without stored state
		blocked := *s
		blocked.Facts.Obstacle = rollout.Unreadable("the state of psm instance "+s.Takeover.String(), err).RetriedFor(err)
		return &blocked
	}
	if err != nil {
		logr.FromContextOrDiscard(ctx).Error(err, "Going on without the history of the last instance",
			"component", s.Offer.Key.String(), "instance", s.Takeover.String())
	}
	m.snapshot.Consulted(*s.Takeover, continued)
	return nil
}

// copyRecord reports whether this instance's record continues the other instance's.
func (r *Reconciler) copyRecord(ctx context.Context, s *snapshot.Snapshot) (continued bool, _ error) {
	instances, _, err := store.ReadInstances(ctx, r.Snapshots.Client, *s.Takeover)
	if err != nil || len(instances) == 0 {
		return false, err
	}
	key, other, t := s.Offer.Key, instances[0], rollout.Takeover{Contested: slices.ContainsFunc(s.CSVs, s.IsLabelled)}
	if at := slices.IndexFunc(other.Records, func(record state.Record) bool { return record.Key() == key }); at >= 0 {
		t.Record = other.Records[at]
	}
	target := t.Record.Target()
	t.RolledOut = target != nil && slices.ContainsFunc(other.Statuses, func(status state.Status) bool {
		csv := status.CSV(target.CSV)
		return status.Key() == key && csv != nil && csv.Revision == target.Digest && health.Unhealthy(csv.Conditions) == ""
	})
	record, taken := rollout.TakeOver(s.Facts, t)
	if taken {
		if err := r.Store.Revisions.Copy(ctx, *s.Takeover, key, record.History); err != nil {
			return false, err
		}
		r.Store.Records.Put(record)
		r.Store.Contents.Release(key, "")
		logr.FromContextOrDiscard(ctx).Info("Took over the history of another instance", "component", key.String(), "instance", s.Takeover.String())
	}
	return record.Continues(t.Record), nil
}
