package reconciler

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/psm-project/psm/pkg/internal/apply"
	"github.com/psm-project/psm/pkg/internal/desired"
	"github.com/psm-project/psm/pkg/internal/drift"
	"github.com/psm-project/psm/pkg/internal/event"
	"github.com/psm-project/psm/pkg/internal/health"
	"github.com/psm-project/psm/pkg/internal/kube"
	"github.com/psm-project/psm/pkg/internal/preflight"
	"github.com/psm-project/psm/pkg/internal/rollout"
	"github.com/psm-project/psm/pkg/internal/state"
	"github.com/psm-project/psm/pkg/internal/watch"
)

// A check reads what psm does not watch, so a refused revision is checked again after these delays.
const firstRecheck, longestRecheck = time.Second, 20 * time.Second

// refusal is the last check of an offer, if that failed.
type refusal struct {
	offer     *desired.Revision
	condition health.Condition
	until     time.Time
	delay     backoff
}

// obstacle is the last check of a rollback, if that failed.
type obstacle struct {
	// digest is that of the revision to go back to, offered that of the manifests, and request the ID of the last request.
	digest, offered, request string
	err                      error
	until                    time.Time
	delay                    backoff
}

// checkAdvance returns why the offer may not be put in force, or the zero Condition once all is ready for that.
func (r *Reconciler) checkAdvance(ctx context.Context, s *scope, to *rollout.Switch) (health.Condition, error) {
	last := &s.memory.refusal
	if last.offer != s.offer {
		*last = refusal{offer: s.offer}
	}
	if !s.now.Before(last.until) {
		err := r.prepare(ctx, s, to)
		refused, isRefusal := errors.AsType[*preflight.RefusalError](err)
		stop, isVerdict := errors.AsType[*outOfSyncError](err)
		switch {
		case err == nil || undecided(err) || ctx.Err() != nil:
			*last = refusal{}
			return health.Condition{}, err
		case isVerdict:
			return stop.Condition, nil
		case isRefusal:
			last.condition = health.No(health.RolloutHeld, refused.Message)
		default:
			last.condition = health.No(health.Applying, fmt.Sprintf("cannot start with %s yet: %v", s.offer.CSV.Name, err))
		}
		last.until = time.Now().Add(last.delay.next(firstRecheck, longestRecheck))
	}
	s.recheckAt(last.until)
	return last.condition, nil
}

// prepare checks the offer against the cluster, and stores the content that a rollback would need.
func (r *Reconciler) prepare(ctx context.Context, s *scope, to *rollout.Switch) error {
	if s.bundle {
		r.trackObjects(s, to.Record) // so that the lists run beside the check
		if err := r.ensureNamespaces(ctx, s, s.offer); err != nil {
			return err
		}
	}
	if err := r.preflight(ctx, s, s.offer, to); err != nil {
		return err
	}
	return r.saveContent(ctx, s, *to.Record.Target())
}

// preflight changes nothing.
func (r *Reconciler) preflight(ctx context.Context, s *scope, revision *desired.Revision, to *rollout.Switch) error {
	candidate := &preflight.Candidate{
		Revision: revision, CSV: revision.CSV, Record: to.Record, AllowDowntime: s.facts.Policy.AllowDowntime,
		Live: s.live(revision.CSV.Name), Predecessor: s.live(to.Predecessor),
	}
	if target := s.target(); target != nil && target.Bundle {
		candidate.Installed, _ = r.content(ctx, s, *target) // without it, the check is only stricter
	}
	candidate.CRD = func(object *desired.Object) apply.CRDTarget {
		t := s.crdTarget(revision, to.Record, object)
		t.Offered, t.Installed = true, candidate.Installed
		return t
	}
	candidate.Rival = func(object *desired.Object) string {
		for _, rival := range s.manifests.Rivals(s.key, object) {
			if r.Store.Records.Get(rival).Latest.Item(object.Ref) != nil || (s.facts.Record.Item(object.Ref) == nil && desired.CompareKeys(rival, s.key) < 0) {
				return drift.ManagerOf(rival.String())
			}
		}
		return ""
	}
	_, candidate.Adopt = r.policyFor(cmp.Or(s.offer, revision))
	if revision.Bundle != nil || candidate.Predecessor != nil {
		if r.Cluster.Workloads.Groups.State(s.key.Namespace).Phase == watch.Pending {
			return errWaiting
		}
		inputs, err := r.inputsFor(revision, to.Record)
		if err != nil {
			return err
		}
		if candidate.CSV, err = r.build(inputs); err != nil {
			return err
		}
	}
	return r.Cluster.Preflight.Check(ctx, candidate)
}

func (r *Reconciler) ensureNamespaces(ctx context.Context, s *scope, revision *desired.Revision) error {
	for _, object := range revision.Objects() {
		if object.Phase != desired.PhaseNamespace {
			break
		}
		created, err := apply.EnsureNamespace(ctx, r.Cluster.Client, object.Name)
		if err != nil {
			return err
		}
		if created {
			s.log.Info("Created a namespace", "component", s.key.String(), "name", object.Name)
		}
	}
	return nil
}

// checkRollback returns what stands in the way of one, if anything.
func (r *Reconciler) checkRollback(ctx context.Context, s *scope, to *rollout.Switch) error {
	if to.Plan.Action == rollout.Hold || to.Plan.Action == rollout.GiveWay {
		return errors.New(to.Plan.Condition.Message)
	}
	// A crash loop wakes the component often, and a check has a dry run for each object.
	last := &s.memory.obstacle
	if digest := to.Record.Target().Digest; last.digest != digest || last.request != to.Record.Request {
		*last = obstacle{digest: digest, offered: to.Record.Rollback.Offered, request: to.Record.Request}
	}
	if !s.now.Before(last.until) {
		err := r.preflightRollback(ctx, s, to)
		if err == nil || undecided(err) {
			*last = obstacle{}
			return err
		}
		last.err, last.until = err, time.Now().Add(last.delay.next(firstRecheck, longestRecheck))
	}
	s.recheckAt(last.until)
	return last.err
}

func (r *Reconciler) preflightRollback(ctx context.Context, s *scope, to *rollout.Switch) error {
	revision, err := r.revisionInForce(ctx, s, to.Record)
	if err != nil {
		return err
	}
	// What was pruned since may be someone else's by now.
	rollout.OfferOf(revision).AddObjectsTo(&to.Record)
	return r.preflight(ctx, s, revision, to)
}

// isTransient reports whether a check was left unfinished, and so has ruled nothing out.
func isTransient(err error) bool {
	_, refused := errors.AsType[*preflight.RefusalError](err)
	return !refused && kube.IsTransient(err)
}

func (r *Reconciler) announceRollback(s *scope, record state.Record) {
	from, to := s.target(), record.Target()
	s.log.Info("Rolling back", "component", s.key.String(), "from", from.Number, "to", to.Number, "cause", record.Rollback.Cause)
	r.Events.Warning(s.csvKey(from.CSV), r.uidOf(s, from.CSV), event.RolledBack, rolledBack(record))
}

func rolledBack(record state.Record) string {
	target := record.Target()
	return fmt.Sprintf("rolled back to revision %d (%s) until the manifests change or someone runs psm retry -n %s %s, because %s",
		target.Number, target.CSV, record.Namespace, record.Name, record.Rollback.Cause)
}
