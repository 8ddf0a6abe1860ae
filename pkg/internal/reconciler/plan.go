package reconciler

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"

	"github.com/psm-project/psm/pkg/internal/apply"
	"github.com/psm-project/psm/pkg/internal/event"
	"github.com/psm-project/psm/pkg/internal/health"
	"github.com/psm-project/psm/pkg/internal/kube"
	"github.com/psm-project/psm/pkg/internal/observe"
	"github.com/psm-project/psm/pkg/internal/rollout"
	"github.com/psm-project/psm/pkg/internal/watch"
)

// carryOut takes the next step towards the revision in force.
func (r *Reconciler) carryOut(ctx context.Context, s *scope) error {
	if err := r.loadRevision(ctx, s); err != nil {
		return err
	}
	s.plan = rollout.Decide(s.facts)
	stop := &outOfSyncError{Condition: s.plan.Condition}
	switch action := s.plan.Action; {
	case action == rollout.Enforce:
		return r.enforce(ctx, s)
	case action == rollout.RepairCSV:
		s.notes = append(s.notes, s.plan.Successor+", which psm did not create, is replacing it")
		return r.enforceCSV(ctx, s, s.onlyRepairs())
	case s.plan.Condition.Reason == health.Terminating:
		stop.Message += "; it waits for the finalizers " + strings.Join(s.live(s.subject()).Finalizers, ", ")
	case s.held && (action == rollout.Unlink || action == rollout.Withdraw):
		return outOfSync(health.Drifted, "the way to %s waits until psm may write", s.subject())
	case action == rollout.Unlink:
		return cmp.Or(r.Cluster.CSVWriter.Unlink(ctx, s.live(s.plan.CSV)), error(stop))
	case action == rollout.Withdraw:
		return cmp.Or(r.withdraw(ctx, s), error(stop))
	case action == rollout.Wait && s.live(s.subject()) == nil:
		return cmp.Or(r.pacePrompt(ctx, s, rollout.Workloads{}), error(stop))
	}
	return stop
}

// loadRevision finds the content of the revision in force.
func (r *Reconciler) loadRevision(ctx context.Context, s *scope) (err error) {
	target := s.target()
	switch {
	case s.recording && (target == nil || s.atHand(*target) == nil):
		return errWaiting
	case target == nil:
		return &outOfSyncError{Condition: s.refusal}
	}
	if s.revision, err = r.revisionInForce(ctx, s, s.facts.Record); err == nil {
		r.keepContent(s)
		return nil
	}
	condition := health.No(health.ManifestInvalid, fmt.Sprintf("nothing is enforced, since revision %d cannot be read: %v", target.Number, err))
	if cause := cmp.Or(s.unseen, s.refusal); cause != (health.Condition{}) {
		condition = health.No(cause.Reason, cause.Message+"; "+condition.Message)
	}
	return &outOfSyncError{condition, err}
}

func (r *Reconciler) withdraw(ctx context.Context, s *scope) error {
	if r.Cluster.CSVs.State(s.key.Namespace).Phase != watch.Current {
		return errWaiting
	}
	failed, predecessor := s.live(s.plan.CSV), s.live(s.plan.Predecessor)
	if err := apply.Withdraw(ctx, r.Cluster.Client, failed, predecessor); errors.Is(err, apply.ErrStale) {
		return err
	} else if err != nil {
		return &outOfSyncError{health.No(health.WriteFailed, fmt.Sprintf("cannot withdraw %s, which never succeeded: %v", failed.Name, err)), err}
	}
	r.Deletions.WithLabelValues(kube.CSVKind.Kind).Inc()
	s.log.Info("Withdrew a successor that never succeeded", "csv", failed.Key().String(), "predecessor", predecessor.Name)
	r.Events.Normal(failed.Key(), failed.UID, event.Withdrawn,
		fmt.Sprintf("Handed its Deployments back to %s and deleted it, since it never succeeded and %s is wanted", predecessor.Name, s.subject()))
	return nil
}

// repairPredecessor keeps the version that still serves as it was, for as long as its successor has not taken over.
func (r *Reconciler) repairPredecessor(ctx context.Context, s *scope) error {
	live, entry := s.live(s.plan.Predecessor), lastServed(s.facts.Record, s.plan.Predecessor)
	if entry == nil || !serves(live) || !live.HasBody() || s.held {
		return nil
	}
	if _, other := r.otherOwner(live); other {
		return nil // its labels would pass for drift
	}
	revision, err := r.content(ctx, s, *entry)
	if err != nil {
		s.log.V(1).Info("Cannot keep the predecessor as it was", "csv", live.Key().String(), "cause", err.Error())
		return nil
	}
	target, m, err := r.csvTarget(s, revision)
	if err != nil {
		return err
	}
	d, err := r.Cluster.CSVWriter.Compare(ctx, target, &m.CSVMemory, s.now)
	if err != nil || d == nil || r.decideWrite(s, &m.fightMemory, rollout.Difference{Unchanged: true}, csvChange(d.Report)) != rollout.Repair {
		return err
	}
	return r.writeCSV(ctx, s, csvWrite{rollout.Repair, target, d, m})
}

// serves reports whether a CSV exists, and is not on its way out.
func serves(csv *observe.CSV) bool {
	return csv != nil && !csv.Copied && !csv.Status.Terminating && csv.Status.Phase != v1alpha1.CSVPhaseDeleting
}
