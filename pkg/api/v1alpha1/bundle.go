package v1alpha1

import (
	"encoding/json"

	olm "github.com/operator-framework/api/pkg/operators/v1alpha1"
	corev1 "k8s.io/api/core/v1"
)

// BundleSpec says which bundle to install, and how. It is the spec of a Bundle document, and most of a ManagedOperator's.
//
// +kubebuilder:validation:XValidation:rule="has(self.source) != has(self.catalog)",message="set either source or catalog"
type BundleSpec struct {
	// Source is the bundle's image, such as oci://registry.example/widget-bundle:1.2.0. psm checks a tag for a new image
	// every five minutes. Only a Bundle document can name a folder instead.
	// +optional
	// +kubebuilder:validation:MaxLength=1024
	// +kubebuilder:validation:XValidation:rule="self.matches('^oci://[^/.\\\\s]\\\\S*$')",message="write oci:// and an image reference; only a Bundle document can name a folder"
	// +kubebuilder:validation:XValidation:rule="!self.matches('^oci://[^/]*@[^/]*/')",message="remove the login from the reference, and name a Secret in pullSecret"
	Source string `json:"source,omitempty"`
	// Catalog has psm follow a channel of a catalog, in place of Source.
	// +optional
	Catalog *Catalog `json:"catalog,omitempty"`
	// Verify has psm take only images that one of these keys has signed.
	// +optional
	Verify *Verify `json:"verify,omitempty"`

	// TargetNamespaces are the namespaces that the operator watches. [""] means all namespaces. By default psm uses the
	// namespace's OperatorGroup, or else the widest install mode that the bundle supports.
	// +optional
	// +listType=atomic
	TargetNamespaces []string `json:"targetNamespaces,omitempty"`

	// Config changes the operator's Deployments, as the config of a Subscription does.
	// +optional
	Config *olm.SubscriptionConfig `json:"config,omitempty"`

	// Patches change the bundle's manifests, in order, before Config is applied.
	// +optional
	// +listType=atomic
	Patches []Patch `json:"patches,omitempty"`

	// PullSecret names a Secret in the operator's namespace, with a login for the registry, a CA in the key ca.crt, or both.
	// By default psm uses the Secret that its flag --pull-secret names.
	// +optional
	PullSecret string `json:"pullSecret,omitempty"`

	// ImagePullSecrets name Secrets in the operator's namespace, with which the kubelet pulls the images of the operator's pods.
	// +optional
	// +listType=atomic
	ImagePullSecrets []corev1.LocalObjectReference `json:"imagePullSecrets,omitempty"`
	// Adopt lets psm take over objects that exist with other content, and replace an operator of another package.
	// It defaults to psm's flag --adopt.
	// +optional
	Adopt *bool `json:"adopt,omitempty"`

	// Rollout says how psm goes from one release to the next.
	// +optional
	Rollout Rollout `json:"rollout,omitzero"`
}

// Rollout says how psm goes from one release to the next.
type Rollout struct {
	// Rollback has psm go back to the last good release when a new release is not good in time.
	// It defaults to true in a ManagedOperator, and to psm's flag --rollback in a Bundle document.
	// +optional
	Rollback *bool `json:"rollback,omitempty"`

	// HealthyFor is how long a release must run completely to be good, such as 90s or 5m. It defaults to psm's flag --healthy-for.
	// +optional
	// +kubebuilder:validation:Pattern=`^([0-9]+(\.[0-9]+)?(ms|s|m|h))+$`
	HealthyFor *string `json:"healthyFor,omitempty"`

	// AllowDowntime lets a rollout go on that cannot keep a pod serving, such as one that changes a Deployment's selector.
	// It defaults to psm's flag --allow-downtime.
	// +optional
	AllowDowntime *bool `json:"allowDowntime,omitempty"`

	// AllowDataLoss is the digest of the one revision that may erase values of custom resources. The status of a held revision gives the digest.
	// +optional
	AllowDataLoss string `json:"allowDataLoss,omitempty"`
	// Approval says which of the releases that psm picks, or that a moved tag brings, wait for psm approve: none with Automatic,
	// the default, all with Manual, and with NewRights those that gain rights.
	// +optional
	Approval Approval `json:"approval,omitempty"`
	// Approved approves one release through git. It is the digest that status.waiting gives.
	// +optional
	// +kubebuilder:validation:Pattern=`^sha256:[0-9a-f]{64}$`
	Approved string `json:"approved,omitempty"`
	// MinAge is how long a release that psm picks, or that a moved tag brings, waits after psm has first seen it, such as 48h.
	// +optional
	// +kubebuilder:validation:Pattern=`^([0-9]+(\.[0-9]+)?(ms|s|m|h))+$`
	MinAge *string `json:"minAge,omitempty"`
	// Windows are the times in which an upgrade may start. By default an upgrade may start at any time.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=20
	Windows []Window `json:"windows,omitempty"`
}

// Approval says which releases wait for a person.
//
// +kubebuilder:validation:Enum=Automatic;Manual;NewRights
type Approval string

// The kinds of approval.
const (
	ApprovalAutomatic Approval = "Automatic"
	ApprovalManual    Approval = "Manual"
	ApprovalNewRights Approval = "NewRights"
)

// Window is a recurring time in which an upgrade may start.
type Window struct {
	// Schedule is the window's start in cron's five fields, such as "0 2 * * 6" for 02:00 on Saturdays.
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=200
	Schedule string `json:"schedule"`
	// Duration is how long the window stays open, such as 4h.
	// +kubebuilder:validation:Pattern=`^([0-9]+(\.[0-9]+)?(ms|s|m|h))+$`
	Duration string `json:"duration"`
	// TimeZone is the schedule's zone, such as Europe/Berlin. It defaults to UTC.
	// +optional
	TimeZone string `json:"timeZone,omitempty"`
}

// Patch changes the bundle's manifests that its target selects.
type Patch struct {
	// Target selects the manifests to change.
	Target PatchTarget `json:"target"`

	// Patch is a list for a JSON patch, a mapping for a JSON merge patch, or a string with either as YAML.
	// +kubebuilder:validation:Schemaless
	// +kubebuilder:pruning:PreserveUnknownFields
	Patch json.RawMessage `json:"patch"`
}

// PatchTarget selects manifests. A field that is empty matches every manifest.
type PatchTarget struct {
	// Group is the manifests' API group, such as apps.
	// +optional
	Group string `json:"group,omitempty"`

	// Version is the manifests' API version, such as v1.
	// +optional
	Version string `json:"version,omitempty"`

	// Kind is the manifests' kind, such as ClusterServiceVersion.
	// +kubebuilder:validation:MinLength=1
	Kind string `json:"kind"`

	// Name is the manifest's name.
	// +optional
	Name string `json:"name,omitempty"`
}
