package health

import (
	"maps"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/psm-project/psm/pkg/internal/text"
)

// rolloutGraces is how many grace periods a rollout gets while nothing fails. By default that is the CVO's 20 minutes.
const rolloutGraces = 4

type fault struct {
	Condition
	clock string
	grace time.Duration
}

// degraded returns the first fault that has outlasted its grace period. It also updates Faults and Recheck.
func (a *assessor) degraded(o *Observation, grace time.Duration) Condition {
	previous := a.clocksFor(o)
	a.Faults = nil
	condition := No(AsExpected, "")
	for _, f := range o.faults(a.Conditions, grace) {
		since, running := previous[f.clock]
		if !running {
			since = metav1.NewTime(a.now.Truncate(time.Second))
		}
		if a.Faults == nil {
			a.Faults = map[string]metav1.Time{}
		}
		a.Faults[f.clock] = since
		left := since.Add(f.grace + time.Second).Sub(a.now) // the stored time is rounded down
		switch {
		case left <= 0 && condition.Status == metav1.ConditionFalse:
			condition = f.Condition
			if f.clock == Available && !strings.Contains(f.Message, o.Advice) {
				condition.Message = text.Join("; ", f.Message, o.Advice)
			}
		case left > 0 && (a.recheckAt.IsZero() || a.now.Add(left).Before(a.recheckAt)):
			a.recheckAt = a.now.Add(left)
		}
	}
	return condition
}

// clocksFor returns when each ongoing fault began. A new spec resets the time for Available.
func (a *assessor) clocksFor(o *Observation) map[string]metav1.Time {
	clocks := map[string]metav1.Time{}
	// A status from the first release has no Faults, so use the conditions' transition times.
	if o.Previous.Spec == "" && meta.IsStatusConditionTrue(o.Previous.Conditions, Degraded) {
		for _, c := range o.Previous.Conditions {
			clocks[c.Type] = c.LastTransitionTime
		}
	}
	maps.Copy(clocks, o.Previous.Faults)
	if o.CSV != nil && !o.NoManifest {
		a.Spec = o.specDigest()
	}
	if o.Previous.Spec != "" && o.Previous.Spec != a.Spec {
		delete(clocks, Available)
	}
	return clocks
}

func (o *Observation) faults(conditions []metav1.Condition, grace time.Duration) []fault {
	rolling := meta.IsStatusConditionTrue(conditions, Progressing)
	// OLM cycles a broken CSV through its phases. Once Degraded, a new cycle does not count as a new rollout.
	patient := rolling && !o.failing() && !meta.IsStatusConditionTrue(o.Previous.Conditions, Degraded)
	rolloutGrace := grace
	if patient {
		rolloutGrace *= rolloutGraces
	}
	var faults []fault
	for _, conditionType := range []string{InSync, DependenciesResolved, Available, LoadBalancerReady} {
		v := ConditionOf(conditions, conditionType)
		switch {
		case !isFault(conditionType, v):
		case v.Reason == Installing || v.Reason == DeploymentUnavailable:
			faults = append(faults, fault{Yes(v.Reason, v.Message), conditionType, rolloutGrace})
		default:
			faults = append(faults, fault{Yes(v.Reason, v.Message), conditionType, grace})
		}
	}
	if rolling {
		// A stuck rollout shares Available's timer, because OLM's cycle shows one fault in either condition by turns.
		faults = append(faults, fault{Yes(RolloutStuck, ConditionOf(conditions, Progressing).Message), Available, rolloutGrace})
	}
	return faults
}

// isFault ignores an Unknown workload, and drift, which lasts only while psm is paused or observes.
func isFault(conditionType string, v Condition) bool {
	if conditionType == InSync {
		return v.Status != metav1.ConditionTrue && v.Reason != Drifted && v.Reason.Enforced()
	}
	return v.Status == metav1.ConditionFalse
}
