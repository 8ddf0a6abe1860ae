package reconciler

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	"k8s.io/apimachinery/pkg/api/equality"

	"github.com/psm-project/psm/pkg/internal/apply"
	"github.com/psm-project/psm/pkg/internal/desired"
	"github.com/psm-project/psm/pkg/internal/drift"
	"github.com/psm-project/psm/pkg/internal/event"
	"github.com/psm-project/psm/pkg/internal/health"
	"github.com/psm-project/psm/pkg/internal/observe"
	"github.com/psm-project/psm/pkg/internal/rollout"
)

type promptMemory struct {
	rollout.Pace
	// fault is why the last prompt could not be sent.
	fault        string
	requirements requirementsMemory
}

// requirementsMemory is the last check of a Pending CSV's requirements, made while crds of its CRDs existed.
type requirementsMemory struct {
	met   bool
	crds  int
	until time.Time
	delay backoff
}

// promptOLM gets OLM past a state that it does not leave by itself.
func (r *Reconciler) promptOLM(ctx context.Context, s *scope) error {
	observed, live := s.live(s.subject()), r.Cluster.CSVs.Get(s.csvKey(s.subject()))
	if observed == nil || live == nil {
		return nil
	}
	workloads := r.workloadsOf(ctx, s, live)
	for _, scaled := range workloads.Scaled {
		s.drift = append(s.drift, scaled.String())
	}
	if live != observed {
		return nil // psm or OLM has just written it, so another Reconcile follows
	}
	return r.pacePrompt(ctx, s, workloads)
}

// pacePrompt sends the next prompt, if there is one and it is due.
func (r *Reconciler) pacePrompt(ctx context.Context, s *scope, workloads rollout.Workloads) error {
	var prompt rollout.Prompt
	m := &s.memory.prompts
	if !s.held && s.rival == "" {
		prompt = rollout.NextPrompt(s.facts, workloads)
	}
	switch due := m.Want(prompt, s.revision.Digest(), s.now); {
	case prompt.Kind == "":
		m.fault = ""
	case s.now.Before(due):
		s.recheckAt(due)
	default:
		if err := r.sendPrompt(ctx, s, prompt, workloads); err != nil {
			return err
		}
	}
	if m.fault != "" && prompt.Kind == rollout.Rescale {
		return outOfSync(health.WriteFailed, "%s", m.fault)
	}
	return nil
}

// sendPrompt leaves a refusal to the memory, so that the prompts' pace bounds its retries too.
func (r *Reconciler) sendPrompt(ctx context.Context, s *scope, prompt rollout.Prompt, workloads rollout.Workloads) error {
	csv, m := s.live(prompt.CSV), &s.memory.prompts
	did, err := apply.Prompt(ctx, r.Cluster.Client, prompt, csv, r.Cluster.Workloads.Deployment(s.csvKey(prompt.Deployment)))
	if errors.Is(err, apply.ErrStale) {
		return err
	}
	m.Sent(s.now)
	s.recheckAt(m.Want(prompt, s.revision.Digest(), s.now))
	if m.fault = ""; err != nil {
		m.fault = prompt.Why + "; " + err.Error()
		s.log.Error(err, "Cannot prompt OLM", "csv", csv.Key().String(), "why", prompt.Why)
		return nil
	}
	s.log.Info("Prompted OLM", "csv", csv.Key().String(), "did", did, "why", prompt.Why)
	r.Events.Normal(csv.Key(), csv.UID, event.Prompted, did+", because "+prompt.Why)
	if prompt.Kind == rollout.Rescale {
		scaled := workloads.Scaled[0]
		r.announceRepair(s, csv.Name, &fightMemory{}, change{
			object: "Deployment " + scaled.Deployment, paths: []string{"spec.replicas"}, writers: []string{scaled.Writer},
		})
	}
	return nil
}

func (r *Reconciler) workloadsOf(ctx context.Context, s *scope, csv *observe.CSV) (w rollout.Workloads) {
	ignored := r.Ignore.For(csv.Key(), s.key)
	for i, wanted := range csv.Wanted() {
		d := r.Cluster.Workloads.Deployment(s.csvKey(wanted.Name))
		switch {
		case d == nil || (s.facts.Record.CSV(d.Owner) == nil && d.Owner != s.plan.Predecessor):
		case !equality.Semantic.DeepEqual(d.Selector, wanted.Selector):
			w.Reselected = append(w.Reselected, d.Name)
		case d.Owner == csv.Name && d.ScaledByHand && d.WantedPods != wanted.Replicas &&
			!slices.ContainsFunc(ignored, func(p drift.Pointer) bool { return p.CoversReplicas(i, d.Name) }):
			w.Scaled = append(w.Scaled, rollout.Scaled{Deployment: d.Name, Writer: d.Scaler, Replicas: d.WantedPods, Wanted: wanted.Replicas})
		}
	}
	if csv.Status.Phase == v1alpha1.CSVPhaseFailed || csv.Status.Phase == v1alpha1.CSVPhaseInstalling {
		w.Lagging = health.Assess(r.observeHealth(s, s.subjectReport(), health.Yes(health.AsExpected, "")), s.now, r.DegradedAfter).Lagging
	}
	if csv.Status.Phase == v1alpha1.CSVPhasePending && csv.Status.Reason == v1alpha1.CSVReasonRequirementsNotMet && !s.held {
		w.RequirementsMet = r.requirementsMet(ctx, s)
	} else {
		s.memory.prompts.requirements = requirementsMemory{}
	}
	return w
}

// requirementsMet looks again when a CRD comes or goes, and ever less often for the accounts and rights, which psm does not watch.
func (r *Reconciler) requirementsMet(ctx context.Context, s *scope) bool {
	m := &s.memory.prompts.requirements
	if crds := r.Cluster.APIs.Existing(crdsOf(s.revision)); crds != m.crds {
		*m = requirementsMemory{crds: crds}
	}
	if !s.now.Before(m.until) {
		m.met = r.Cluster.Preflight.Requirements(ctx, s.revision) == nil
		m.until = time.Now().Add(m.delay.next(firstRecheck, longestRecheck))
	}
	s.recheckAt(m.until)
	return m.met
}

// crdsOf lists the CRDs that a revision owns or requires.
func crdsOf(revision *desired.Revision) (names []string) {
	crds := revision.CSV.Spec.CustomResourceDefinitions
	for _, crd := range slices.Concat(crds.Owned, crds.Required) {
		names = append(names, crd.Name)
	}
	return names
}
