package component

// Labels that a manifest may carry to ask something of psm.
const (
	// LabelTopology, with the value TopologyFollow, has psm set each deployment's
	// replicas, rolling update and anti-affinity from the cluster's topology.
	LabelTopology = "psm.topology"
	// TopologyFollow is the only value of LabelTopology.
	TopologyFollow = "follow"
	// LabelLoadBalancer names the Service whose load balancer is part of the component's health.
	LabelLoadBalancer = "psm.load-balancer"
)

// Labels that psm puts on every CSV that it enforces.
const (
	// LabelManaged is always "true".
	LabelManaged = "psm.managed"
	// LabelInstance names the psm instance.
	LabelInstance = "psm.instance"
	// LabelInstanceNamespace is the namespace of that instance's Lease and state.
	LabelInstanceNamespace = "psm.instance-namespace"
)

// LabelComponent is on the CSV of a bundle, and has the name that the bundle's component goes by.
const LabelComponent = "psm.component"
