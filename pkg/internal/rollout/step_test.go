package rollout_test

import (
	"testing"
	"time"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	"github.com/stretchr/testify/assert"

	"github.com/psm-project/psm/pkg/internal/health"
	"github.com/psm-project/psm/pkg/internal/rollout"
	"github.com/psm-project/psm/pkg/internal/state"
	"github.com/psm-project/psm/pkg/internal/text"
)

func TestStep(t *testing.T) {
	v1, v2, v3 := recorded(1, state.Good), recorded(2, state.RollingOut), recorded(3, state.RollingOut)
	for name, test := range map[string]struct {
		options options
		want    rollout.Step
		says    string
	}{
		"a missing CSV":     {options{v1}, rollout.Step{Action: rollout.Enforce}, ""},
		"an upgrade":        {options{runningV1, v2}, rollout.Step{Action: rollout.Enforce, Predecessor: "widget.v1"}, ""},
		"a terminating CSV": {options{v1, live(1, succeeded, terminating)}, rollout.Step{Action: rollout.Wait}, "being deleted"},
		"a copy":            {options{v1, live(1, succeeded, copied)}, rollout.Step{Action: rollout.Hold}, "never writes a copy"},
		"another instance's": {
			options{v1, live(1, succeeded, ofOtherInstance)}, rollout.Step{Action: rollout.GiveWay}, "psm instance other enforces",
		},
		"another instance's predecessor": {options{v2, live(1, succeeded, ofOtherInstance)}, rollout.Step{Action: rollout.Hold}, "psm instance other"},
		"a Subscription's predecessor":   {options{v2, live(1, succeeded, subscribed)}, rollout.Step{Action: rollout.Hold}, "delete the Subscription"},
		"someone's successor is taking over": {
			options{v1, live(1, replacing), live(2, pending, foreign, replaces(1))}, rollout.Step{Action: rollout.RepairCSV, Successor: "widget.v2"}, "",
		},
		"someone's successor has come and gone": {
			options{v1, func(f *rollout.Facts) { f.Record.CSVs[0].ReplacedBy = "widget.v2" }},
			rollout.Step{Action: rollout.GiveWay, Successor: "widget.v2"}, "psm retry",
		},
		"a revert to the version that the live one names": {
			options{v2, v1, live(2, succeeded, replaces(1))},
			rollout.Step{Action: rollout.Unlink, CSV: "widget.v2", Predecessor: "widget.v2"}, "widget.v1 to replace widget.v2",
		},
		"a revert before OLM has deleted the old CSV": {
			options{v2, v1, live(1, replacing), live(2, succeeded, replaces(1))}, rollout.Step{Action: rollout.Wait}, "widget.v2 has taken over",
		},
		"an upgrade before OLM has deleted the old CSV": {
			options{v1, v2, v3, live(1, replacing), live(2, succeeded, replaces(1))}, rollout.Step{Action: rollout.Wait}, "to delete widget.v1",
		},
		"a stuck successor is in the way": {
			options{stuckV2, v3}, rollout.Step{Action: rollout.Withdraw, CSV: "widget.v2", Predecessor: "widget.v1"}, "never succeeded",
		},
		"one that psm may not delete": {
			options{stuckV2, v3, func(f *rollout.Facts) { f.Policy.Withdraw = false }}, rollout.Step{Action: rollout.Hold}, "not been allowed",
		},
		"one that psm did not create": {
			options{stuckV2, v3, func(f *rollout.Facts) { f.Record.CSV("widget.v2").Created = false }},
			rollout.Step{Action: rollout.Hold}, "kubectl delete csv widget.v2 --cascade=orphan",
		},
		"an older one of someone else's": {
			options{v1, v3, live(1, replacing), live(2, failed, foreign, replaces(1))},
			rollout.Step{Action: rollout.Hold}, "kubectl delete csv widget.v2 --cascade=orphan",
		},
		"one that OLM is about to install": {
			options{v1, v2, v3, live(1, replacing), live(2, v1alpha1.CSVPhaseInstallReady, replaces(1))}, rollout.Step{Action: rollout.Wait}, "finish installing",
		},
		"one that is going": {options{v1, v2, v3, live(1, replacing), live(2, failed, replaces(1), terminating)}, rollout.Step{Action: rollout.Wait}, "to be gone"},
	} {
		t.Run(name, func(t *testing.T) {
			step := asRecorded(facts(test.options...)).Step
			assert.Contains(t, step.Condition.Message, test.says)
			step.Condition = health.Condition{}
			assert.Equal(t, test.want, step)
		})
	}
}

