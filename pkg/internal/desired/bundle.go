package desired

// ImageScheme starts the source of a bundle that is an image.
const ImageScheme = "oci://"

// Bundle is what a revision has besides its CSV.
type Bundle struct {
	// Name is the component's: that of the Bundle document, or else the package's.
	Name string `json:"name"`
	// Image is the reference by digest that the bundle was pulled from. It is empty for a folder.
	Image string `json:"image,omitempty"`
	// TargetNamespaces is nil when any OperatorGroup that the CSV supports will do. One empty name means all namespaces.
	TargetNamespaces []string `json:"targetNamespaces,omitempty"`
	// Objects are in the order of their phases.
	Objects []*Object `json:"objects"`
	// Policy says how to roll the bundle out, and is no part of its digest.
	Policy Policy `json:"policy"`
}

// Policy is what a Bundle document allows. A nil field leaves the decision to the instance's flags.
type Policy struct {
	Adopt         *bool `json:"adopt,omitempty"`
	Rollback      *bool `json:"rollback,omitempty"`
	AllowDowntime *bool `json:"allowDowntime,omitempty"`
	// AllowDataLoss is the digest of the one revision that may erase values of custom resources.
	AllowDataLoss string `json:"allowDataLoss,omitempty"`
}
