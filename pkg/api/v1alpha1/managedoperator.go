package v1alpha1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// ManagedOperator declares one operator, which psm installs, repairs, upgrades and rolls back.
// Whoever may write a ManagedOperator is cluster-admin in effect, because a bundle can grant any right.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Cluster
// +kubebuilder:subresource:status
// +kubebuilder:validation:XValidation:rule="self.metadata.name.size() <= 63",message="the name becomes a label's value, and so may have at most 63 characters"
// +kubebuilder:printcolumn:name="Namespace",type=string,JSONPath=`.spec.namespace`
// +kubebuilder:printcolumn:name="Version",type=string,JSONPath=`.status.version`
// +kubebuilder:printcolumn:name="Ready",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].status`
// +kubebuilder:printcolumn:name="Reason",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].reason`
// +kubebuilder:printcolumn:name="Waiting",type=string,JSONPath=`.status.waiting.version`
// +kubebuilder:printcolumn:name="Paused until",type=string,JSONPath=`.status.pause.until`
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
// +kubebuilder:printcolumn:name="Message",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].message`,priority=1
// +kubebuilder:printcolumn:name="Image",type=string,JSONPath=`.status.image`,priority=1
type ManagedOperator struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitzero"`

	// Spec says which operator to run, and where.
	Spec ManagedOperatorSpec `json:"spec"`

	// Status says what runs, and why that is not what the spec asks for.
	// +optional
	// +kubebuilder:default={"observedGeneration":-1}
	Status ManagedOperatorStatus `json:"status,omitzero"`
}

// ManagedOperatorList is a list of ManagedOperators.
//
// +kubebuilder:object:root=true
type ManagedOperatorList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitzero"`

	Items []ManagedOperator `json:"items"`
}

// ManagedOperatorSpec is the spec of a Bundle document, with a namespace and a deletion policy.
type ManagedOperatorSpec struct {
	// Namespace is where the operator runs. psm creates the namespace if it is missing, and never deletes it. It cannot be changed.
	// +kubebuilder:validation:MaxLength=63
	// +kubebuilder:validation:Pattern=`^[a-z0-9]([-a-z0-9]*[a-z0-9])?$`
	// +kubebuilder:validation:XValidation:rule="self == oldSelf",message="psm moves no operator; delete this ManagedOperator, and create another"
	// +kubebuilder:validation:XValidation:rule="self != 'psm-system'",message="uninstalling psm deletes psm-system; choose another namespace"
	Namespace string `json:"namespace"`

	// DeletionPolicy says what deleting the ManagedOperator does. Delete, the default, removes the operator and keeps its CRDs and
	// custom resources. Keep leaves the operator running, and psm no longer repairs it.
	// After a change to Keep, wait for Ready before you delete the object, in case psm is not running.
	// +optional
	DeletionPolicy DeletionPolicy `json:"deletionPolicy,omitempty"`

	BundleSpec `json:",inline"`
}

// DeletionPolicy says what deleting a ManagedOperator does to its operator.
//
// +kubebuilder:validation:Enum=Delete;Keep
type DeletionPolicy string

// The deletion policies.
const (
	DeletionPolicyDelete DeletionPolicy = "Delete"
	DeletionPolicyKeep   DeletionPolicy = "Keep"
)

// The conditions that tools such as Flux and Helm judge a ManagedOperator by.
const (
	// ConditionReady is true when psm status --wait would pass for the observed generation.
	ConditionReady = "Ready"
	// ConditionReconciling is true during a rollout.
	ConditionReconciling = "Reconciling"
	// ConditionStalled is true after a refusal or a rollback, when waiting does not help.
	ConditionStalled = "Stalled"
)

// ManagedOperatorStatus is psm's report on a ManagedOperator. psm never reads it back.
type ManagedOperatorStatus struct {
	// ObservedGeneration is the generation that the status is about. It is -1 until psm has seen the object.
	// +optional
	ObservedGeneration int64 `json:"observedGeneration,omitempty"`

	// Version is the operator's installed version. During an upgrade, it is the old version until the new version has rolled out.
	// +optional
	Version string `json:"version,omitempty"`

	// CSV is the name of the installed version's ClusterServiceVersion.
	// +optional
	CSV string `json:"csv,omitempty"`

	// Image is the installed version's bundle image, by digest.
	// +optional
	Image string `json:"image,omitempty"`

	// Waiting is the release that psm has not put in force yet.
	// +optional
	Waiting *WaitingRelease `json:"waiting,omitempty"`
	// Pause is set while someone has stopped psm from writing the operator, with psm pause.
	// +optional
	Pause *Pause `json:"pause,omitempty"`

	// Conditions are Ready, Reconciling and Stalled, followed by the conditions that psm status shows.
	// +optional
	// +listType=map
	// +listMapKey=type
	Conditions []metav1.Condition `json:"conditions,omitempty"`
}

// WaitingRelease is a release that psm has not put in force yet.
type WaitingRelease struct {
	// Version is the release's version.
	Version string `json:"version"`
	// Digest is the digest of the release's bundle, as spec.rollout.approved takes it.
	// +optional
	Digest string `json:"digest,omitempty"`
	// Reason is that of the condition UpToDate, such as AwaitingApproval.
	Reason string `json:"reason"`
	// Message says what the release waits for.
	Message string `json:"message"`
	// Until is when the wait ends, if no person has to act.
	// +optional
	Until metav1.Time `json:"until,omitzero"`
	// NewRights describes the rights that the release would gain.
	// +optional
	// +listType=atomic
	NewRights []string `json:"newRights,omitempty"`
}

// Pause is a time in which psm does not write an operator.
type Pause struct {
	// By is the user who paused the operator.
	// +optional
	By string `json:"by,omitempty"`

	// Reason is the user's reason.
	// +optional
	Reason string `json:"reason,omitempty"`

	// Until is when the pause ends.
	// +optional
	Until metav1.Time `json:"until,omitzero"`
}
