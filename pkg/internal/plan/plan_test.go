package plan_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/psm-project/psm/pkg/internal/desired"
	"github.com/psm-project/psm/pkg/internal/health"
	"github.com/psm-project/psm/pkg/internal/observe"
	"github.com/psm-project/psm/pkg/internal/plan"
	"github.com/psm-project/psm/pkg/internal/prune"
	"github.com/psm-project/psm/pkg/internal/rollout"
	"github.com/psm-project/psm/pkg/internal/snapshot"
	"github.com/psm-project/psm/pkg/internal/state"
	"github.com/psm-project/psm/test/fixture"
)

var (
	now      = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	crd      = state.Item{Ref: desired.Ref{Kind: "CustomResourceDefinition", Name: "things.example.com"}, Phase: desired.PhaseCRDs}
	settings = state.Item{Ref: desired.Ref{Kind: "ConfigMap", Name: "settings"}, Phase: desired.PhaseOthers}
)

// pass has the values that a plan is built from.
type pass struct {
	snapshot.Snapshot
	step       rollout.Step
	comparison plan.Comparison
}

type (
	option  func(*pass)
	options = []option
)

// build plans for a lone CSV that is good, healthy and in sync, changed by the options. psm runs with --prune.
func build(t *testing.T, options ...option) plan.Plan {
	revision, err := desired.New("widget.yaml", fixture.New(), "operators")
	require.NoError(t, err)
	other, err := desired.New("other.yaml", fixture.New(fixture.WithName("other.v1")), "operators")
	require.NoError(t, err)
	owner := desired.Owner{Namespace: "psm", Instance: "test"}
	p := &pass{step: rollout.Step{Action: rollout.Enforce}, comparison: plan.Comparison{Revision: revision}}
	p.Snapshot = snapshot.Snapshot{
		Options: &snapshot.Options{Owner: owner}, Prune: prune.Policy{Prune: true, Grace: time.Minute}, CSVsCurrent: true,
		Offer:      desired.Offer{Key: desired.Key{Namespace: "operators", Name: "widget"}, Revision: revision},
		Components: desired.Gather(desired.NewSet([]*desired.Revision{other}, desired.Sources{}), nil),
		Facts: rollout.Facts{Now: now, Health: rollout.Health{RolledOutSince: now}, Record: state.Record{
			InForce: 1, CSVs: []state.CSV{{Name: fixture.Name, Enforced: state.Enforced{UID: "uid"}}},
			History: []state.Revision{{Number: 1, CSV: fixture.Name, Digest: revision.Digest(), Outcome: state.Good}},
		}},
		CSVs: []*observe.CSV{{
			ObjectMeta: metav1.ObjectMeta{Name: fixture.Name, UID: "uid", Labels: owner.Labels()},
			Content:    &observe.Content{Version: desired.Version{Name: fixture.Name, CRDs: []desired.OwnedCRD{{Name: crd.Name}}}},
		}},
	}
	for _, option := range options {
		option(p)
	}
	return plan.Build(&p.Snapshot, rollout.Decision{Record: p.Facts.Record, Next: p.Facts.Record, Step: p.step}, p.comparison)
}

func paused(p *pass)       { p.Pause, p.Facts.WritesSuspended = &state.Pause{}, true }
func watchFails(p *pass)   { p.CSVsCurrent = false }
func withoutPrune(p *pass) { p.Prune.Prune = false }
func withoutCSV(p *pass)   { p.CSVs = nil }
func removed(p *pass)      { p.Offer.Revision, p.comparison.Revision = nil, nil }
func asBundle(p *pass)     { p.comparison.Revision.Bundle = &desired.Bundle{} }
func leftOver(p *pass)     { p.Facts.Record.Inventory = []state.Item{crd, settings} }

func waited(d time.Duration) option {
	return func(p *pass) { p.Timers.Deletions = map[string]time.Time{"": now.Add(-d), fixture.Name: now.Add(-d)} }
}

