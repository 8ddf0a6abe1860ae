package health

import (
	"fmt"
	"slices"
	"strings"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"

	"github.com/psm-project/psm/pkg/internal/text"
)

func (o *Observation) available() Verdict {
	if blocked := o.blocked(); blocked != (Verdict{}) {
		return blocked
	}
	csv := o.CSV
	if err := o.Unread.Deployments; err != nil && csv.Phase != v1alpha1.CSVPhaseFailed {
		return Unknown(DetailMissing, fmt.Sprintf("the CSV is %s; %s", csv.Phase, cannotRead("Deployments", err)))
	}
	down := slices.DeleteFunc(slices.Clone(o.Workloads), Workload.available)
	if len(down) == 0 && csv.Phase != v1alpha1.CSVPhaseFailed && (len(o.Workloads) > 0 || csv.Phase == v1alpha1.CSVPhaseSucceeded) {
		return Yes(AsExpected, "")
	}
	if len(down) == 0 || o.Unread.Deployments != nil {
		return csv.phaseVerdict()
	}
	if cause := o.cause(down); cause != (Verdict{}) {
		return cause
	}
	// Events expire and pods are replaced, but the fault is the same one until it ends.
	if last := VerdictOf(o.Previous.Conditions, Available); last.Reason == WarningEvent || last.Reason == ContainerWaiting {
		return last
	}
	verdict := csv.phaseVerdict()
	if down[0].Deployment != nil || csv.Phase == v1alpha1.CSVPhaseSucceeded {
		verdict = No(DeploymentUnavailable, down[0].shortfall())
	}
	verdict.Message = joined("; ", verdict.Message, o.missingDetail(down))
	return verdict
}

func (w Workload) available() bool { return w.Deployment != nil && w.Deployment.Available }

func (w Workload) shortfall() string {
	if w.Deployment == nil {
		return fmt.Sprintf("Deployment %s does not exist", w.Name)
	}
	return fmt.Sprintf("Deployment %s has %d of %d pods available", w.Name, w.Deployment.Ready, w.Deployment.WantedPods)
}

// blocked returns what keeps OLM from running the CSV at all, if anything.
func (o *Observation) blocked() Verdict {
	const createGroup = "the namespace has no OperatorGroup; create one"
	switch csv := o.CSV; {
	case o.Unread.CSVs != nil:
		return Unknown(DetailMissing, cannotRead("CSVs", o.Unread.CSVs))
	case csv == nil && o.Sync.Reason == CopiedCSV:
		return No(CSVMissing, "there is only OLM's copy, which runs nothing here")
	case csv == nil:
		return No(CSVMissing, "the CSV does not exist")
	case csv.Terminating:
		return No(Terminating, "the CSV is being deleted")
	case csv.Phase == v1alpha1.CSVPhaseNone && o.LacksOperatorGroup:
		return No(NoOperatorGroup, "OLM has not touched the CSV, and "+createGroup)
	case csv.Phase == v1alpha1.CSVPhaseNone:
		return No(NotSeenByOLM, "OLM has not touched the CSV; check that olm-operator is running")
	case csv.Phase == v1alpha1.CSVPhaseSucceeded:
		return Verdict{}
	case csv.Reason == v1alpha1.CSVReasonNoOperatorGroup:
		return No(NoOperatorGroup, createGroup)
	case csv.Reason == v1alpha1.CSVReasonRequirementsNotMet || (csv.Phase == v1alpha1.CSVPhasePending && len(csv.Unmet) > 0):
		if len(csv.Unmet) == 0 {
			return No(RequirementsNotMet, joined(": ", "requirements are not met", csv.Message))
		}
		return No(RequirementsNotMet, "requirements are not met: "+text.List(csv.Unmet, 8))
	case csv.Phase == v1alpha1.CSVPhaseFailed && !csv.failedOnWorkload():
		return csv.phaseVerdict()
	}
	return Verdict{}
}

// failedOnWorkload reports whether the pods can tell more about a failure than OLM does.
func (c *CSV) failedOnWorkload() bool {
	return c.Reason == "" || c.Reason == v1alpha1.CSVReasonComponentUnhealthy || c.Reason == v1alpha1.CSVReasonInstallCheckFailed ||
		c.Reason == v1alpha1.CSVReasonAPIServiceResourceIssue
}

func (c *CSV) phaseVerdict() Verdict {
	message := joined(": ", "the CSV is "+string(c.Phase), string(c.Reason), c.Message)
	if c.Phase == v1alpha1.CSVPhaseFailed {
		return No(InstallFailed, message)
	}
	return No(Installing, message)
}

// cause returns the most specific reason that the workloads themselves give, if any.
func (o *Observation) cause(workloads []Workload) Verdict {
	for _, w := range workloads {
		for _, pod := range w.Pods {
			if pod.Troubled && pod.Waiting != "" {
				return No(ContainerWaiting, fmt.Sprintf("pod %s: %s", pod.Name, pod.Waiting))
			}
		}
	}
	var newest Event
	var verdict Verdict
	for _, s := range suspectsIn(workloads) {
		if event, found := o.Events[s.UID]; found && event.Supersedes(newest) {
			newest, verdict = event, No(WarningEvent, fmt.Sprintf("%s %s: %s", s.kind, s.Name, joined(": ", event.Reason, event.Message)))
		}
	}
	return verdict
}

// missingDetail tells having found no cause from not having been able to look.
func (o *Observation) missingDetail(down []Workload) string {
	switch {
	case o.Unread.Pods != nil:
		return cannotRead("pods", o.Unread.Pods)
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

func (o *Observation) progressing() Verdict {
	switch blocked := o.blocked(); {
	case blocked.Reason == DetailMissing:
		return blocked
	case blocked != (Verdict{}):
		return No(NotInstalled, "")
	}
	var reasons []string
	if o.CSV.Phase != v1alpha1.CSVPhaseSucceeded && o.CSV.Phase != v1alpha1.CSVPhaseFailed {
		reasons = append(reasons, "the CSV is "+string(o.CSV.Phase))
	}
	if err := o.Unread.Deployments; err != nil {
		if reasons == nil {
			return Unknown(DetailMissing, cannotRead("Deployments", err))
		}
		return Yes(RollingOut, reasons[0])
	}
	for _, w := range o.Workloads {
		switch d := w.Deployment; {
		case d == nil:
		case w.Wanted != nil && !d.Template.includes(w.Wanted):
			// The phase has no observedGeneration, so only the Deployment shows whether OLM has seen a new spec.
			reasons = append(reasons, fmt.Sprintf("Deployment %s does not have the CSV's spec yet", w.Name))
		case d.Rolling:
			reasons = append(reasons, fmt.Sprintf("Deployment %s is rolling out", w.Name))
		}
	}
	if reasons == nil {
		return No(AsExpected, "")
	}
	return Yes(RollingOut, strings.Join(reasons, "; "))
}
