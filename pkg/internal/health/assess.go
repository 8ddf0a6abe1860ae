// Package health judges whether a component works, and why not, from what was
// observed and the time. Status decides; Events only explain.
package health

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/psm-project/psm/pkg/internal/state"
	"github.com/psm-project/psm/pkg/internal/text"
)

// DefaultGrace is how long a fault lasts before it makes a component Degraded. OLM gives an install as long.
const DefaultGrace = 5 * time.Minute

// Assessment is the judgement of one component.
type Assessment struct {
	Conditions []metav1.Condition
	// ServiceUID is the Service that LoadBalancerReady speaks of.
	ServiceUID types.UID
	// Recheck is when the passing of time alone changes the result, or zero.
	Recheck time.Duration
}

// Assess computes the conditions.
func Assess(o *Observation, now time.Time, grace time.Duration) Assessment {
	a := &assessor{previous: o.Previous.Conditions, now: now}
	a.set(InSync, o.Sync)
	a.set(Paused, paused(o.Pause))
	if !o.Sync.Reason.Enforced() {
		return a.Assessment
	}
	if !o.NoManifest {
		a.assessWorkloads(o)
	}
	degraded, recheck := o.degraded(a.Conditions, now, grace)
	a.set(Degraded, degraded)
	a.Recheck = recheck
	order := []string{InSync, Paused, Available, Progressing, Degraded, LoadBalancerManaged, LoadBalancerReady, DependenciesResolved}
	slices.SortFunc(a.Conditions, func(x, y metav1.Condition) int { return slices.Index(order, x.Type) - slices.Index(order, y.Type) })
	return a.Assessment
}

func (a *assessor) assessWorkloads(o *Observation) {
	if o.Unread.DeploymentsPending {
		a.keep(Available, Progressing)
	} else {
		a.set(Available, o.available())
		a.set(Progressing, o.progressing())
	}
	if o.Unread.ServicesPending {
		a.keep(LoadBalancerManaged, LoadBalancerReady)
		a.ServiceUID = o.Previous.ServiceUID
	} else {
		var ready Verdict
		ready, a.ServiceUID = o.loadBalancerReady()
		a.set(LoadBalancerManaged, o.loadBalancerManaged())
		a.set(LoadBalancerReady, ready)
	}
	if o.Dependencies == (Verdict{}) {
		a.keep(DependenciesResolved)
	}
	a.set(DependenciesResolved, o.Dependencies)
}

type assessor struct {
	Assessment
	previous []metav1.Condition
	now      time.Time
}

func (a *assessor) set(conditionType string, v Verdict) {
	if v != (Verdict{}) {
		a.Conditions = append(a.Conditions, condition(conditionType, v, a.previous, a.now))
	}
}

// keep carries over conditions that cannot be judged yet, so that a restart moves no transition time.
func (a *assessor) keep(conditionTypes ...string) {
	for _, conditionType := range conditionTypes {
		if c := meta.FindStatusCondition(a.previous, conditionType); c != nil {
			a.Conditions = append(a.Conditions, *c)
		}
	}
}

func condition(conditionType string, v Verdict, previous []metav1.Condition, now time.Time) metav1.Condition {
	c := metav1.Condition{
		Type: conditionType, Status: v.Status, Reason: string(v.Reason), Message: text.Line(v.Message, state.MaxMessage),
		LastTransitionTime: metav1.NewTime(now.Truncate(time.Second)),
	}
	if old := meta.FindStatusCondition(previous, conditionType); old != nil && old.Status == c.Status {
		c.LastTransitionTime = old.LastTransitionTime
	}
	return c
}

// VerdictOf returns the named condition as a Verdict, which is zero if there is none.
func VerdictOf(conditions []metav1.Condition, conditionType string) Verdict {
	c := meta.FindStatusCondition(conditions, conditionType)
	if c == nil {
		return Verdict{}
	}
	return Verdict{c.Status, Reason(c.Reason), c.Message}
}

// Troubled reports whether a condition is in the state that calls for attention.
func Troubled(c metav1.Condition) bool {
	switch c.Type {
	case Degraded:
		return c.Status == metav1.ConditionTrue
	case Paused, Progressing, LoadBalancerManaged:
		return c.Status == metav1.ConditionUnknown
	default:
		return c.Status != metav1.ConditionTrue
	}
}

func paused(p *state.Pause) Verdict {
	switch {
	case p == nil:
		return No(NotPaused, "")
	case p.Unreadable:
		return Yes(PauseUnreadable, "its entry in ConfigMap "+state.PausesName+" cannot be read; run psm resume")
	}
	return Yes(PauseRequested, fmt.Sprintf("paused by %s until %s: %s",
		p.By, p.Until.UTC().Format(time.RFC3339), cmp.Or(p.Reason, "no reason given")))
}

// joined leaves out empty parts.
func joined(separator string, parts ...string) string {
	return strings.Join(slices.DeleteFunc(parts, func(s string) bool { return s == "" }), separator)
}
