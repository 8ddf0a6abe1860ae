package reconciler

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/psm-project/psm/pkg/internal/desired"
	"github.com/psm-project/psm/pkg/internal/event"
	"github.com/psm-project/psm/pkg/internal/health"
	"github.com/psm-project/psm/pkg/internal/kube"
	"github.com/psm-project/psm/pkg/internal/plan"
	"github.com/psm-project/psm/pkg/internal/rollout"
	"github.com/psm-project/psm/pkg/internal/snapshot"
	"github.com/psm-project/psm/pkg/internal/state"
	"github.com/psm-project/psm/pkg/internal/status"
	"github.com/psm-project/psm/pkg/internal/text"
)

func (r *Reconciler) saveRecord(ctx context.Context, s *snapshot.Snapshot, d rollout.Decision, o plan.Outcome) {
	log, key, csv := logr.FromContextOrDiscard(ctx), s.Offer.Key, s.CurrentCSV(s.Facts.Record)
	switch {
	case o.IsGone(s):
		r.forget(ctx, s)
	case !s.Options.Prune.Observe && !o.Record.Equal(s.Facts.Record):
		r.Store.Records.Put(o.Record)
		r.announceRights(ctx, s, o.Record)
	}
	if s.Offer.MovedTo != "" && len(o.Record.CSVs) == 0 {
		r.Queue.Add(desired.Key{Namespace: s.Offer.MovedTo, Name: key.Name})
	}
	for _, warning := range d.Check.Warnings {
		log.Info("The new revision has a flaw that holds nothing", "component", key.String(), "detail", warning)
		r.Events.Warning(s.Key(csv), s.UID(csv), event.SchemaWarning, warning)
	}
	if d.RolledBack {
		log.Info("Rolling back", "component", key.String(), "from", s.Facts.Record.InForce, "to", d.Next.InForce, "cause", d.Next.Rollback.Cause)
		r.Events.Warning(s.Key(csv), s.UID(csv), event.RolledBack, status.RolledBack(d.Next))
	}
}

// forget removes what is stored and remembered of a component.
func (r *Reconciler) forget(ctx context.Context, s *snapshot.Snapshot) {
	key := s.Offer.Key
	if !s.Options.Prune.Observe {
		if err := r.Store.Discard(ctx, s.Facts.Record, s.Prune.Prune); kube.IsTransient(err) {
			r.Queue.AddAfter(time.Second, key) // the record stays, because only the record leads to the revisions
			return
		} else if err != nil {
			logr.FromContextOrDiscard(ctx).Error(err, "Left stored revisions behind", "component", key.String())
		}
		r.Store.Records.Delete(key)
	}
	r.Store.Contents.Release(key, "")
	r.Snapshots.Cluster.Forget(key)
	r.memories.Delete(key)
}

func (r *Reconciler) saveStatus(ctx context.Context, s *snapshot.Snapshot, d rollout.Decision, next state.Status) {
	rows := next.Rows()
	for _, row := range rows {
		r.saveWaiting(ctx, s, d, row)
	}
	r.Store.Statuses.Set(next)
	for _, row := range rows {
		r.announceReleases(ctx, s, row)
		r.announceTransitions(ctx, s, d, row)
	}
	for _, last := range s.LastStatus.Rows() {
		if health.Enforces(last) && !slices.ContainsFunc(rows, func(row state.Row) bool { return row.Name == last.Name && health.Enforces(row) }) {
			r.Listener.Released(last.Key())
		}
	}
	switch {
	case len(rows) == 0 && len(s.LastStatus.CSVs) > 0:
		r.Listener.Forgotten()
	case r.Listener.Judged != nil && next.Assessed:
		r.Listener.Judged(next)
	}
}

func (r *Reconciler) announceTransitions(ctx context.Context, s *snapshot.Snapshot, d rollout.Decision, row state.Row) {
	log, last := logr.FromContextOrDiscard(ctx), s.LastStatusOf(row.Name).Conditions
	inSync := health.ConditionOf(row.Conditions, health.InSync)
	isNews := inSync != health.ConditionOf(last, health.InSync) || (row.Assessed && !s.LastStatus.Assessed)
	if isNews && inSync.Status != metav1.ConditionTrue && row.Name == s.CurrentCSV(d.Record) && s.Offer.Wanted() {
		log.Info("The CSV is not in sync", "csv", row.Key().String(), "reason", inSync.Reason, "detail", inSync.Message)
	}
	for _, c := range row.Conditions {
		if old := meta.FindStatusCondition(last, c.Type); old == nil || old.Status == c.Status || isRoutine(*old, c) {
			continue
		}
		log.Info("A condition changed", "csv", row.Key().String(), "condition", c.Type, "status", c.Status, "reason", c.Reason, "detail", c.Message)
		record, reason := r.Events.Normal, health.Reason(c.Reason)
		// A successor is not available until it has taken over, which is no cause for alarm.
		takingOver := d.Step.Predecessor != "" && (reason == health.NotSeenByOLM || reason == health.Installing)
		if health.Troubled(c) && !takingOver && reason != health.Applying {
			record = r.Events.Warning
		}
		record(row.Key(), s.UID(row.Name), c.Type+"Changed", text.Join(": ", fmt.Sprintf("%s is now %s (%s)", c.Type, c.Status, c.Reason), c.Message))
	}
}
