package health

import (
	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/psm-project/psm/pkg/internal/state"
)

// Verdict is a condition without its type and time. The zero value means that there is none.
type Verdict struct {
	Status  metav1.ConditionStatus
	Reason  Reason
	Message string
}

// Yes is a Verdict with the status True.
func Yes(reason Reason, message string) Verdict {
	return Verdict{metav1.ConditionTrue, reason, message}
}

// No is a Verdict with the status False.
func No(reason Reason, message string) Verdict {
	return Verdict{metav1.ConditionFalse, reason, message}
}

// Unknown is a Verdict with the status Unknown.
func Unknown(reason Reason, message string) Verdict {
	return Verdict{metav1.ConditionUnknown, reason, message}
}

// Observation is all that is known of one component.
type Observation struct {
	// Sync and Dependencies are the findings of enforcement and of resolution.
	Sync, Dependencies Verdict
	Pause              *state.Pause

	// NoManifest is set when there is none to say what should be running.
	NoManifest bool
	// CSV is nil if there is none.
	CSV *CSV
	// LacksOperatorGroup is set when the namespace is known to have none.
	LacksOperatorGroup bool
	Workloads          []Workload
	// LoadBalancer is the Service that the manifest names, if any.
	LoadBalancer string
	// Services has that one, and those of the type LoadBalancer, by name.
	Services []*Service
	// Events has the newest Event that can explain each of the Suspects.
	Events map[types.UID]Event
	Unread Unread

	// Previous is the last assessment, perhaps by another process.
	Previous Assessment
}

// Unread has the error for each kind that could not be read. A pending kind is still being read for the first time.
type Unread struct {
	CSVs, Deployments, Pods, Services, Events error
	DeploymentsPending, ServicesPending       bool
}

// CSV is OLM's word on a CSV.
type CSV struct {
	Terminating bool
	Phase       v1alpha1.ClusterServiceVersionPhase
	Reason      v1alpha1.ConditionReason
	Message     string
	// Unmet names the requirements that OLM found missing.
	Unmet []string
}

// Ref identifies an object that Events may be about.
type Ref struct {
	Name string
	UID  types.UID
}

// Workload is one of a CSV's deployments.
type Workload struct {
	Name      string
	PodLabels map[string]string
	// Wanted is what the live CSV asks for, or nil if it lacks this deployment.
	Wanted *Template
	// Deployment is nil if there is none.
	Deployment  *Deployment
	ReplicaSets []Ref
	Pods        []*Pod
}
