package enforce

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/go-logr/logr"

	"github.com/psm-project/psm/pkg/internal/apply"
	"github.com/psm-project/psm/pkg/internal/desired"
	"github.com/psm-project/psm/pkg/internal/event"
	"github.com/psm-project/psm/pkg/internal/health"
	"github.com/psm-project/psm/pkg/internal/kube"
	"github.com/psm-project/psm/pkg/internal/plan"
	"github.com/psm-project/psm/pkg/internal/rollout"
	"github.com/psm-project/psm/pkg/internal/snapshot"
	"github.com/psm-project/psm/pkg/internal/state"
)

// Execute carries a plan out, and logs each write. After a write has failed, it goes on with the repairs.
func (e *Enforcer) Execute(ctx context.Context, s *snapshot.Snapshot, p plan.Plan, m *Memory) plan.Outcome {
	o := plan.Outcome{Obstacle: p.Obstacle, Record: p.Record, Timers: p.Timers, RecheckAt: p.RecheckAt}
	switch p.Step.Action {
	case rollout.Unlink:
		o.Obstacle = cmp.Or(apply.ObstacleOf(e.CSVs.Unlink(ctx, s.Live(p.Step.CSV))), o.Obstacle)
	case rollout.Withdraw:
		o.Obstacle = cmp.Or(e.withdraw(ctx, s, p), o.Obstacle)
	case rollout.Enforce, rollout.RepairCSV:
		e.write(ctx, s, p, &o)
	}
	if p.Prompt.Kind != "" {
		e.prompt(ctx, s, p, &o)
	}
	e.retire(ctx, s, p, m, &o)
	return o
}

// write goes through the phases in order. What follows an obstacle may depend on what is missing, so only repairs go on.
func (e *Enforcer) write(ctx context.Context, s *snapshot.Snapshot, p plan.Plan, o *plan.Outcome) {
	name := p.Revision.CSV.Name
	if o.Obstacle == nil && s.Live(name) == nil && !s.Facts.WritesSuspended {
		o.Obstacle = apply.ObstacleOf(apply.EnsureNamespaces(ctx, e.Client, p.Revision))
	}
	csvInSync := true
	for writes := p.Writes; len(writes) > 0; {
		count := 1
		for count < len(writes) && writes[count].Phase == writes[0].Phase && !writes[0].IsCSV() {
			count++
		}
		sent := e.writePhase(ctx, s, p, writes[:count], o)
		if writes[0].IsCSV() && writes[0].Name == name {
			csvInSync, o.WroteCSV = sent, sent
		}
		writes = writes[count:]
	}
	o.Whole = csvInSync && o.Obstacle == nil && p.Enforced.Revision != ""
	if entry := o.Record.CSV(name); entry != nil && csvInSync {
		enforced := state.Enforced{UID: e.uidOf(s, name), Applied: p.Enforced.Applied, Revision: entry.Enforced.Revision}
		if o.Whole {
			enforced.Revision = p.Enforced.Revision
		}
		if enforced != entry.Enforced {
			o.Record = o.Record.Clone()
			o.Record.CSV(name).Enforced = enforced
		}
	}
}

// writePhase reports whether it has sent every write.
func (e *Enforcer) writePhase(ctx context.Context, s *snapshot.Snapshot, p plan.Plan, writes []plan.Write, o *plan.Outcome) bool {
	var due []plan.Write
	var failed *rollout.Obstacle
	for _, w := range writes {
		if w.NewRival != "" {
			e.announceFight(ctx, s, p, w)
		}
		failed = cmp.Or(failed, w.Obstacle)
		if w.Obstacle == nil && (w.Action == rollout.Repair || (o.Obstacle == nil && w.Action != rollout.Report && w.Action != rollout.BackOff)) {
			due = append(due, w)
		}
	}
	changes, obstacles := make([]plan.Change, len(due)), make([]*rollout.Obstacle, len(due))
	apply.Concurrently(len(due), func(i int) { changes[i], obstacles[i] = due[i].Send(ctx, due[i].Action) })
	for i, change := range changes {
		switch failed = cmp.Or(failed, obstacles[i]); {
		case obstacles[i] != nil || len(change.Paths) == 0:
		case due[i].Action == rollout.Repair:
			o.Repairs = append(o.Repairs, change)
			e.announceRepair(ctx, s, p, change)
		case change.IsCSV():
			o.Updated = &change
			fallthrough
		default:
			e.announceWrite(ctx, s, p, due[i].Action, change)
		}
	}
	// A CSV that cannot be written says more than an object that cannot.
	if o.Obstacle == nil || (failed != nil && writes[0].IsCSV()) {
		o.Obstacle = failed
	}
	return failed == nil && len(due) == len(writes)
}

