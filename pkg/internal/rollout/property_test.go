package rollout_test

import (
	"flag"
	"fmt"
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/utils/dump"
	"k8s.io/utils/ptr"
	"pgregory.net/rapid"

	"github.com/psm-project/psm/pkg/internal/desired"
	"github.com/psm-project/psm/pkg/internal/rollout"
	"github.com/psm-project/psm/pkg/internal/state"
	"github.com/psm-project/psm/test/fixture"
	"github.com/psm-project/psm/test/olm"
)

// release is a manifest in the terms of the model of OLM.
type release struct {
	desired.Version
	deployment olm.DeploymentSpec
	unmet      bool
}

func (r release) digest() string { return r.deployment.Template.Image }
func (r release) good() bool     { return r.deployment.Template.Runs() && !r.unmet }

func (r release) writeTo(csv *olm.CSV) {
	csv.Name, csv.Replaces, csv.Deployments, csv.RequirementsUnmet, csv.OwnedCRDs = r.Name, r.Replaces, []olm.DeploymentSpec{r.deployment}, r.unmet, nil
	for _, crd := range r.CRDs {
		csv.OwnedCRDs = append(csv.OwnedCRDs, crd.Name)
	}
}

// process is what a crash loses.
type process struct {
	unstored *state.Record
	// deleting is the successor whose Deployments have been handed back, as it was judged.
	deleting                    *olm.CSV
	pace                        rollout.Pace
	activeSince, rolledOutSince time.Time
}

// simulation is psm's controller for one component, one write at a time, beside the model of OLM.
type simulation struct {
	*rapid.T
	cluster olm.Namespace
	now     time.Time
	policy  rollout.Policy
	// The operator's traits hold for all its releases.
	ownsCRD, hasWebhook, renames bool

	releases []release
	offer    release
	record   state.Record
	request  *state.Request
	paused   bool
	// storeFails keeps the record from being written.
	storeFails bool
	process
	served bool
}

func (s *simulation) content(digest string) release {
	return s.releases[slices.IndexFunc(s.releases, func(r release) bool { return r.digest() == digest })]
}

// publish offers a new release, of any version, with or without an edge.
func (s *simulation) publish(quality string) {
	major := rapid.IntRange(1, 4).Draw(s.T, "version")
	r := release{Version: version(major), unmet: quality == "unmet"}
	if from := rapid.IntRange(0, major-1).Draw(s.T, "replaces"); from > 0 {
		r.Replaces = version(from).Name
	}
	if s.ownsCRD || s.renames {
		r.CRDs = []desired.OwnedCRD{{Name: "widgets.example.com"}}
	}
	if s.renames {
		r.Deployments = []string{fmt.Sprint("widget-", major/2)}
	}
	r.deployment = olm.DeploymentSpec{
		Name: r.Deployments[0], Replicas: 1, ServesWebhook: s.hasWebhook, Template: olm.Template{Image: fmt.Sprint(quality, "-", len(s.releases))},
	}
	s.releases, s.offer = append(s.releases, r), r
	s.Logf("offered %s %s replacing %q", r.Name, r.digest(), r.Replaces)
}

func (s *simulation) facts() rollout.Facts {
	f := rollout.Facts{
		Now: s.now, Record: ptr.Deref(s.unstored, s.record), Storage: rollout.Storage{Record: s.record},
		Request: s.request, Policy: s.policy, ActiveSince: s.activeSince,
		Offer: &rollout.Offer{Version: s.offer.Version, Entry: state.Revision{Digest: s.offer.digest(), CSV: s.offer.Name, Version: s.offer.Number}},
	}
	if f.Record.InForce == s.record.InForce {
		f.Health = rollout.Health{Seen: true, RolledOutSince: s.rolledOutSince}
	}
	for _, csv := range s.cluster.CSVs {
		live := rollout.CSV{
			Version: s.content(csv.Deployments[0].Template.Image).Version, Phase: csv.Status.Phase, Reason: csv.Status.Reason,
			Terminating: csv.Terminating, Ours: f.Record.CSV(csv.Name) != nil || f.Record.LastOf(csv.Name) != nil || csv.Name == s.offer.Name,
		}
		live.Replaces = csv.Replaces
		f.CSVs = append(f.CSVs, live)
	}
	return f
}

func (s *simulation) lagging(csv *olm.CSV) bool {
	deployment := s.cluster.Deployment(csv.Deployments[0].Name)
	return deployment != nil && deployment.Spec.Template.Image != csv.Deployments[0].Template.Image
}

// rolledOut reports whether OLM and the pods agree that a release runs.
func (s *simulation) rolledOut(r release) bool {
	csv, deployment := s.cluster.CSV(r.Name), s.cluster.Deployment(r.deployment.Name)
	return csv != nil && !csv.Terminating && csv.Status.Phase == succeeded && csv.Deployments[0] == r.deployment && !csv.RequirementsUnmet &&
		deployment != nil && deployment.RolledOut() && deployment.Spec.Template.CSV == r.Name && !s.lagging(csv)
}

