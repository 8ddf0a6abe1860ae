package component

import (
	"fmt"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
)

// Topology says whether a cluster's control plane has one node or several.
type Topology string

// The topologies that psm tells apart.
const (
	HighlyAvailable Topology = "HighlyAvailable"
	SingleReplica   Topology = "SingleReplica"
)

// WithTopology gives every deployment one replica on a single node, and otherwise two on different nodes, replaced one at a time.
// It replaces the pod anti-affinity, and keeps other affinities and the strategy Recreate.
func WithTopology(topology Topology) Option {
	return func(csv *v1alpha1.ClusterServiceVersion) error {
		if topology != HighlyAvailable && topology != SingleReplica {
			return fmt.Errorf("unknown topology %q: use %s or %s", topology, HighlyAvailable, SingleReplica)
		}
		for _, d := range csv.Spec.InstallStrategy.StrategySpec.DeploymentSpecs {
			for _, option := range topologyOptions(topology, d) {
				if err := option(csv); err != nil {
					return err
				}
			}
		}
		return nil
	}
}

func topologyOptions(topology Topology, d v1alpha1.StrategyDeploymentSpec) []Option {
	// On one node the limits and the affinity are present and empty, as the
	// stock manager writes them. Leaving them out would roll the pods at takeover.
	replicas, limits, affinity := int32(1), &appsv1.RollingUpdateDeployment{}, &corev1.Affinity{}
	if own := d.Spec.Template.Spec.Affinity; own != nil {
		affinity.NodeAffinity, affinity.PodAffinity = own.NodeAffinity, own.PodAffinity
	}
	if topology == HighlyAvailable {
		replicas = 2
		limits.MaxUnavailable, limits.MaxSurge = new(intstr.FromInt32(1)), new(intstr.FromInt32(1))
		affinity.PodAntiAffinity = &corev1.PodAntiAffinity{
			RequiredDuringSchedulingIgnoredDuringExecution: []corev1.PodAffinityTerm{
				{TopologyKey: corev1.LabelHostname, LabelSelector: d.Spec.Selector},
			},
		}
	}
	options := []Option{WithReplicas(d.Name, replicas), WithAffinity(d.Name, affinity)}
	if d.Spec.Strategy.Type != appsv1.RecreateDeploymentStrategyType {
		options = append(options, WithRollingUpdateStrategy(d.Name, limits))
	}
	return options
}
