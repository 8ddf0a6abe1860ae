// Package platform turns OpenShift's cluster configuration into the few facts that change a CSV.
package platform

import (
	configv1 "github.com/openshift/api/config/v1"

	"github.com/psm-project/psm/pkg/component"
)

// Platform is what psm knows of a cluster. A nil or empty field is unknown, and psm never guesses it.
type Platform struct {
	Topology component.Topology
	TLS      *TLS
}

// TopologyOf reads an Infrastructure. Every value except SingleReplica, even an unknown value, allows two replicas.
func TopologyOf(infrastructure *configv1.Infrastructure) component.Topology {
	if infrastructure.Status.ControlPlaneTopology == configv1.SingleReplicaTopologyMode {
		return component.SingleReplica
	}
	return component.HighlyAvailable
}