// reconcile chooses by the latest record, and acts on the stored one.
func (s *simulation) reconcile() {
	switch target := s.record.Target(); {
	case target == nil || !s.rolledOut(s.content(target.Digest)):
		s.rolledOutSince = time.Time{}
	case s.rolledOutSince.IsZero():
		s.rolledOutSince = s.now
	}
	switch {
	case s.paused:
		s.activeSince = s.now
	case s.deleting != nil:
		s.Logf("deleting %s", s.deleting.Name)
		s.cluster.Delete(s.deleting.Name)
		s.deleting = nil
	default:
		f := s.facts()
		p := rollout.Propose(f)
		d := rollout.Decide(f, p, checksOf(p))
		if s.unstored = nil; !equality.Semantic.DeepEqual(d.Next, s.record) {
			s.unstored = new(d.Next)
		}
		if d.Obstacle == nil {
			s.act(f, d)
		}
	}
	s.check()
}

// checksOf stands for the gates, of which only the lineage gate has anything to judge here.
func checksOf(p rollout.Proposal) (checks []rollout.Check) {
	for _, candidate := range p.Candidates {
		if action := candidate.Step.Action; action != rollout.Hold && action != rollout.GiveWay {
			return append(checks, rollout.Check{})
		}
		checks = append(checks, rollout.Check{Result: rollout.Refuse})
	}
	return checks
}

func (s *simulation) store() {
	if s.unstored == nil || s.storeFails {
		return
	}
	if s.unstored.InForce != s.record.InForce {
		s.rolledOutSince = time.Time{}
		s.Logf("in force: %s", s.unstored.Target().Digest)
	}
	s.record, s.unstored = *s.unstored, nil
}

func (s *simulation) act(f rollout.Facts, d rollout.Decision) {
	switch step := d.Step; step.Action {
	case rollout.Enforce:
		// Nobody tampers here, so there is nothing to repair.
		if d.RepairsOnly == nil && s.enforce(d.Record) {
			s.prompt(f, d)
		}
	case rollout.Unlink:
		s.Logf("unlinking %s", step.CSV)
		s.cluster.Update(step.CSV, func(csv *olm.CSV) { csv.Replaces = "" })
	case rollout.Withdraw:
		failed := *s.cluster.CSV(step.CSV)
		name := s.cluster.CSV(step.Predecessor).Deployments[0].Name
		if deployment := s.cluster.Deployment(name); deployment != nil && slices.Contains(deployment.Owners, failed.Owner()) {
			s.cluster.AddOwner(name, step.Predecessor)
		}
		s.deleting = &failed
	case rollout.Wait:
		s.prompt(f, d)
	default:
		s.Fatalf("nobody else is there, yet the step is %+v\n%s", step, &s.cluster)
	}
}

func (s *simulation) enforce(record state.Record) (inSync bool) {
	r := s.content(record.Target().Digest)
	r.Replaces = ptr.Deref(record.CSV(r.Name).Replaces, r.Replaces)
	switch live := s.cluster.CSV(r.Name); {
	case live == nil:
		var csv olm.CSV
		r.writeTo(&csv)
		s.cluster.Create(csv)
	case live.Replaces != r.Replaces || live.Deployments[0] != r.deployment:
		s.cluster.Update(r.Name, r.writeTo)
	default:
		return true
	}
	s.Logf("wrote %s %s replacing %q", r.Name, r.digest(), r.Replaces)
	return false
}

func (s *simulation) prompt(f rollout.Facts, d rollout.Decision) {
	var workloads rollout.Workloads
	if csv := s.cluster.CSV(d.Record.Target().CSV); csv != nil && d.Step.Action == rollout.Enforce {
		if workloads.RequirementsMet = !csv.RequirementsUnmet; s.lagging(csv) {
			workloads.Lagging = []string{csv.Deployments[0].Name}
		}
	}
	prompt := rollout.NextPrompt(f, d, workloads)
	if due := s.pace.Want(prompt, s.record.Target().Digest, s.now); prompt.Kind == "" || s.now.Before(due) {
		return
	}
	s.pace.Sent(s.now)
	s.Logf("%s %s", prompt.Kind, prompt.CSV)
	switch prompt.Kind {
	case rollout.Restart:
		s.cluster.SetPending(prompt.CSV)
	case rollout.Unblock:
		s.cluster.Update(prompt.CSV, func(csv *olm.CSV) { csv.Status = olm.Status{Phase: replacing, Reason: v1alpha1.CSVReasonBeingReplaced} })
	case rollout.Wake:
		s.cluster.Touch(prompt.CSV)
	default:
		s.Fatalf("nothing calls for %+v", prompt)
	}
}

func (s *simulation) take(step olm.Step) {
	before := s.cluster.Phases()
	s.cluster.Take(step)
	if after := s.cluster.Phases(); !maps.Equal(before, after) {
		s.Logf("    %v", after)
	}
	if s.deleting != nil {
		if live := s.cluster.CSV(s.deleting.Name); live == nil || live.Status != s.deleting.Status {
			s.deleting = nil // the deletion is conditional
		}
	}
	s.check()
}

