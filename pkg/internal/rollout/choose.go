package rollout

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/psm-project/psm/pkg/internal/health"
	"github.com/psm-project/psm/pkg/internal/state"
	"github.com/psm-project/psm/pkg/internal/text"
)

const (
	// GoodAfter is how long a revision must stay rolled out and healthy to be good. It covers a few restarts of a crashing pod.
	GoodAfter = 30 * time.Second
	// DefaultDeadline is a Deployment's own progress deadline.
	DefaultDeadline = 10 * time.Minute
	// leastChance is what a revision gets after a pause, a restart or a time of blindness, however late that ends.
	leastChance = time.Minute
)

// Choice is the record as it should be stored next.
type Choice struct {
	// Record leaves the same revision in force.
	Record state.Record
	// Switch, unless nil, is to be stored instead if its revision passes the check against the cluster.
	Switch *Switch
	// Refusal says why the offer is not in force, when the facts alone rule it out.
	Refusal health.Condition
	// RecheckAt is when the passing of time alone changes the choice, or zero.
	RecheckAt time.Time
}

// Switch puts another revision in force.
type Switch struct {
	Record state.Record
	// Plan is the first step.
	Plan Plan
	// Predecessor is the version that the revision's CSV will replace, also while the plan waits for something else.
	Predecessor string
	// Back is set for a rollback, and Requested for one that someone asked for.
	Back, Requested bool
}

// Choose names the revision in force: the offered one, or the one that a rollback has gone back to.
func Choose(f Facts, now time.Time) Choice {
	c := Choice{Record: f.Record.Clone()}
	f.dropIfOvertaken(&c.Record)
	c.RecheckAt = f.promote(&c.Record, now)
	f.track(&c.Record)
	if c.Switch = f.handleRequest(&c.Record); c.Switch != nil {
		return c
	}
	if f.Offer != nil && c.Record.Rollback != nil && c.Record.Rollback.Offered != f.Offer.Entry.Digest {
		c.Record.Rollback = nil
	}
	target := c.Record.Target()
	if f.Offer != nil && !f.Refused && c.Record.Rollback == nil && f.Offer.isNewTo(target) {
		if c.Switch, c.Refusal = f.advance(&c.Record, now); c.Switch != nil {
			return c
		}
	}
	if due, applies := f.deadline(c.Record); applies && now.Before(due) {
		c.RecheckAt = due
	} else if applies {
		cause := fmt.Sprintf("it was not good within %s: %s", f.Policy.Deadline, f.Health.Cause)
		c.Switch = f.rollBack(c.Record, c.Record.LastGood().Number, state.Rollback{Offered: target.Digest, Cause: cause})
	}
	return c
}

// isNewTo also holds for a revision in force that was given up before it was good, and that someone went back to. Only a new entry has a deadline.
func (o *Offer) isNewTo(target *state.Revision) bool {
	return target == nil || target.Digest != o.Entry.Digest || target.Outcome == state.Superseded || target.Outcome == state.Failed
}

// dropIfOvertaken leaves no revision in force once another instance has had the component since, unless
// the manifests still name that revision. Enforcing it would put an old version beside the one that runs.
func (f Facts) dropIfOvertaken(record *state.Record) {
	target := record.Target()
	if target == nil || f.Offer == nil || f.Offer.Entry.Digest == target.Digest {
		return
	}
	live, entry := f.live(target.CSV), record.CSV(target.CSV)
	overtaken := slices.ContainsFunc(f.CSVs, func(c CSV) bool {
		beingReplaced := entry != nil && entry.Replaces != nil && *entry.Replaces == c.Name
		return c.Inherited && c.Related(f.Offer.Version) && (c.Name == target.CSV || (live == nil && !beingReplaced))
	})
	if !overtaken {
		return
	}
	if target.Outcome == state.RollingOut {
		target.Outcome = state.Superseded
	}
	record.InForce, record.CRDsFrom, record.Rollback = 0, 0, nil
}

