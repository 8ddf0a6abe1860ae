package reconciler

import (
	"context"
	"fmt"

	"k8s.io/apimachinery/pkg/types"

	"github.com/psm-project/psm/pkg/internal/health"
	"github.com/psm-project/psm/pkg/internal/rollout"
	"github.com/psm-project/psm/pkg/internal/state"
	"github.com/psm-project/psm/pkg/internal/store"
	"github.com/psm-project/psm/pkg/internal/text"
	"github.com/psm-project/psm/pkg/internal/watch"
)

// chooseRevision has the record brought up to date, and leaves in the scope the one that may be acted on.
func (r *Reconciler) chooseRevision(ctx context.Context, s *scope) error {
	if err := r.checkOffer(s); err != nil {
		return err
	}
	r.addPolicy(s)
	choice := rollout.Choose(s.facts, s.now)
	if choice.Switch != nil && !s.held {
		var err error
		if choice, err = r.admit(ctx, s); err != nil {
			return err
		}
	}
	s.recheckAt(choice.RecheckAt)
	if choice.Refusal != (health.Condition{}) {
		s.refusal = choice.Refusal
	}
	if !r.Prune.Observe {
		r.Store.Records.Put(choice.Record)
	}
	if s.held {
		s.facts.Record = recordWhileHeld(s, choice)
	} else {
		r.useStored(s, r.Store.Records.Get(s.key))
	}
	return nil
}

// checkOffer stops at manifests from which nothing follows.
func (r *Reconciler) checkOffer(s *scope) error {
	switch {
	case s.offer == nil && s.target() == nil:
		return nothingEnforced(s)
	case s.offer == nil:
		return nil
	case s.manifests.Clash(s.offer.Key()) != "":
		return outOfSync(health.ManifestClash, "%s", s.manifests.Clash(s.offer.Key()))
	case s.live(s.offer.CSV.Name) == nil && s.claimant(s.offer.CSV.Name) != "":
		return &outOfSyncError{Condition: rollout.OtherInstance(s.claimant(s.offer.CSV.Name))}
	}
	if from := s.component.MovedFrom; from != "" && s.target() == nil {
		if old := r.Store.Records.Get(types.NamespacedName{Namespace: from, Name: s.key.Name}).Latest; len(old.CSVs) > 0 {
			return outOfSync(health.RolloutHeld, "%s used to name the namespace %s, where %s is installed, and psm moves no operator; "+
				"correct the namespace, or delete that CSV", s.offer.Source, from, old.CSVs[0].Name)
		}
	}
	return nil
}

// nothingEnforced is for a source that cannot be read, of which psm has stored no revision.
func nothingEnforced(s *scope) error {
	if entry := s.facts.Record.CSV(s.subject()); entry != nil && entry.ReplacedBy != "" {
		return outOfSync(health.Replaced, "replaced by %s, and its manifest cannot be read: %s", entry.ReplacedBy, s.unseen.Message)
	}
	if s.unseen.Reason == health.Applying {
		return &outOfSyncError{Condition: s.unseen}
	}
	return outOfSync(health.ManifestInvalid, "nothing is enforced until the manifest can be read: %s", s.unseen.Message)
}

// addPolicy completes the facts with what psm may do, and with what it remembers.
func (r *Reconciler) addPolicy(s *scope) {
	s.facts.Policy, _ = r.policyFor(s.offer)
	if s.held {
		s.facts.Policy.Rollback = false
	} else {
		s.facts.Request = r.Store.Request(s.key)
	}
	if target := s.target(); target != nil && target.Digest == s.memory.healthOf {
		s.facts.Health = s.memory.health
	}
	if s.held || s.memory.wasHeld || !s.facts.Health.Seen || s.memory.activeSince.IsZero() {
		s.memory.activeSince = s.now
	}
	s.facts.ActiveSince, s.memory.wasHeld = s.memory.activeSince, s.held
}

// admit returns the choice with its switch made, if that passes its checks, and without it otherwise.
func (r *Reconciler) admit(ctx context.Context, s *scope) (rollout.Choice, error) {
	if len(s.csvs) > 0 && r.Cluster.Workloads.Deployments(s.key.Namespace).Phase == watch.Pending {
		return rollout.Choice{}, errWaiting
	}
	// What becomes of the revision in force depends on how it is now, and not on how it was last time.
	if target := s.target(); target != nil && target.Outcome == state.RollingOut && !r.measure(s) {
		return rollout.Choice{}, errWaiting
	}
	choice := rollout.Choose(s.facts, s.now)
	if choice.Switch != nil && !choice.Switch.Back {
		refusal, err := r.checkAdvance(ctx, s, choice.Switch)
		if err != nil || refusal == (health.Condition{}) {
			return made(choice), err
		}
		s.refusal, s.facts.Refused = refusal, true
		choice = rollout.Choose(s.facts, s.now)
	}
	if choice.Switch == nil {
		return choice, nil
	}
	return r.admitRollback(ctx, s, choice)
}

