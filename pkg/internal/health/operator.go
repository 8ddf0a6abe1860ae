package health

import (
	"fmt"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/psm-project/psm/pkg/internal/state"
	"github.com/psm-project/psm/pkg/internal/text"
)

// Summary is the health of an instance's components together, in the terms of a ClusterOperator.
type Summary struct {
	Available, Progressing, Degraded, Upgradeable Verdict
	// RolledOut is set when every component runs what its manifest says, and nothing older.
	RolledOut bool
}

// Summarize leaves out the components that the instance does not enforce.
func Summarize(components []state.Component) Summary {
	where := func(conditionType string, status metav1.ConditionStatus) (Reason, string) {
		var reason Reason
		var messages []string
		for _, c := range components {
			if v := VerdictOf(c.Conditions, conditionType); v.Status == status && Enforces(c) {
				reason, messages = v.Reason, append(messages, fmt.Sprintf("%s: %s", c.Key(), v.Message))
			}
		}
		return reason, text.Line(strings.Join(messages, "; "), 2*state.MaxMessage)
	}
	s := Summary{
		Available: Yes(AsExpected, ""), Progressing: No(AsExpected, ""), Degraded: No(AsExpected, ""), Upgradeable: Yes(AsExpected, ""),
		RolledOut: true,
	}
	if reason, message := where(Available, metav1.ConditionUnknown); reason != "" {
		s.Available = Unknown(reason, message)
	}
	if reason, message := where(Available, metav1.ConditionFalse); reason != "" {
		s.Available = No(reason, message)
	}
	if reason, message := where(Progressing, metav1.ConditionTrue); reason != "" {
		s.Progressing = Yes(reason, message)
	}
	if reason, message := where(Degraded, metav1.ConditionTrue); reason != "" {
		s.Degraded = Yes(reason, message)
	}
	// A paused CSV would not follow the next release.
	if reason, message := where(Paused, metav1.ConditionTrue); reason != "" {
		s.Upgradeable = No(reason, message)
	}
	for _, c := range components {
		if Enforces(c) && (!Ready(c) || VerdictOf(c.Conditions, Progressing).Status != metav1.ConditionFalse) {
			s.RolledOut = false
		}
	}
	return s
}

// Enforces reports whether a record is of a component that its instance means to keep.
func Enforces(c state.Component) bool { return VerdictOf(c.Conditions, InSync).Reason.Enforced() }

// Ready reports whether a component is in sync and available.
func Ready(c state.Component) bool {
	return VerdictOf(c.Conditions, InSync).Status == metav1.ConditionTrue && VerdictOf(c.Conditions, Available).Status == metav1.ConditionTrue
}