func (e *Enforcer) withdraw(ctx context.Context, s *snapshot.Snapshot, p plan.Plan) *rollout.Obstacle {
	failed, predecessor := s.Live(p.Step.CSV), s.Live(p.Step.Predecessor)
	if err := apply.Withdraw(ctx, e.Client, failed, predecessor, e.Cluster.Workloads.Groups.In(failed.Namespace)); errors.Is(err, apply.ErrStale) {
		return apply.ObstacleOf(err)
	} else if err != nil {
		return rollout.Blocked(health.WriteFailed, "cannot withdraw %s, which never succeeded: %v", failed.Name, err).RetriedFor(err)
	}
	e.Deletions.WithLabelValues(kube.CSVKind.Kind).Inc()
	logr.FromContextOrDiscard(ctx).Info("Withdrew a successor that never succeeded", "csv", failed.Key().String(), "predecessor", predecessor.Name)
	e.Events.Normal(failed.Key(), failed.UID, event.Withdrawn,
		fmt.Sprintf("Handed its Deployments back to %s and deleted it, since it never succeeded and %s is wanted", predecessor.Name, p.Revision.CSV.Name))
	return nil
}

// prompt keeps a failure in the timers instead of returning it, so that the prompts' pace bounds the retries too.
func (e *Enforcer) prompt(ctx context.Context, s *snapshot.Snapshot, p plan.Plan, o *plan.Outcome) {
	log, csv, prompt := logr.FromContextOrDiscard(ctx), s.Live(p.Prompt.CSV), p.Prompt
	deployment := e.Cluster.Workloads.Deployment(s.Key(prompt.Deployment))
	if prompt.Deployment != "" && deployment == nil {
		return // it has just been deleted, which wakes the component
	}
	did, err := apply.Prompt(ctx, e.Client, prompt, csv, deployment)
	if errors.Is(err, apply.ErrStale) {
		o.Obstacle = cmp.Or(o.Obstacle, apply.ObstacleOf(err))
		return
	}
	o.Timers.Prompts.Sent(s.Facts.Now)
	o.RecheckAt = rollout.Earliest(o.RecheckAt, o.Timers.Prompts.Want(prompt, p.Revision.Digest(), s.Facts.Now))
	if o.Timers.PromptFault = ""; err != nil {
		o.Timers.PromptFault, o.RecheckAt = prompt.Why+"; "+err.Error(), s.Facts.Now // the next assessment gives the fault as advice
		log.Error(err, "Cannot prompt OLM", "csv", csv.Key().String(), "why", prompt.Why)
		return
	}
	log.Info("Prompted OLM", "csv", csv.Key().String(), "did", did, "why", prompt.Why)
	e.Events.Normal(csv.Key(), csv.UID, event.Prompted, did+", because "+prompt.Why)
	if prompt.Kind == rollout.Rescale {
		change := plan.Change{Ref: desired.Ref{Kind: "Deployment", Name: deployment.Name}, Paths: []string{"spec.replicas"}, Writers: []string{deployment.Scaler}}
		o.Repairs = append(o.Repairs, change)
		e.announceRepair(ctx, s, p, change)
	}
}