func TestWrites(t *testing.T) {
	drift := rollout.Difference{Unchanged: true}
	for name, tc := range map[string]struct {
		difference plan.Difference
		want       rollout.Write
		drift      string
		recheck    time.Duration
		incomplete bool
	}{
		"a missing object": {difference: plan.Difference{Difference: rollout.Difference{Missing: true}}, want: rollout.Create},
		"drift":            {difference: plan.Difference{Difference: drift}, want: rollout.Repair},
		"a fight": {
			difference: plan.Difference{Difference: rollout.Difference{Unchanged: true, Backoff: time.Second}}, want: rollout.BackOff, recheck: time.Second,
		},
		"drift in a pause": {
			difference: plan.Difference{Difference: rollout.Difference{Unchanged: true, WritesSuspended: true}},
			want:       rollout.Report, drift: "differs from the manifest at data.a, changed by ann", incomplete: true,
		},
		"another bundle's content": {difference: plan.Difference{Difference: drift, KeptBy: "gadget"}, want: rollout.Report, drift: "other content from gadget"},
	} {
		t.Run(name, func(t *testing.T) {
			tc.difference.Change = plan.Change{Ref: settings.Ref, Paths: []string{"data.a"}, Writers: []string{"ann"}}
			p := build(t, func(p *pass) { p.comparison.Differences = []plan.Difference{tc.difference} })
			require.Len(t, p.Writes, 1)
			assert.Equal(t, tc.want, p.Writes[0].Action)
			assert.Equal(t, tc.incomplete, p.Enforced.Revision == "")
			assert.Equal(t, tc.recheck, max(p.RecheckAt.Sub(now), 0))
			require.Equal(t, tc.drift != "", len(p.Drift) > 0)
			for _, message := range p.Drift {
				assert.Contains(t, message, tc.drift)
			}
		})
	}
}

func TestWithdrawal(t *testing.T) {
	withdrawing := func(p *pass) {
		p.step = rollout.Step{Action: rollout.Withdraw, Condition: health.No(health.Applying, "")}
	}
	for name, tc := range map[string]struct {
		options options
		want    rollout.Action
		reason  health.Reason
	}{
		"goes ahead":          {options{withdrawing}, rollout.Withdraw, health.Applying},
		"waits for a pause":   {options{withdrawing, paused}, rollout.Wait, health.Drifted},
		"waits for the watch": {options{withdrawing, watchFails}, rollout.Wait, ""},
	} {
		t.Run(name, func(t *testing.T) {
			p := build(t, tc.options...)
			assert.Equal(t, tc.want, p.Step.Action)
			assert.Equal(t, tc.reason, p.Obstacle.Reason)
		})
	}
}

func TestRetirement(t *testing.T) {
	due, csv, objects := waited(time.Minute), []string{fixture.Name}, []string{settings.Name, crd.Name}
	for name, tc := range map[string]struct {
		options options
		// want has what the plan lists, in order. Each is deleted now, or else its schedule has the words of says.
		want     []string
		says     string
		retained bool
	}{
		"a CSV with a manifest":     {options: options{due}},
		"within the grace":          {options: options{removed, waited(59 * time.Second)}, want: csv, says: "at 2030-01-01T00:00:01Z"},
		"after the grace":           {options: options{removed, due}, want: csv},
		"without --prune":           {options: options{removed, due, withoutPrune}, want: csv, says: "--prune"},
		"in a pause":                {options: options{removed, due, paused}, want: csv, says: "paused"},
		"while the watch fails":     {options: options{removed, due, watchFails}, want: csv, says: "psm deletes it at"},
		"a source cannot be read":   {options: options{removed, due, func(p *pass) { p.Offer.RemovalBlocked = "x is empty" }}, want: csv, says: "x is empty"},
		"someone's with its labels": {options: options{removed, due, leftOver, func(p *pass) { p.CSVs[0].UID = "other" }}},

		"objects wait for the CSV":  {options: options{removed, due, leftOver}, want: csv},
		"and then go, the CRD last": {options: options{removed, due, leftOver, withoutCSV}, want: objects, retained: true},
		"a CRD is retained without --prune too": {
			options: options{removed, leftOver, withoutCSV, withoutPrune}, want: objects, says: "--prune", retained: true,
		},
		"but not in a pause": {options: options{removed, leftOver, withoutCSV, paused}, want: objects, says: "paused"},
		"an object that is gone": {
			options: options{asBundle, due, leftOver, func(p *pass) { p.comparison.Vanished = []desired.Ref{crd.Ref} }}, want: []string{settings.Name},
		},
		"what a bundle has dropped": {options: options{asBundle, due, leftOver}, want: objects},
		"stays until its revision is good": {
			options: options{asBundle, due, leftOver, func(p *pass) { p.Facts.Record.Target().Outcome = state.RollingOut }}, want: objects, says: "it is kept until",
		},
		"a lone CSV keeps what its bundle left": {options: options{due, leftOver}, want: objects, says: "may need it"},
	} {
		t.Run(name, func(t *testing.T) {
			p := build(t, tc.options...)
			var listed []string
			check := func(name string, schedule plan.Schedule) {
				listed = append(listed, name)
				assert.Equal(t, tc.says == "", schedule.Now, name)
				assert.Contains(t, schedule.String(), tc.says, name)
			}
			for _, deletion := range p.Deletions {
				check(deletion.CSV.Name, deletion.Schedule)
			}
			for _, removal := range p.Removals {
				check(removal.Name, removal.Schedule)
			}
			assert.Equal(t, tc.want, listed)
			assert.Equal(t, tc.retained, len(p.RetainedCRDs) > 0)
		})
	}
}
