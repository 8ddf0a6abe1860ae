package health

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/psm-project/psm/pkg/internal/text"
)

func (o *Observation) available() Condition {
	if blocked := o.blocked(); blocked != (Condition{}) {
		return blocked
	}
	csv := o.CSV
	if err := o.Unread.Deployments; err != nil && csv.Phase != v1alpha1.CSVPhaseFailed {
		return Unknown(DetailMissing, fmt.Sprintf("the CSV is %s; %s", csv.Phase, cannotRead("Deployments", err)))
	}
	down := slices.DeleteFunc(slices.Clone(o.Workloads), Workload.available)
	switch {
	case o.Unread.Deployments != nil:
		return csv.phaseCondition()
	case len(down) > 0:
		return o.whyDown(down)
	case o.Predecessor != nil && csv.Phase != v1alpha1.CSVPhaseSucceeded:
		condition := cmp.Or(o.cause(o.unsettled()), csv.phaseCondition())
		condition.Message += "; the pods of " + o.Predecessor.Name + " serve meanwhile"
		return condition
	case csv.apisNotInstalled() || len(o.UnavailableAPIs) > 0:
		return No(APIUnavailable, text.Join("; ", append(slices.Clone(o.UnavailableAPIs), csv.summary())...))
	case csv.Phase == v1alpha1.CSVPhaseFailed || (len(o.Workloads) == 0 && csv.Phase != v1alpha1.CSVPhaseSucceeded):
		return csv.phaseCondition()
	case len(o.BrokenConversions) > 0:
		return No(ConversionFailed, text.Join("; ", slices.Compact(o.BrokenConversions)...))
	case apierrors.IsForbidden(o.Unread.APIs):
		return Yes(AsExpected, "its CRDs and APIServices are not checked, for lack of a right: "+o.Unread.APIs.Error())
	case o.Unread.APIs != nil:
		return Unknown(DetailMissing, cannotRead("its CRDs and APIServices", o.Unread.APIs))
	}
	return Yes(AsExpected, "")
}

func (o *Observation) whyDown(down []Workload) Condition {
	first := down[0]
	if d := first.Deployment; d != nil && d.WantedPods == 0 && first.Replicas > 0 {
		return No(ScaledToZero, fmt.Sprintf("Deployment %s has been scaled to zero by %s", first.Name, d.Scaler))
	}
	if cause := o.cause(down); cause != (Condition{}) {
		return cause
	}
	// Keep the last cause while the fault lasts, since Events expire and pods are replaced.
	if last := ConditionOf(o.Previous.Conditions, Available); last.Reason == WarningEvent || last.Reason == ContainerWaiting {
		return last
	}
	condition := o.CSV.phaseCondition()
	if first.Deployment != nil || o.CSV.Phase == v1alpha1.CSVPhaseSucceeded {
		condition = No(DeploymentUnavailable, text.Join("; ", first.shortfall(), o.missingDetail(down), o.CSV.summary()))
	}
	return condition
}

// apisNotInstalled matches OLM's message for a broken APIService or webhook, because OLM has no reason code for them.
func (c *CSV) apisNotInstalled() bool {
	message := strings.ToLower(c.Message)
	return c.Phase != v1alpha1.CSVPhaseSucceeded &&
		(strings.Contains(message, "apiservices not installed") || strings.Contains(message, "webhooks not installed"))
}

func (w Workload) available() bool {
	return w.Deployment != nil && w.Deployment.Available && (w.Deployment.WantedPods > 0 || w.Replicas == 0)
}

func (w Workload) shortfall() string {
	if w.Deployment == nil {
		return fmt.Sprintf("Deployment %s does not exist", w.Name)
	}
	return fmt.Sprintf("Deployment %s has %d of %d pods available", w.Name, w.Deployment.Ready, w.Deployment.WantedPods)
}

