// Package plan decides what one pass over a component writes and deletes. It does no I/O.
// The controller executes a Plan, and psm diff prints it.
package plan

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/psm-project/psm/pkg/internal/desired"
	"github.com/psm-project/psm/pkg/internal/health"
	"github.com/psm-project/psm/pkg/internal/rollout"
	"github.com/psm-project/psm/pkg/internal/snapshot"
	"github.com/psm-project/psm/pkg/internal/state"
)

// Plan is all that one pass is to do, in this order.
type Plan struct {
	// Revision is the one to enforce, or nil.
	Revision *desired.Revision
	// Step has the action Unlink or Withdraw only if that may be done now.
	Step rollout.Step
	// Obstacle, unless nil, says why the revision cannot be enforced whole. Of the Writes, only repairs are then sent.
	Obstacle *rollout.Obstacle
	Writes   []Write
	// Prompt is zero unless one is due.
	Prompt rollout.Prompt
	Retirement

	// Record is the next record, without what is known to be gone.
	Record state.Record
	// Enforced is what the record is to say of the CSV if all writes succeed. Its Revision is empty if drift stays.
	Enforced state.Enforced
	// Drift has the differences that stay, and Notes what is no fault and worth knowing.
	Drift, Notes []string
	Timers       rollout.Timers
	RecheckAt    time.Time
}

// Write is a difference with what to do about it.
type Write struct {
	Difference
	Action rollout.Write
}

// Build plans one pass.
func Build(s *snapshot.Snapshot, d rollout.Decision, c Comparison) Plan {
	p := Plan{
		Revision: c.Revision, Step: d.Step, Obstacle: cmp.Or(d.Obstacle, c.Obstacle), Record: d.Next,
		Notes: slices.Clone(c.Notes), Timers: s.Timers, RecheckAt: rollout.Earliest(s.RecheckAt, d.RecheckAt, c.RecheckAt),
	}
	if s.Offer.Wanted() && p.Obstacle == nil {
		p.addWrites(s, d, c)
		p.addStep(s, d, c)
	} else {
		p.Step.Action = rollout.Wait
	}
	switch {
	case s.Facts.Obstacle != nil || (d.Obstacle != nil && d.Obstacle.Undecided):
	case s.Offer.Wanted():
		p.retireVersions(s, d, c)
	default:
		p.retireComponent(s, c)
	}
	return p
}

func (p *Plan) addWrites(s *snapshot.Snapshot, d rollout.Decision, c Comparison) {
	isWhole := d.Step.Action == rollout.Enforce
	for _, difference := range c.Differences {
		w := Write{difference, rollout.DecideWrite(difference.Difference)}
		switch {
		case w.Obstacle != nil || s.Options.DryRun:
		case w.Terminating:
			w.Obstacle = rollout.Blocked(health.Terminating, "%s is being deleted, and psm creates it again once it is gone", w.Ref)
		case w.KeptBy != "":
			message := fmt.Sprintf("%s has other content from %s, which psm does not revert; give both the same content", w.Ref, w.KeptBy)
			if w.Action, p.Drift = rollout.Report, append(p.Drift, message); s.Live(c.Revision.CSV.Name) == nil && !s.WasWhole(c.Revision) {
				w.Obstacle = rollout.Blocked(health.RolloutHeld, "%s", message)
			}
		case w.Action == rollout.Report:
			p.Drift, isWhole = append(p.Drift, w.Describe()), false
		case w.Action == rollout.BackOff:
			p.RecheckAt = rollout.Earliest(p.RecheckAt, s.Facts.Now.Add(w.Backoff))
		}
		p.Writes = append(p.Writes, w)
	}
	if p.Enforced.Applied = c.Applied; isWhole {
		p.Enforced.Revision = c.Revision.Digest()
	}
}

func (p *Plan) addStep(s *snapshot.Snapshot, d rollout.Decision, c Comparison) {
	live, action := s.Live(c.Revision.CSV.Name), d.Step.Action
	p.Obstacle = &rollout.Obstacle{Condition: d.Step.Condition}
	switch {
	case action == rollout.Enforce:
		p.Obstacle = d.RepairsOnly
		for _, scaled := range c.Workloads.Scaled {
			p.Drift = append(p.Drift, scaled.String())
		}
		if !slices.ContainsFunc(p.Writes, func(w Write) bool { return w.IsCSV() && w.Name == c.Revision.CSV.Name && w.Action != rollout.Report }) {
			p.addPrompt(s, d, c)
		}
	case action == rollout.RepairCSV:
		p.Obstacle, p.Notes = d.RepairsOnly, append(p.Notes, d.Step.Successor+", which psm did not create, is replacing it")
	case d.Step.Condition.Reason == health.Terminating:
		p.Obstacle.Message += "; it waits for the finalizers " + strings.Join(live.Finalizers, ", ")
	case s.Facts.WritesSuspended && (action == rollout.Unlink || action == rollout.Withdraw):
		p.Step.Action, p.Obstacle = rollout.Wait, rollout.Blocked(health.Drifted, "%s waits, because psm is paused or only observes", c.Revision.CSV.Name)
	case action == rollout.Withdraw && !s.CSVsCurrent:
		p.Step.Action, p.Obstacle = rollout.Wait, rollout.Waiting()
	case action == rollout.Wait && live == nil:
		p.addPrompt(s, d, c)
	}
}

// addPrompt gets OLM past a state that OLM does not leave by itself.
func (p *Plan) addPrompt(s *snapshot.Snapshot, d rollout.Decision, c Comparison) {
	if s.Health == nil {
		return // the prompt depends on the health, which the next pass has
	}
	var prompt rollout.Prompt
	if !s.Facts.WritesSuspended && c.Rival == "" {
		prompt = rollout.NextPrompt(s.Facts, d, c.Workloads)
	}
	switch due := p.Timers.Prompts.Want(prompt, c.Revision.Digest(), s.Facts.Now); {
	case prompt.Kind == "":
		p.Timers.PromptFault = ""
	case s.Facts.Now.Before(due):
		p.RecheckAt = rollout.Earliest(p.RecheckAt, due)
	default:
		p.Prompt = prompt
	}
}

// Outcome is what came of a Plan.
type Outcome struct {
	// Obstacle is the plan's, or else that of the first write that failed.
	Obstacle *rollout.Obstacle
	// Repairs has the changes that psm has undone, and Updated the CSV that it has created or updated, or nil.
	Repairs []Change
	Updated *Change
	// WroteCSV is set if the snapshot's health is from before a write of the CSV.
	WroteCSV bool
	// Whole is set if the cluster has the revision with all its objects.
	Whole bool
	// NotDeleted has why a deletion failed, by CSV name, and under the empty name for the other objects.
	NotDeleted map[string]error
	// Record is the one to store.
	Record    state.Record
	Timers    rollout.Timers
	RecheckAt time.Time
}

// IsGone reports whether nothing is left of a component that the manifests no longer have.
func (o Outcome) IsGone(s *snapshot.Snapshot) bool {
	return !s.Offer.Wanted() && len(o.Record.CSVs)+len(o.Record.Inventory) == 0
}
