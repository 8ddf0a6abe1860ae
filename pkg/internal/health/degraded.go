package health

import (
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// rolloutGraces is how many grace periods a rollout gets while nothing shows
// that it is failing. At the default that is the 20 minutes that the CVO allows.
const rolloutGraces = 4

type fault struct {
	Verdict
	due time.Time
}

// degraded returns the first fault that has outlasted its grace, or else how long until one will have.
func (o *Observation) degraded(conditions []metav1.Condition, now time.Time, grace time.Duration) (Verdict, time.Duration) {
	var recheck time.Duration
	for _, f := range o.faults(conditions, grace) {
		left := f.due.Sub(now)
		if left <= 0 {
			return f.Verdict, 0
		}
		if recheck == 0 || left < recheck {
			recheck = left
		}
	}
	return No(AsExpected, ""), recheck
}

func (o *Observation) faults(conditions []metav1.Condition, grace time.Duration) []fault {
	rolling := meta.IsStatusConditionTrue(conditions, Progressing)
	// OLM takes a broken CSV round and round its phases, and that is not a new rollout each time.
	alreadyDegraded := meta.IsStatusConditionTrue(o.Previous.Conditions, Degraded)
	var faults []fault
	for _, conditionType := range []string{InSync, DependenciesResolved, Available, LoadBalancerReady} {
		c := meta.FindStatusCondition(conditions, conditionType)
		if c == nil || !isFault(c) {
			continue
		}
		allowed := grace
		if reason := Reason(c.Reason); rolling && !alreadyDegraded && (reason == Installing || reason == DeploymentUnavailable) {
			allowed *= rolloutGraces
		}
		faults = append(faults, fault{Yes(Reason(c.Reason), c.Message), sinceTransition(c, allowed)})
	}
	if rolling {
		c := meta.FindStatusCondition(conditions, Progressing)
		allowed := rolloutGraces * grace
		if slices.ContainsFunc(o.Workloads, func(w Workload) bool { return w.Deployment != nil && w.Deployment.Stalled }) {
			allowed = grace
		}
		faults = append(faults, fault{Yes(RolloutStuck, joined("; ", c.Message, o.cause(o.unsettled()).Message)), sinceTransition(c, allowed)})
	}
	return faults
}

// isFault excuses drift, which only lasts while someone has paused psm or told it to observe, and what is merely unknown of the workload.
func isFault(c *metav1.Condition) bool {
	if c.Type == InSync {
		return c.Status != metav1.ConditionTrue && Reason(c.Reason) != Drifted
	}
	return c.Status == metav1.ConditionFalse
}

// sinceTransition adds the second that the stored time may have been rounded down by.
func sinceTransition(c *metav1.Condition, d time.Duration) time.Time {
	return c.LastTransitionTime.Add(d + time.Second)
}
