package rollout_test

import (
	"fmt"
	"slices"
	"time"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/psm-project/psm/pkg/internal/desired"
	"github.com/psm-project/psm/pkg/internal/rollout"
	"github.com/psm-project/psm/pkg/internal/state"
)

var now = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

const (
	pending    = v1alpha1.CSVPhasePending
	installing = v1alpha1.CSVPhaseInstalling
	succeeded  = v1alpha1.CSVPhaseSucceeded
	failed     = v1alpha1.CSVPhaseFailed
	replacing  = v1alpha1.CSVPhaseReplacing
)

func version(major int) desired.Version {
	return desired.Version{Name: fmt.Sprint("widget.v", major), Number: fmt.Sprint(major, ".0.0"), Deployments: []string{"widget"}}
}

type (
	option    func(*rollout.Facts)
	options   = []option
	csvOption func(*rollout.CSV)
)

// facts are of a psm that can see, has long been running, and may withdraw.
func facts(options ...option) rollout.Facts {
	f := rollout.Facts{
		Now: now, Policy: rollout.Policy{Withdraw: true, Deadline: rollout.DefaultDeadline, HealthyFor: rollout.DefaultHealthyFor},
		Health: rollout.Health{Seen: true, Cause: "ImagePullBackOff"},
	}
	for _, option := range options {
		option(&f)
	}
	if f.Storage.Record.History == nil {
		stored(&f)
	}
	return f
}

// stored has the record reach the cluster as it is so far. Without this option the whole record does.
func stored(f *rollout.Facts) { f.Storage.Record = f.Record.Clone() }

// decide gives the first candidates the checks, and lets the next candidate pass.
func decide(f rollout.Facts, checks ...rollout.Check) rollout.Decision {
	p := rollout.Propose(f)
	return rollout.Decide(f, p, append(slices.Clone(checks), rollout.Check{})[:min(len(checks)+1, len(p.Candidates))])
}

// asRecorded decides with no candidate, so the step is towards the record's revision in force.
func asRecorded(f rollout.Facts) rollout.Decision {
	return rollout.Decide(f, rollout.Proposal{Record: f.Record}, nil)
}

func entry(major int) state.Revision {
	v := version(major)
	return state.Revision{Digest: fmt.Sprint("digest-", major), CSV: v.Name, Version: v.Number}
}

func offering(major int) option {
	return func(f *rollout.Facts) { f.Offer = &rollout.Offer{Version: version(major), Entry: entry(major)} }
}

// recorded adds a revision that psm created an hour ago, and has it in force and on offer.
func recorded(major int, outcome state.Outcome) option {
	return func(f *rollout.Facts) {
		e, r := entry(major), &f.Record
		e.Number, e.Slot, e.Outcome, e.Time = len(r.History)+1, len(r.History), outcome, metav1.NewTime(now.Add(-time.Hour))
		r.History, r.InForce, r.CSVs = slices.Insert(r.History, 0, e), e.Number, append(r.CSVs, state.CSV{Name: e.CSV, Created: true})
		offering(major)(f)
	}
}

func live(major int, phase v1alpha1.ClusterServiceVersionPhase, options ...csvOption) option {
	return func(f *rollout.Facts) {
		csv := rollout.CSV{Version: version(major), Phase: phase, Ours: true}
		for _, option := range options {
			option(&csv)
		}
		f.CSVs = append(f.CSVs, csv)
	}
}

func replaces(major int) csvOption { return func(c *rollout.CSV) { c.Replaces = version(major).Name } }

func because(reason v1alpha1.ConditionReason) csvOption {
	return func(c *rollout.CSV) { c.Reason = reason }
}

func foreign(c *rollout.CSV)         { c.Ours = false }
func copied(c *rollout.CSV)          { c.Copied = true }
func terminating(c *rollout.CSV)     { c.Terminating = true }
func subscribed(c *rollout.CSV)      { c.Subscription = "widget" }
func ofOtherInstance(c *rollout.CSV) { c.Instance = "other" }

func all(options ...option) option {
	return func(f *rollout.Facts) {
		for _, option := range options {
			option(f)
		}
	}
}

var (
	runningV1 = all(recorded(1, state.Good), live(1, succeeded))
	// stuckV2 has not managed to take over from v1.
	stuckV2 = all(recorded(1, state.Good), recorded(2, state.RollingOut), live(1, replacing), live(2, installing, replaces(1)))
)

func withRollback(f *rollout.Facts) { f.Policy.Rollback = true }

func rolledOutFor(d time.Duration) option {
	return func(f *rollout.Facts) { f.Health.RolledOutSince = now.Add(-d) }
}

// lastSeen has the revision in force roll out, and then a watch break off.
func lastSeen(cause string) option {
	return func(f *rollout.Facts) {
		f.Record.Target().RolledOut.Time, f.Health = now.Add(-time.Second), rollout.Health{Cause: cause}
	}
}

func rolledBackTo(number int) option {
	return func(f *rollout.Facts) {
		f.Record.Target().Outcome = state.Failed
		f.Record.InForce, f.Record.Rollback = number, &state.Rollback{Offered: f.Offer.Entry.Digest}
	}
}

func requesting(rollBackTo int) option {
	return func(f *rollout.Facts) {
		f.Request = &state.Request{ID: "request", By: "ann", From: f.Record.Target().Digest, RollBackTo: rollBackTo}
	}
}
