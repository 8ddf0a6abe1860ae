package rollout

import (
	"fmt"
	"time"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
)

// PromptKind is a way to get OLM past a state that it does not leave by itself.
type PromptKind string

// The prompts.
const (
	// Restart writes the phase Pending, from which OLM installs the CSV again.
	Restart PromptKind = "Restart"
	// Unblock writes the phase Replacing, which a successor waits for and OLM gives only to a CSV that has succeeded.
	Unblock PromptKind = "Unblock"
	// Wake changes only the time in the status, so that OLM looks at the CSV before its next resync.
	Wake PromptKind = "Wake"
	// Rescale removes a Deployment's spec hash. OLM then installs the Deployment again, replicas included.
	Rescale PromptKind = "Rescale"
	// Recreate deletes a Deployment, whose selector cannot be changed.
	Recreate PromptKind = "Recreate"
	// Annotate gives a Deployment the annotations of a Bundle document's config, which OLM takes only from a Subscription.
	Annotate PromptKind = "Annotate"
)

// Prompt is one write that gets OLM going. The zero value is none.
type Prompt struct {
	Kind PromptKind
	CSV  string
	// Deployment is set for Rescale, Recreate and Annotate, and Annotations for Annotate.
	Deployment  string
	Annotations map[string]string
	// Why is for people.
	Why string
	// Settle is how long the cause must last. OLM may resolve it unprompted, and two watches may show OLM's writes out of order.
	Settle time.Duration
}

// Workloads is how the CSV in force stands with its Deployments and its requirements.
type Workloads struct {
	// Lagging has the Deployments that lack the CSV's spec, and Reselected those with another selector.
	Lagging, Reselected []string
	// Scaled has those whose replicas someone has changed by hand.
	Scaled []Scaled
	// Unannotated is a Deployment that lacks MissingAnnotations, or empty.
	Unannotated        string
	MissingAnnotations map[string]string
	// RequirementsMet is set when psm has looked at the requirements that OLM is waiting for, and found none missing.
	RequirementsMet bool
}

// Scaled is a Deployment whose replicas are not its CSV's.
type Scaled struct {
	Deployment, Writer string
	Replicas, Wanted   int32
}

func (s Scaled) String() string {
	return fmt.Sprintf("%s has scaled Deployment %s from %d to %d", s.Writer, s.Deployment, s.Wanted, s.Replicas)
}

// NextPrompt returns what OLM needs to go on with a CSV that is in sync, or to clear the way for one.
func NextPrompt(f Facts, d Decision, w Workloads) Prompt {
	l := f.lineage(d.Record)
	live, predecessor := l.live, l.predecessor()
	switch {
	case d.RepairsOnly != nil:
		return Prompt{}
	case live == nil:
		return f.unblockInstalled(l)
	case live.leaving() || live.Subscription != "":
		return Prompt{}
	}
	prompt := func(kind PromptKind, settle time.Duration, format string, args ...any) Prompt {
		return Prompt{Kind: kind, CSV: live.Name, Settle: settle, Why: fmt.Sprintf(format, args...)}
	}
	stuck := live.Phase == v1alpha1.CSVPhaseFailed || live.Phase == v1alpha1.CSVPhaseInstalling
	var p Prompt
	switch {
	case live.Phase == v1alpha1.CSVPhaseReplacing && f.successorOf(live.Name) == nil:
		p = prompt(Restart, 0, "its successor is gone, and OLM never takes a CSV out of Replacing")
	case waitsFor(live, predecessor):
		p = unblock(predecessor, live)
	case live.Phase == v1alpha1.CSVPhasePending && live.Reason == v1alpha1.CSVReasonRequirementsNotMet && w.RequirementsMet:
		p = prompt(Wake, time.Second, "its requirements are now met, and OLM would take up to five minutes to notice")
	case stuck && len(w.Reselected) > 0 && f.Policy.AllowDowntime:
		p = prompt(Recreate, 0, "the selector of Deployment %s has changed, and downtime is allowed", w.Reselected[0])
		p.Deployment = w.Reselected[0]
	case stuck && len(w.Lagging) > 0 && len(w.Reselected) == 0:
		p = prompt(Restart, 2*time.Second, "OLM does not give Deployment %s the CSV's new spec while the last one has not rolled out", w.Lagging[0])
	case live.Phase == v1alpha1.CSVPhaseSucceeded && len(w.Scaled) > 0:
		p = prompt(Rescale, 0, "%s", w.Scaled[0])
		p.Deployment = w.Scaled[0].Deployment
	default:
		p = annotate(live, w)
	}
	return p
}

