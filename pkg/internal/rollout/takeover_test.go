package rollout_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/psm-project/psm/pkg/internal/health"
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
		"applied long ago, and ill since": {
			options: options{live(1, failed), offering(1), downSince(applied.Record.Target().Time.Add(time.Second))},
			other:   applied, want: state.RollingOut, behind: true,
		},
		"applied a moment ago":         {options: options{v1, offering(1)}, other: fresh, want: state.RollingOut, behind: true},
		"rolled back there":            {options: options{v1, offering(2)}, other: from(stuckV2, rolledBackTo(1)), want: state.Good, behind: true},
		"healthy when the next comes":  {options: options{v1, offering(2)}, other: applied, want: state.Good, behind: true},
		"ill when the next comes":      {options: options{live(1, failed), offering(2)}, other: applied, want: state.RollingOut, behind: true},
		"never seen rolled out":        {options: options{v1, offering(2)}, other: from(recorded(1, state.RollingOut)), want: state.RollingOut, behind: true},
		"a fix for a failed successor": {options: options{stuck, offering(3)}, other: from(stuckV2), want: state.RollingOut, behind: true},
		"a revert of that successor":   {options: options{stuck, offering(1)}, other: from(stuckV2), want: state.RollingOut, behind: true},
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
				if f.Record = record; record.Target().Digest == f.Offer.Entry.Digest {
					record.Target().Outcome = rollout.Propose(f).Record.Target().Outcome
				}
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

func downSince(since time.Time, crashes ...health.Crashes) option {
	return func(f *rollout.Facts) { f.Uptime.Down = []health.Outage{{Since: since, Crashes: crashes}} }
}

func TestARevisionThatWasLeftHealthy(t *testing.T) {
	left := now.Add(-time.Hour)
	soon, later, justNow := left.Add(10*time.Second), left.Add(time.Minute), now.Add(-time.Second)
	upSince := func(since time.Time) option { return func(f *rollout.Facts) { f.Uptime.AvailableSince = since } }
	for name, test := range map[string]struct {
		options options
		want    state.Outcome
	}{
		"and has stayed so":               {options{upSince(left)}, state.Good},
		"and failed soon":                 {options{downSince(soon)}, state.RollingOut},
		"and failed later":                {options{downSince(later)}, state.Good},
		"and failed at an unknown time":   {options{downSince(time.Time{})}, state.Good},
		"and has crashed ever since":      {options{downSince(justNow, health.Crashes{First: soon, LastRun: time.Second})}, state.RollingOut},
		"and began to crash later":        {options{downSince(justNow, health.Crashes{First: later, LastRun: time.Second})}, state.Good},
		"and ran long before a crash":     {options{downSince(justNow, health.Crashes{First: soon, LastRun: time.Minute})}, state.Good},
		"and is up between two crashes":   {options{upSince(justNow)}, state.RollingOut},
		"and recovered long ago":          {options{upSince(later)}, state.Good},
		"and failed soon, before another": {options{downSince(soon), offering(2)}, state.Superseded},
		"and ran well, before another":    {options{downSince(later), offering(2)}, state.Good},
	} {
		t.Run(name, func(t *testing.T) {
			f := facts(append(options{recorded(1, state.RollingOut), live(1, succeeded), offering(1)}, test.options...)...)
			f.Health = rollout.Health{}
			f.Record.Target().LeftHealthy.Time, f.Record.Target().RolledOut.Time = left, left
			assert.Equal(t, test.want, decide(f).Next.LastOf(version(1).Name).Outcome)
		})
	}
}
