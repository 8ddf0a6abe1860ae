package v1alpha1

import (
	"encoding/json"

	olm "github.com/operator-framework/api/pkg/operators/v1alpha1"
)

// BundleSpec says which bundle to install, and how. It is the spec of a Bundle document, and most of a ManagedOperator's.
type BundleSpec struct {
	// Source is the bundle's image, such as oci://registry.example/widget-bundle:1.2.0. psm checks a tag for a new image
	// every five minutes. Only a Bundle document can name a folder instead.
	// +kubebuilder:validation:MaxLength=1024
	// +kubebuilder:validation:XValidation:rule="self.matches('^oci://[^/.\\\\s]\\\\S*$')",message="write oci:// and an image reference; only a Bundle document can name a folder"
	// +kubebuilder:validation:XValidation:rule="!self.matches('^oci://[^/]*@[^/]*/')",message="remove the login from the reference, and name a Secret in pullSecret"
	Source string `json:"source"`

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
