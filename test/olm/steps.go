package olm

import "github.com/operator-framework/api/pkg/operators/v1alpha1"

// Controller names who takes a Step.
type Controller string

// The controllers of the model.
const (
	OLMOperator          Controller = "olm-operator"
	DeploymentController Controller = "deployment-controller"
	Kubelet              Controller = "kubelet"
	GarbageCollector     Controller = "garbage-collector"
)

// Step is one sync of the named object by a controller. Steps may be taken in any order.
type Step struct {
	Controller Controller
	Name       string
}

// Steps returns the steps that there are, for a property test to draw from. It is never empty, but a step may change nothing.
func (n *Namespace) Steps() []Step {
	var steps []Step
	for _, csv := range n.CSVs {
		steps = append(steps, Step{OLMOperator, csv.Name})
	}
	for _, deployment := range n.Deployments {
		steps = append(steps, Step{DeploymentController, deployment.Spec.Name}, Step{Kubelet, deployment.Spec.Name})
	}
	return append(steps, Step{Controller: GarbageCollector})
}

// Take takes a step.
func (n *Namespace) Take(step Step) {
	switch step.Controller {
	case OLMOperator:
		n.SyncCSV(step.Name)
	case DeploymentController:
		n.SyncDeployment(step.Name)
	case Kubelet:
		n.StartPods(step.Name)
	case GarbageCollector:
		n.CollectGarbage()
	}
}

// Settle takes rounds of steps until a state comes again, and calls the checks after each step. The controllers of Kubernetes go first, as
// they are the quicker. It returns false if OLM is not at rest but in a loop, as it is over a changed selector or an owner conflict.
func (n *Namespace) Settle(checks ...func()) (atRest bool) {
	seen := map[string]bool{}
	for state := n.String(); !seen[state]; {
		seen[state] = true
		steps := n.Steps()
		csvs := len(n.CSVs)
		for _, step := range append(steps[csvs:], steps[:csvs]...) {
			n.Take(step)
			for _, check := range checks {
				check()
			}
		}
		previous := state
		state = n.String()
		atRest = state == previous
	}
	return atRest
}

// ExceedProgressDeadlines lets progressDeadlineSeconds pass for each Deployment whose rollout is not complete.
func (n *Namespace) ExceedProgressDeadlines() {
	for _, deployment := range n.Deployments {
		if deployment.Observed() && !deployment.RolledOut() && !deployment.Status.DeadlineExceeded {
			deployment.Status.DeadlineExceeded = true
			n.queueOwners(deployment)
		}
	}
}

// Resync lets five minutes pass for OLM: it queues every CSV, and gives up on those that are Installing.
func (n *Namespace) Resync() {
	for _, csv := range n.CSVs {
		csv.Queued, csv.InstallTimedOut = true, csv.Status.Phase == v1alpha1.CSVPhaseInstalling
	}
}
