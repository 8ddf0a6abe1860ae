package decode

import (
	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	corev1 "k8s.io/api/core/v1"
)

// applyDefaults sets the CSV CRD's defaults, or the manifest would always differ from the stored object.
func applyDefaults(csv *v1alpha1.ClusterServiceVersion) {
	for i := range csv.Spec.WebhookDefinitions {
		orDefault(&csv.Spec.WebhookDefinitions[i].ContainerPort, 443)
	}
	for i := range csv.Spec.InstallStrategy.StrategySpec.DeploymentSpecs {
		pod := &csv.Spec.InstallStrategy.StrategySpec.DeploymentSpecs[i].Spec.Template.Spec
		for j := range pod.Containers {
			defaultContainer(&pod.Containers[j])
		}
		for j := range pod.InitContainers {
			defaultContainer(&pod.InitContainers[j])
		}
		for j := range pod.EphemeralContainers {
			defaultContainer((*corev1.Container)(&pod.EphemeralContainers[j].EphemeralContainerCommon))
		}
		for j := range pod.Volumes {
			defaultVolume(&pod.Volumes[j])
		}
	}
}

func defaultContainer(c *corev1.Container) {
	for i := range c.Ports {
		orDefault(&c.Ports[i].Protocol, corev1.ProtocolTCP)
	}
	for _, probe := range []*corev1.Probe{c.LivenessProbe, c.ReadinessProbe, c.StartupProbe} {
		if probe != nil && probe.GRPC != nil {
			orDefault(&probe.GRPC.Service, new(""))
		}
	}
	for _, env := range c.Env {
		if env.ValueFrom != nil && env.ValueFrom.FileKeyRef != nil {
			orDefault(&env.ValueFrom.FileKeyRef.Optional, new(false))
		}
	}
}

func defaultVolume(v *corev1.Volume) {
	if v.AzureDisk != nil {
		orDefault(&v.AzureDisk.FSType, new("ext4"))
		orDefault(&v.AzureDisk.ReadOnly, new(false))
	}
	if v.ISCSI != nil {
		orDefault(&v.ISCSI.ISCSIInterface, "default")
	}
	if v.RBD != nil {
		orDefault(&v.RBD.Keyring, "/etc/ceph/keyring")
		orDefault(&v.RBD.RBDPool, "rbd")
		orDefault(&v.RBD.RadosUser, "admin")
	}
	if v.ScaleIO != nil {
		orDefault(&v.ScaleIO.FSType, "xfs")
		orDefault(&v.ScaleIO.StorageMode, "ThinProvisioned")
	}
}

func orDefault[T comparable](field *T, value T) {
	var unset T
	if *field == unset {
		*field = value
	}
}