// check counts a pod from when OLM has seen one succeed. A first pod that gets ready just as its CSV is withdrawn is a race that no write can rule out.
func (s *simulation) check() {
	serves := len(s.cluster.Serving()) > 0
	if s.served && !serves {
		s.Fatalf("the last serving pod is gone\n%s", &s.cluster)
	}
	s.served = s.served || (serves && slices.ContainsFunc(s.cluster.CSVs, func(csv *olm.CSV) bool { return csv.Status.Phase == succeeded }))
}

// round gives every controller a turn.
func (s *simulation) round() {
	s.reconcile()
	s.store()
	for _, step := range s.cluster.Steps() {
		s.take(step)
	}
	s.now = s.now.Add(time.Second)
}

// race gives turns in any order.
func (s *simulation) race() {
	for _, turn := range rapid.SliceOfN(rapid.IntRange(0, 12), 1, 30).Draw(s.T, "turns") {
		switch steps := s.cluster.Steps(); {
		case turn < 3:
			s.reconcile()
		case turn == 3:
			s.store()
		default:
			s.take(steps[(turn-4)%len(steps)])
		}
	}
}

func (s *simulation) ask(rollBackTo int) {
	if target := s.record.Target(); target != nil {
		s.request = &state.Request{ID: s.record.Request + "+", From: target.Digest, RollBackTo: rollBackTo}
	}
}

func (s *simulation) happen(event string) {
	switch event {
	case "good", "missing", "unmet":
		s.publish(event)
	case "revert":
		s.offer = s.releases[rapid.IntRange(0, len(s.releases)-1).Draw(s.T, "to")]
	case "rollback":
		s.ask(rapid.IntRange(1, len(s.releases)).Draw(s.T, "to"))
	case "retry":
		s.ask(0)
	case "pause":
		s.paused = !s.paused
	case "store fails":
		s.storeFails = !s.storeFails
	case "crash":
		s.process = process{activeSince: s.now}
	case "deadline":
		s.now = s.now.Add(rollout.DefaultDeadline)
		s.cluster.ExceedProgressDeadlines()
		s.cluster.Resync()
	}
	for range rapid.IntRange(0, 40).Draw(s.T, "rounds") {
		s.round()
	}
	s.race()
}

// converge leaves psm alone for the longest delay between two prompts, and a little more. OLM's resync does not help.
func (s *simulation) converge(wanted func() release) {
	s.paused, s.storeFails = false, false
	for range 400 {
		s.round()
		if r := wanted(); s.rolledOut(r) && len(s.cluster.CSVs) == 1 && slices.Equal(s.cluster.Serving(), []string{r.digest()}) {
			return
		}
	}
	s.Fatalf("%s does not come to run alone\nrecord: %s\n%s", wanted().digest(), dump.OneLine(s.record.CSVs), &s.cluster)
}

func TestRolloutsConvergeAndNeverLoseTheServingPod(t *testing.T) {
	// The default of a hundred cases seldom gets to a second rollback.
	if checks := flag.Lookup("rapid.checks"); checks.Value.String() == checks.DefValue {
		require.NoError(t, checks.Value.Set("500"))
	}
	events := rapid.SampledFrom([]string{"good", "missing", "revert", "store fails", "deadline", "crash", "rollback", "unmet", "retry", "pause"})
	fixture.Property(t, func(t *rapid.T) {
		s := &simulation{
			T: t, now: now, policy: rollout.Policy{
				Withdraw: true, Deadline: rollout.DefaultDeadline, HealthyFor: rollout.DefaultHealthyFor,
				Rollback: rapid.Bool().Draw(t, "--rollback"),
			},
			ownsCRD: rapid.Bool().Draw(t, "ownsCRD"), hasWebhook: rapid.Bool().Draw(t, "hasWebhook"), renames: rapid.Bool().Draw(t, "renames"),
		}
		s.happen(rapid.SampledFrom([]string{"good", "missing"}).Draw(t, "first"))
		for range rapid.IntRange(0, 12).Draw(t, "events") {
			s.happen(events.Draw(t, "event"))
		}
		// A bad release is rolled back, if there is a good one to go back to.
		s.paused, s.storeFails = false, false
		for range 4 {
			s.reconcile()
			s.store()
		}
		inForce := func() release { return s.content(s.record.Target().Digest) }
		failing := !inForce().good() && s.record.Rollback == nil
		if s.policy.Rollback && s.record.LastGood() != nil && failing && rapid.Bool().Draw(t, "awaits the rollback") {
			s.now = s.now.Add(rollout.DefaultDeadline)
			s.converge(inForce)
		}
		// Whatever has come before, a good release gets there.
		s.request, s.policy.Rollback = nil, false
		s.publish("good")
		s.converge(func() release { return s.offer })
	})
}