// promote returns when the revision in force will be good if it stays as it is.
func (f Facts) promote(record *state.Record, now time.Time) time.Time {
	target := record.Target()
	if target == nil || f.Health.RolledOutSince.IsZero() || target.Outcome == state.Good {
		return time.Time{}
	}
	if target.RolledOut.IsZero() {
		target.RolledOut = stamp(f.Health.RolledOutSince)
	}
	if due := f.Health.RolledOutSince.Add(GoodAfter); now.Before(due) {
		return due
	}
	target.Outcome, target.Cause = state.Good, ""
	return time.Time{}
}

// track brings the record's CSVs up to date with the cluster.
func (f Facts) track(record *state.Record) {
	target := record.Target()
	record.CSVs = slices.DeleteFunc(record.CSVs, func(c state.CSV) bool {
		wanted := (target != nil && target.CSV == c.Name) || (f.Offer != nil && f.Offer.Name == c.Name)
		return !wanted && f.live(c.Name) == nil
	})
	if target == nil {
		return
	}
	f.link(record)
	if f.Offer != nil {
		if record.Source = text.Line(f.Offer.Entry.Source, state.MaxMessage); record.Source == target.Source {
			record.Source = ""
		}
	}
}

// link records which version the revision in force replaces, or has been replaced by.
func (f Facts) link(record *state.Record) {
	l := f.lineage(*record)
	entry := entryFor(record, l.target.Name)
	predecessor := l.predecessor()
	switch {
	case l.foreign != nil:
		entry.ReplacedBy = l.foreign.Name
		return
	case l.live != nil && !l.live.leaving():
		entry.ReplacedBy = "" // it has outlived its successor, or someone has brought it back
	}
	switch {
	case l.live != nil && l.live.Subscription != "":
		entry.Replaces = new(l.live.Replaces) // OLM names the version that it upgraded from, whatever the bundle says
	case predecessor != nil && predecessor.Instance == "" && predecessor.Subscription == "":
		entry.Replaces = new(predecessor.Name)
		if predecessor.Replaces == l.target.Name {
			entryFor(record, predecessor.Name).Replaces = new("")
		}
	}
}

func entryFor(record *state.Record, csv string) *state.CSV {
	if record.CSV(csv) == nil {
		record.CSVs = append(record.CSVs, state.CSV{Name: csv})
	}
	return record.CSV(csv)
}

// advance puts the offer in force, or says why not.
func (f Facts) advance(current *state.Record, now time.Time) (*Switch, health.Condition) {
	record := current.Clone()
	if previous := record.Target(); previous != nil && previous.Outcome == state.RollingOut {
		previous.Outcome = state.Superseded
		// A watch that is reconnecting must not cost the next revision its way back, so the last that psm saw counts.
		healthyWhenLastSeen := !f.Health.Seen && f.Health.Cause == "" && !previous.RolledOut.IsZero()
		if !f.Health.RolledOutSince.IsZero() || healthyWhenLastSeen {
			previous.Outcome = state.Good
		}
	}
	addRevision(&record, f.Offer.Entry, now)
	record.Source = ""
	f.Offer.AddObjectsTo(&record)
	s := f.switchTo(record)
	predecessor := f.lineage(s.Record).predecessor()
	s.Record.CRDsFrom = f.crdsFrom(*current, predecessor)
	switch {
	case s.Plan.Action == GiveWay && s.Plan.Successor != "":
		entryFor(current, f.Offer.Name).ReplacedBy = s.Plan.Successor
		return nil, s.Plan.Condition
	case s.Plan.Action == GiveWay || s.Plan.Action == Hold:
		return nil, s.Plan.Condition
	case f.SourcesIncomplete != "" && f.goesBack(*current, predecessor):
		return nil, health.No(health.RolloutHeld, "psm does not go back to an older version while "+f.SourcesIncomplete)
	}
	return s, health.Condition{}
}