// blocked returns what keeps OLM from running the CSV at all, if anything.
func (o *Observation) blocked() Condition {
	const createGroup = "the namespace has no OperatorGroup; create one"
	switch csv := o.CSV; {
	case o.Unread.CSVs != nil:
		return Unknown(DetailMissing, cannotRead("CSVs", o.Unread.CSVs))
	case csv == nil && o.Copied:
		return No(CSVMissing, "there is only OLM's copy, which runs nothing here")
	case csv == nil:
		return No(CSVMissing, "the CSV does not exist")
	case csv.Terminating:
		return No(Terminating, "the CSV is being deleted")
	case csv.Phase == v1alpha1.CSVPhaseNone && o.LacksOperatorGroup:
		return No(NoOperatorGroup, "OLM has not touched the CSV, and "+createGroup)
	case csv.Phase == v1alpha1.CSVPhaseNone:
		return No(NotSeenByOLM, "OLM has not touched the CSV yet; if that lasts, check that olm-operator is running")
	case csv.Phase == v1alpha1.CSVPhaseReplacing && o.Successor == nil:
		return No(NoSuccessor, "OLM has left the CSV in Replacing and no longer repairs it, although its successor is gone")
	case csv.Phase == v1alpha1.CSVPhaseSucceeded && len(o.MissingCRDs) > 0:
		return No(CRDMissing, "these CRDs, which the CSV owns, do not exist: "+text.List(o.MissingCRDs, 8))
	case csv.Phase == v1alpha1.CSVPhaseSucceeded:
		return Condition{}
	case csv.Reason == v1alpha1.CSVReasonNoOperatorGroup:
		return No(NoOperatorGroup, createGroup)
	case csv.Reason == v1alpha1.CSVReasonRequirementsNotMet || (csv.Phase == v1alpha1.CSVPhasePending && len(csv.Unmet) > 0):
		if len(csv.Unmet) == 0 {
			return No(RequirementsNotMet, text.Join(": ", "requirements are not met", csv.Message))
		}
		return No(RequirementsNotMet, "requirements are not met: "+text.List(csv.Unmet, 8))
	case csv.Phase == v1alpha1.CSVPhaseFailed && !csv.failedOnWorkload():
		return csv.phaseCondition()
	}
	return Condition{}
}

func (c *CSV) failedOnWorkload() bool {
	return c.Reason == "" || c.Reason == v1alpha1.CSVReasonComponentUnhealthy || c.Reason == v1alpha1.CSVReasonInstallCheckFailed ||
		c.Reason == v1alpha1.CSVReasonAPIServiceResourceIssue || c.apisNotInstalled()
}

func (c *CSV) summary() string {
	if c.Phase == v1alpha1.CSVPhaseSucceeded {
		return ""
	}
	return text.Join(": ", "the CSV is "+string(c.Phase), string(c.Reason), c.Message)
}

func (c *CSV) phaseCondition() Condition {
	if c.Phase == v1alpha1.CSVPhaseFailed {
		return No(InstallFailed, c.summary())
	}
	return No(Installing, c.summary())
}

// cause returns the most specific reason that the workloads themselves give, if any.
func (o *Observation) cause(workloads []Workload) Condition {
	for _, w := range workloads {
		for _, pod := range w.Pods {
			if pod.Waiting != "" {
				return No(ContainerWaiting, fmt.Sprintf("pod %s: %s", pod.Name, pod.Waiting))
			}
		}
	}
	var newest Event
	var condition Condition
	for _, s := range suspectsIn(workloads) {
		if event, found := o.Events[s.UID]; found && event.Supersedes(newest) {
			newest, condition = event, No(WarningEvent, fmt.Sprintf("%s %s: %s", s.kind, s.Name, text.Join(": ", event.Reason, event.Message)))
		}
	}
	return condition
}

func (o *Observation) missingDetail(down []Workload) string {
	switch {
	case o.Unread.Pods != nil:
		return cannotRead("pods", o.Unread.Pods)
	case errors.Is(o.Unread.Events, ErrBeingRead):
	case o.Unread.Events != nil:
		return cannotRead("Events", o.Unread.Events)
	case len(suspectsIn(down)) > 0:
		return "no Warning Event explains it"
	}
	return ""
}

func cannotRead(what string, err error) string {
	return fmt.Sprintf("detail is missing, because psm cannot read %s: %v", what, err)
}