// annotate waits until OLM has installed the CSV, since each install erases the annotations of its Deployments.
func annotate(csv *CSV, w Workloads) Prompt {
	if csv.Phase != v1alpha1.CSVPhaseSucceeded || w.Unannotated == "" {
		return Prompt{}
	}
	why := "spec.config.annotations asks for that, and a CSV can annotate only its pods"
	return Prompt{Kind: Annotate, CSV: csv.Name, Deployment: w.Unannotated, Annotations: w.MissingAnnotations, Why: why}
}

// unblockInstalled is for a replacement among the earlier versions, which must end before the next begins.
func (f Facts) unblockInstalled(l lineage) Prompt {
	for _, installed := range l.installed {
		if next := f.successorOf(installed.Name); next != nil && next.Ours && waitsFor(next, installed) {
			return unblock(installed, next)
		}
	}
	return Prompt{}
}

func unblock(predecessor, successor *CSV) Prompt {
	why := fmt.Sprintf("it is %s, and OLM lets %s replace only a CSV that has succeeded", predecessor.Phase, successor.Name)
	return Prompt{Kind: Unblock, CSV: predecessor.Name, Settle: time.Second, Why: why}
}

// waitsFor reports whether a CSV is held up only by its predecessor's phase, and psm may change that phase.
func waitsFor(csv, predecessor *CSV) bool {
	return predecessor != nil && csv.Replaces == predecessor.Name && predecessor.Instance == "" && predecessor.Subscription == "" &&
		(csv.Phase == v1alpha1.CSVPhasePending || csv.Phase == v1alpha1.CSVPhaseSucceeded) &&
		csv.Reason != v1alpha1.CSVReasonOperatorConditionNotUpgradeable &&
		predecessor.Phase != v1alpha1.CSVPhaseSucceeded && !predecessor.beingReplaced() && !predecessor.Terminating
}

const (
	firstPromptDelay = 5 * time.Second
	// longestPromptDelay is OLM's own resync period.
	longestPromptDelay = 5 * time.Minute
)

// Timers are the delays that run from one pass over a component to the next. Losing them starts each delay anew.
type Timers struct {
	Prompts Pace
	// PromptFault is why the last prompt could not be sent.
	PromptFault string
	// Deletions has since when nothing has spoken against deleting each CSV, and under the empty name the other objects.
	Deletions map[string]time.Time
}

// Pace bounds the rate of one component's prompts. The zero value is ready.
type Pace struct {
	wanted      promptKey
	wantedSince time.Time
	sent        promptKey
	sentAt      time.Time
	delay       time.Duration
}

type promptKey struct {
	kind          PromptKind
	csv, revision string
}

// Want notes which prompt a revision needs now, if any, and returns when it may be sent.
func (p *Pace) Want(prompt Prompt, revision string, now time.Time) (due time.Time) {
	if key := (promptKey{prompt.Kind, prompt.CSV, revision}); key != p.wanted {
		p.wanted, p.wantedSince = key, now
	}
	due = p.wantedSince.Add(prompt.Settle)
	if again := p.sentAt.Add(p.delay); p.sent == p.wanted && again.After(due) {
		return again
	}
	return due
}

// Sent doubles the delay before the same prompt is sent again.
func (p *Pace) Sent(now time.Time) {
	if p.sent != p.wanted || now.Sub(p.sentAt) > 2*longestPromptDelay {
		p.delay = firstPromptDelay / 2
	}
	p.sent, p.sentAt, p.delay = p.wanted, now, min(2*p.delay, longestPromptDelay)
}
