package reconciler

import (
	"context"
	"slices"

	"github.com/psm-project/psm/pkg/internal/health"
	"github.com/psm-project/psm/pkg/internal/kube"
	"github.com/psm-project/psm/pkg/internal/observe"
	"github.com/psm-project/psm/pkg/internal/rollout"
	"github.com/psm-project/psm/pkg/internal/state"
	"github.com/psm-project/psm/pkg/internal/store"
)

// takeOver goes on from the record of the instance that had the component before, so that its history and its failed successor are this one's.
func (r *Reconciler) takeOver(ctx context.Context, s *scope) error {
	for _, c := range s.memory.claims {
		if c.standing || c.consulted || s.held || s.offer == nil || s.offer.Permanent {
			continue
		}
		if err := r.takeOverFrom(ctx, s, c); s.bundle && kube.IsTransient(err) { // a lone CSV is enforced without stored state
			return &outOfSyncError{health.Unknown(health.ClusterUnreadable, "cannot take over from psm instance "+c.by.String()+": "+err.Error()), err}
		} else if err != nil {
			s.log.Error(err, "Going on without the history of the last instance", "component", s.key.String(), "instance", c.by.String())
		}
		c.consulted = true
		s.recheckAt(s.now) // the facts rest on the record
		return errWaiting
	}
	if entry := r.Store.Records.Get(s.key); entry.Latest.Takeovers != entry.Stored.Takeovers && entry.Err == nil {
		return errWaiting // the stored record is older than the cluster
	}
	return nil
}

func (r *Reconciler) takeOverFrom(ctx context.Context, s *scope, c *claim) error {
	instances, _, err := store.ReadInstances(ctx, r.Cluster.Client, c.by)
	if err != nil || len(instances) == 0 {
		return err
	}
	t := takeoverOf(instances[0].Instance, s)
	t.Contested = slices.ContainsFunc(s.csvs, func(csv *observe.CSV) bool { return !csv.Copied && isLabelledBy(csv, r.Owner) })
	s.facts.Request = r.Store.Request(s.key)
	record, taken := rollout.TakeOver(s.facts, t, s.now)
	if taken {
		if err := r.Store.Revisions.Copy(ctx, c.by, s.key, record.History); err != nil {
			return err
		}
		r.Store.Records.Put(record)
		s.memory.saved = ""
		s.log.Info("Took over the history of another instance", "component", s.key.String(), "instance", c.by.String())
	}
	c.continued = record.Continues(t.Record)
	return nil
}

func takeoverOf(other *state.Instance, s *scope) (t rollout.Takeover) {
	if at := slices.IndexFunc(other.Records, func(record state.Record) bool { return record.Key() == s.key }); at >= 0 {
		t.Record = other.Records[at]
	}
	target := t.Record.Target()
	t.RolledOut = target != nil && slices.ContainsFunc(other.Statuses, func(status state.Status) bool {
		csv := status.CSV(target.CSV)
		return status.Key() == s.key && csv != nil && csv.Revision == target.Digest && health.Unhealthy(csv.Conditions) == ""
	})
	return t
}