func (r *Reconciler) admitRollback(ctx context.Context, s *scope, choice rollout.Choice) (rollout.Choice, error) {
	if last := s.memory.obstacle; choice.Switch.Requested && last.request == choice.Record.Request && last.offered != choice.Switch.Record.Rollback.Offered {
		choice.Record.Refusal = "the manifests have changed since the request was made"
		return choice, nil
	}
	switch obstacle := r.checkRollback(ctx, s, choice.Switch); {
	case obstacle == nil:
		r.announceRollback(s, choice.Switch.Record)
		return made(choice), nil
	case undecided(obstacle) || ctx.Err() != nil:
		return choice, obstacle
	case isTransient(obstacle):
		if choice.Switch.Requested {
			choice.Record.Request, choice.Record.Refusal = s.facts.Record.Request, s.facts.Record.Refusal // it stays open
		}
		s.refusal = health.No(health.Applying, fmt.Sprintf("cannot roll revision %d back yet: %v", s.target().Number, obstacle))
	case choice.Switch.Requested:
		choice.Record.Refusal = text.Line(obstacle.Error(), state.MaxMessage)
	default:
		s.recheckAt(s.now.Add(longestRecheck))
		s.refusal = health.No(health.RolloutHeld, fmt.Sprintf("revision %d is not good, and psm does not roll it back: %v", s.target().Number, obstacle))
	}
	return choice, nil
}

func made(choice rollout.Choice) rollout.Choice { return rollout.Choice{Record: choice.Switch.Record} }

// recordWhileHeld returns the record to compare the cluster with. The offer counts at once where it would replace no other version.
func recordWhileHeld(s *scope, choice rollout.Choice) state.Record {
	target := choice.Record.Target()
	switch {
	case choice.Switch == nil:
	case target == nil || (!s.bundle && target.CSV == s.offer.CSV.Name):
		return choice.Switch.Record
	default:
		s.refusal = health.No(health.Drifted, fmt.Sprintf("the manifests have a new revision of %s, which waits until psm may write", s.offer.CSV.Name))
	}
	return choice.Record
}

// useStored has psm act on the stored record, so that no crash can lose a step. A repair therefore never waits for the next one.
func (r *Reconciler) useStored(s *scope, entry store.Entry) {
	if s.facts.Record = entry.Latest; !entry.Pending {
		return
	}
	if entry.Latest.Takeovers != entry.Stored.Takeovers {
		entry.Stored = state.Record{Namespace: s.key.Namespace, Name: s.key.Name} // to repair by it would undo what the other instance did
	}
	if entry.Latest.InForce != entry.Stored.InForce && (entry.Latest.InForce == 0 || r.mayGoUnrecorded(s, entry)) {
		s.facts.Policy.Withdraw = false
		return
	}
	switch s.facts = s.facts.AsStored(entry.Stored); {
	case !s.facts.Superseded:
	case entry.Err != nil:
		s.refusal = health.No(health.WriteFailed, "psm takes no step that it cannot record: "+entry.Err.Error())
	default:
		s.recording = true
	}
}

// onlyRepairs returns why nothing but a repair may be written, or nil.
func (s *scope) onlyRepairs() error {
	switch {
	case !s.facts.Superseded:
		return nil
	case s.recording:
		return errWaiting
	}
	return &outOfSyncError{Condition: s.refusal}
}

// mayGoUnrecorded holds for the writes of a lone CSV that no deletion and no rollback will depend on.
func (r *Reconciler) mayGoUnrecorded(s *scope, entry store.Entry) bool {
	target := entry.Latest.Target()
	switch {
	case s.offer == nil || s.bundle || target == nil || target.Digest != s.offer.Digest():
		return false
	case entry.Err != nil && r.Store.ReadOnly() != nil:
		return true
	}
	return !s.facts.Policy.Rollback && (s.offer.Permanent || (entry.Err != nil && s.live(target.CSV) != nil))
}