// crdsFrom returns the revision whose fields the offer's CRDs must keep: the one in force if the offer is a revert, and otherwise none.
func (f Facts) crdsFrom(current state.Record, predecessor *CSV) int {
	target := current.Target()
	if target == nil || !f.Offer.Entry.Bundle {
		return 0
	}
	inPlace := target.CSV == f.Offer.Name
	wasInForce := slices.ContainsFunc(current.History, func(entry state.Revision) bool {
		return entry.Digest == f.Offer.Entry.Digest && entry.Number < target.Number
	})
	if f.goesBack(current, predecessor) || (inPlace && (wasInForce || current.CRDsFrom != 0)) {
		return cmp.Or(current.CRDsFrom, target.Number)
	}
	return 0
}

func (f Facts) goesBack(record state.Record, predecessor *CSV) bool {
	if target := record.Target(); target != nil && target.CSV != f.Offer.Name && f.versionOf(target).Newer(f.Offer.Version) {
		return true
	}
	return predecessor != nil && predecessor.Newer(f.Offer.Version)
}

func (f Facts) switchTo(record state.Record) *Switch {
	name := record.Target().CSV
	if f.live(name) == nil {
		entry := entryFor(&record, name)
		entry.Created, entry.Replaces = true, nil
	}
	f.link(&record)
	s := &Switch{Record: record, Plan: f.decide(record)}
	s.Predecessor = s.Plan.Predecessor
	for _, installed := range f.lineage(record).installed {
		if s.Predecessor == "" && s.Plan.Action == Wait && !installed.leaving() {
			s.Predecessor = installed.Name
		}
	}
	return s
}

// deadline returns when the revision in force is rolled back, if it can be.
func (f Facts) deadline(record state.Record) (due time.Time, applies bool) {
	target := record.Target()
	failing := f.Health.Seen && f.Health.RolledOutSince.IsZero()
	if !f.Policy.Rollback || !failing || target == nil || target.Outcome != state.RollingOut || record.LastGood() == nil {
		return due, false
	}
	// After an upgrade with webhooks OLM rolls the pods once more, so having rolled out starts the time anew.
	due = cmp.Or(target.RolledOut, target.Time).Add(f.Policy.Deadline)
	if chance := f.ActiveSince.Add(min(f.Policy.Deadline, leastChance)); chance.After(due) {
		due = chance
	}
	return due, true
}

func (f Facts) rollBack(current state.Record, to int, rollback state.Rollback) *Switch {
	record := current.Clone()
	rollback.Cause = text.Line(rollback.Cause, state.MaxMessage)
	from := record.Target()
	if from.Outcome == state.Good || !f.Health.RolledOutSince.IsZero() {
		from.Outcome = state.RolledBack
	} else {
		from.Outcome = state.Failed
	}
	from.Cause = rollback.Cause
	if from.Bundle {
		record.CRDsFrom = from.Number
	}
	record.InForce, record.Rollback = to, &rollback
	s := f.switchTo(record)
	s.Back = true
	return s
}

// handleRequest acknowledges a new request, and returns the rollback that it asks for, if any.
func (f Facts) handleRequest(record *state.Record) *Switch {
	request := f.Request
	if request == nil || request.ID == record.Request {
		return nil
	}
	record.Request, record.Refusal = request.ID, ""
	target := record.Target()
	switch {
	case request.From != digestOf(target):
		record.Refusal = "another revision has come into force since the request was made"
	case request.RollBackTo == 0:
		record.Rollback = nil
		for i := range record.CSVs {
			record.CSVs[i].ReplacedBy = ""
		}
	case record.Revision(request.RollBackTo) == nil || request.RollBackTo == record.InForce:
		record.Refusal = fmt.Sprintf("revision %d is not an earlier one", request.RollBackTo)
	default:
		rollback := state.Rollback{Offered: target.Digest, Cause: request.By + " asked for it"}
		if f.Offer != nil {
			rollback.Offered = f.Offer.Entry.Digest
		}
		s := f.rollBack(*record, request.RollBackTo, rollback)
		s.Requested = true
		return s
	}
	return nil
}

func digestOf(entry *state.Revision) string {
	if entry == nil {
		return ""
	}
	return entry.Digest
}

// stamp has the precision and the zone that a time has after it has been stored.
func stamp(t time.Time) metav1.Time { return metav1.NewTime(t.Truncate(time.Second).Local()) }
