package v1alpha1

// Catalog says which releases of a catalog psm follows.
type Catalog struct {
	// Source is the catalog's image, such as oci://registry.example/catalog:v4.20, or a CatalogSource of the cluster, such as
	// catalogsource://openshift-marketplace/community-operators. Only a Bundle document can name a folder instead.
	// +kubebuilder:validation:MaxLength=1024
	// +kubebuilder:validation:XValidation:rule="self.matches('^(oci://[^/.\\\\s]\\\\S*|catalogsource://[-a-z0-9]+/[-.a-z0-9]+)$')",message="write oci://IMAGE or catalogsource://NAMESPACE/NAME"
	// +kubebuilder:validation:XValidation:rule="!self.matches('^oci://[^/]*@[^/]*/')",message="remove the login from the reference, and name a Secret in pullSecret"
	Source string `json:"source"`
	// Package is the operator's package in the catalog.
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=253
	Package string `json:"package"`
	// Channel defaults to the package's default channel.
	// +optional
	// +kubebuilder:validation:MaxLength=253
	Channel string `json:"channel,omitempty"`
	// Version is the range of versions that psm may take, such as ">=1.2 <2" or "1.4.2". It defaults to any version.
	// +optional
	// +kubebuilder:validation:MaxLength=200
	Version string `json:"version,omitempty"`
	// Interval is how often psm checks the catalog for a change. It defaults to 10m.
	// +optional
	// +kubebuilder:validation:Pattern=`^([0-9]+(\.[0-9]+)?(ms|s|m|h))+$`
	Interval *string `json:"interval,omitempty"`
	// InstallDependencies has psm first install a missing dependency from the same catalog, as a component of its own.
	// +optional
	InstallDependencies bool `json:"installDependencies,omitempty"`
}

// Verify names the public keys that may sign an operator's images.
type Verify struct {
	// PublicKeys are PEM public keys, such as the content of cosign.pub.
	// +optional
	// +listType=atomic
	PublicKeys []string `json:"publicKeys,omitempty"`
	// Secret names a Secret in the operator's namespace. Each of its entries whose name ends in .pub holds PEM public keys.
	// +optional
	Secret string `json:"secret,omitempty"`
}
