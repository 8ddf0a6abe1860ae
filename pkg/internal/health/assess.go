// Package health judges whether a component works, and why not, from what was
// observed and the time. Status decides; Events only explain.
package health

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/psm-project/psm/pkg/internal/state"
	"github.com/psm-project/psm/pkg/internal/text"
)

// DefaultGrace is how long a fault lasts before it makes a component Degraded. OLM gives an install as long.
const DefaultGrace = 5 * time.Minute

// Assessment is the judgement of one component.
type Assessment struct {
	Conditions []metav1.Condition
	state.HealthMemory
	// Lagging has the Deployments that OLM has yet to give the CSV's current spec.
	Lagging []string
	// Recheck is when the passing of time alone changes the result, or zero.
	Recheck time.Duration
}

var conditionOrder = []string{InSync, Paused, Available, Progressing, Degraded, LoadBalancerManaged, LoadBalancerReady, DependenciesResolved}

// Assess computes the conditions.
func Assess(o *Observation, now time.Time, grace time.Duration) Assessment {
	a := &assessor{previous: o.Previous.Conditions, now: now}
	a.HealthMemory = o.Previous.HealthMemory
	a.set(InSync, o.Sync)
	a.set(Paused, paused(o.Pause))
	if !o.Sync.Reason.Enforced() && !o.Serving {
		a.Faults = nil
		return a.Assessment
	}
	if !o.NoManifest {
		a.assessWorkloads(o)
	}
	a.set(Degraded, a.degraded(o, grace))
	slices.SortFunc(a.Conditions, func(x, y metav1.Condition) int {
		return slices.Index(conditionOrder, x.Type) - slices.Index(conditionOrder, y.Type)
	})
	return a.Assessment
}

func (a *assessor) assessWorkloads(o *Observation) {
	if o.Unread.WorkloadsPending {
		a.keep(Available, Progressing)
	} else {
		if o.Unread.Deployments == nil && o.CSV != nil {
			a.Installs, a.Lagging = o.installs()
		}
		a.set(Available, o.available())
		a.set(Progressing, o.progressing(a.Lagging))
	}
	if o.Unread.ServicesPending {
		a.keep(LoadBalancerManaged, LoadBalancerReady)
	} else {
		var ready Condition
		ready, a.ServiceUID = o.loadBalancerReady()
		a.set(LoadBalancerManaged, o.loadBalancerManaged())
		a.set(LoadBalancerReady, ready)
	}
	if o.Dependencies == (Condition{}) {
		a.keep(DependenciesResolved)
	}
	a.set(DependenciesResolved, o.Dependencies)
}

type assessor struct {
	Assessment
	previous []metav1.Condition
	now      time.Time
}

func (a *assessor) set(conditionType string, v Condition) {
	if v == (Condition{}) {
		return
	}
	a.keep(conditionType)
	meta.SetStatusCondition(&a.Conditions, metav1.Condition{
		Type: conditionType, Status: v.Status, Reason: string(v.Reason), Message: text.Line(v.Message, state.MaxMessage),
		LastTransitionTime: metav1.NewTime(a.now.Truncate(time.Second)),
	})
}

// keep carries over conditions, so that a restart moves no transition time.
func (a *assessor) keep(conditionTypes ...string) {
	for _, conditionType := range conditionTypes {
		if c := meta.FindStatusCondition(a.previous, conditionType); c != nil {
			a.Conditions = append(a.Conditions, *c)
		}
	}
}

// ConditionOf returns the named condition as a Condition, which is zero if there is none.
func ConditionOf(conditions []metav1.Condition, conditionType string) Condition {
	c := meta.FindStatusCondition(conditions, conditionType)
	if c == nil {
		return Condition{}
	}
	return Condition{c.Status, Reason(c.Reason), c.Message}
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

func paused(p *state.Pause) Condition {
	switch {
	case p == nil:
		return No(NotPaused, "")
	case p.Unreadable:
		return Yes(PauseUnreadable, "its entry in ConfigMap "+state.PausesName+" cannot be read; run psm resume")
	}
	return Yes(PauseRequested, fmt.Sprintf("paused by %s until %s: %s",
		p.By, p.Until.UTC().Format(time.RFC3339), cmp.Or(p.Reason, "no reason given")))
}