func TestNextPrompt(t *testing.T) {
	v1, v2 := recorded(1, state.Good), recorded(2, state.RollingOut)
	widget, unmet := []string{"widget"}, because(v1alpha1.CSVReasonRequirementsNotMet)
	lagging, reselected := rollout.Workloads{Lagging: widget}, rollout.Workloads{Lagging: widget, Reselected: widget}
	scaled := rollout.Workloads{Scaled: []rollout.Scaled{{Deployment: "widget", Writer: "kubectl", Wanted: 1}}}
	for name, test := range map[string]struct {
		options   options
		workloads rollout.Workloads
		want      string
	}{
		"all is well":                   {options: options{runningV1}},
		"a missing CSV":                 {options: options{v1}, workloads: lagging},
		"stranded in Replacing":         {options: options{v1, live(1, replacing)}, want: "Restart widget.v1"},
		"being replaced":                {options: options{v1, live(1, replacing), live(2, pending, foreign, replaces(1))}},
		"behind a failed predecessor":   {options: options{v2, live(1, failed), live(2, pending, replaces(1))}, want: "Unblock widget.v1"},
		"behind one that has succeeded": {options: options{v2, live(1, succeeded), live(2, pending, replaces(1))}},
		"behind a Subscription's":       {options: options{v2, live(1, failed, subscribed), live(2, pending, replaces(1))}},
		"behind one that forbids it":    {options: options{v2, live(1, failed), live(2, pending, replaces(1), because(notUpgradeable))}},
		"beside one that is installing": {options: options{v2, live(1, installing), live(2, succeeded, replaces(1))}, want: "Unblock widget.v1"},
		"behind two such": {
			options: options{recorded(3, state.RollingOut), live(1, installing), live(2, succeeded, replaces(1))}, want: "Unblock widget.v1",
		},
		"about to be superseded":          {options: options{v1, live(1, replacing), stored, v2}},
		"requirements are missing":        {options: options{v1, live(1, pending, unmet)}},
		"requirements are now met":        {options{v1, live(1, pending, unmet)}, rollout.Workloads{RequirementsMet: true}, "Wake widget.v1"},
		"a correction after the deadline": {options{v1, live(1, failed)}, lagging, "Restart widget.v1"},
		"a change that OLM will see":      {options: options{runningV1}, workloads: lagging},
		"a Subscription's CSV":            {options: options{v1, live(1, failed, subscribed)}, workloads: lagging},
		"a new selector":                  {options: options{v1, live(1, failed)}, workloads: reselected},
		"a new selector, with downtime allowed": {
			options{v1, live(1, failed), func(f *rollout.Facts) { f.Policy.AllowDowntime = true }}, reselected, "Recreate widget.v1 widget",
		},
		"scaled by hand":        {options{runningV1}, scaled, "Rescale widget.v1 widget"},
		"lacking an annotation": {options{runningV1}, rollout.Workloads{Unannotated: "widget"}, "Annotate widget.v1 widget"},
		"but still installing":  {options: options{v1, live(1, installing)}, workloads: rollout.Workloads{Unannotated: "widget"}},
	} {
		t.Run(name, func(t *testing.T) {
			f := facts(test.options...)
			p := rollout.NextPrompt(f, asRecorded(f), test.workloads)
			assert.Equal(t, test.want, text.Join(" ", string(p.Kind), p.CSV, p.Deployment))
			assert.Equal(t, test.want != "", p.Why != "")
		})
	}
}

const notUpgradeable = v1alpha1.CSVReasonOperatorConditionNotUpgradeable

func TestPace(t *testing.T) {
	var pace rollout.Pace
	prompt, at := rollout.Prompt{Kind: rollout.Restart, CSV: "widget.v1", Settle: time.Second}, now
	send := func(revision string) float64 {
		due := pace.Want(prompt, revision, at)
		waited := max(due.Sub(at), 0)
		at = at.Add(waited)
		pace.Sent(at)
		return waited.Seconds()
	}
	for _, want := range []float64{1, 5, 10, 20, 40, 80, 160, 300, 300} {
		assert.InDelta(t, want, send("a"), 0)
	}
	pace.Want(rollout.Prompt{}, "a", at)
	assert.InDelta(t, 300, send("a"), 0, "OLM's cycle through its phases does not end the delay")
	at = at.Add(time.Hour)
	send("a")
	assert.InDelta(t, 5, send("a"), 0, "a long calm does")
	assert.InDelta(t, 1, send("b"), 0, "and so does a new revision")
}

func TestDecideWrite(t *testing.T) {
	for difference, want := range map[rollout.Difference]rollout.Write{
		{Missing: true, Foreign: true}:           rollout.Create,
		{Foreign: true}:                          rollout.Adopt,
		{}:                                       rollout.Update,
		{Backoff: time.Second}:                   rollout.Update,
		{Unchanged: true}:                        rollout.Repair,
		{Unchanged: true, Missing: true}:         rollout.Repair,
		{EditedWhileSuspended: true}:             rollout.Repair,
		{Unchanged: true, Backoff: time.Second}:  rollout.BackOff,
		{Missing: true, WritesSuspended: true}:   rollout.Report,
		{Unchanged: true, WritesSuspended: true}: rollout.Report,
	} {
		assert.Equal(t, want, rollout.DecideWrite(difference), "%+v", difference)
	}
}
