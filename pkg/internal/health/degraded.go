package health

import (
	"maps"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/psm-project/psm/pkg/internal/text"
)

// rolloutGraces is how many grace periods a rollout gets while nothing shows
// that it is failing. At the default that is the 20 minutes that the CVO allows.
const rolloutGraces = 4

type fault struct {
	Condition
	// clock is the key in HealthMemory.Faults.
	clock string
	grace time.Duration
}

// degraded returns the first fault that has outlasted its grace. It sets the clocks, and when the next grace ends.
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

// clocksFor returns the clocks that go on. That of the workloads starts anew with a new spec.
func (a *assessor) clocksFor(o *Observation) map[string]metav1.Time {
	clocks := map[string]metav1.Time{}
	// The first release kept no clocks, and went by the conditions' own times.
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
	// OLM takes a broken CSV round and round its phases, and that is not a new rollout each time.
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
		// The rollout shares Available's clock, since that cycle makes the one fault show now in one and now in the other.
		faults = append(faults, fault{Yes(RolloutStuck, ConditionOf(conditions, Progressing).Message), Available, rolloutGrace})
	}
	return faults
}

// isFault excuses drift, which only lasts while someone has paused psm or told it to observe, and what is merely unknown of the workload.
func isFault(conditionType string, v Condition) bool {
	if conditionType == InSync {
		return v.Status != metav1.ConditionTrue && v.Reason != Drifted && v.Reason.Enforced()
	}
	return v.Status == metav1.ConditionFalse
}
