package rollout_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/psm-project/psm/pkg/internal/rollout"
	"github.com/psm-project/psm/pkg/internal/state"
)

func takenOver(times int) option { return func(f *rollout.Facts) { f.Record.Takeovers = times } }

func TestTakeOver(t *testing.T) {
	from := func(options ...option) rollout.Takeover { return rollout.Takeover{Record: facts(options...).Record} }
	applied := rollout.Takeover{Record: facts(recorded(1, state.RollingOut)).Record, RolledOut: true}
	fresh := rollout.Takeover{Record: applied.Record.Clone(), RolledOut: true}
	fresh.Record.Target().Time.Time = now
	contested := rollout.Takeover{Record: facts(stuckV2).Record, Contested: true}
	v1, stuck := live(1, succeeded), all(live(1, replacing), live(2, installing, replaces(1)))
	for name, test := range map[string]struct {
		options options
		other   rollout.Takeover
		// want is the outcome of the revision in force. It is empty if the instance keeps its own record.
		want   state.Outcome
		behind bool
	}{
		"applied long ago, and ill now": {options: options{live(1, failed), offering(1)}, other: applied, want: state.Good, behind: true},
		"applied a moment ago":          {options: options{v1, offering(1)}, other: fresh, want: state.RollingOut, behind: true},
		"rolled back there":             {options: options{v1, offering(2)}, other: from(stuckV2, rolledBackTo(1)), want: state.Good, behind: true},
		"healthy when the next comes":   {options: options{v1, offering(2)}, other: applied, want: state.Good, behind: true},
		"ill when the next comes":       {options: options{live(1, failed), offering(2)}, other: applied, want: state.RollingOut, behind: true},
		"never seen rolled out":         {options: options{v1, offering(2)}, other: from(recorded(1, state.RollingOut)), want: state.RollingOut, behind: true},
		"a fix for a failed successor":  {options: options{stuck, offering(3)}, other: from(stuckV2), want: state.RollingOut, behind: true},
		"a revert of that successor":    {options: options{stuck, offering(1)}, other: from(stuckV2), want: state.RollingOut, behind: true},
		"back from its own heir": {
			options: options{recorded(1, state.Good), stuck, offering(3)}, other: from(stuckV2, takenOver(1)), want: state.RollingOut, behind: true,
		},
		"outdated manifests":  {options: options{live(2, succeeded), offering(1)}, other: from(recorded(1, state.Good), recorded(2, state.Good))},
		"already taken over":  {options: options{stuckV2, takenOver(1)}, other: from(runningV1), behind: true},
		"an unrelated record": {options: options{recorded(3, state.Good), takenOver(1), v1}, other: from(runningV1), want: state.Good, behind: true},
		"both have a CSV":     {options: options{stuck, offering(3)}, other: contested},
		"no record":           {options: options{v1, offering(1)}},
	} {
		t.Run(name, func(t *testing.T) {
			f := facts(test.options...)
			f.Request, f.Offer.Entry.Source = &state.Request{ID: "old"}, "here"
			record, taken := rollout.TakeOver(f, test.other)
			assert.Equal(t, test.behind, record.Continues(test.other.Record))
			if assert.Equal(t, test.want != "", taken) && taken {
				assert.Equal(t, test.want, record.Target().Outcome)
				assert.Equal(t, test.other.Record.CSVs, record.CSVs)
				assert.Equal(t, record.Target().Digest == f.Offer.Entry.Digest, record.Target().Source == "here")
				assert.Equal(t, "old", record.Request, "it is not carried out on the new record")
				assert.Nil(t, record.Rollback)
			} else {
				assert.Equal(t, f.Record, record)
			}
		})
	}
}
