package decode

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	"go.yaml.in/yaml/v3"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"
)

// writtenByServer has the fields of `kubectl get -o yaml` that the API server sets.
var writtenByServer = map[string]bool{
	"status":                              true,
	"metadata.uid":                        true,
	"metadata.resourceVersion":            true,
	"metadata.generation":                 true,
	"metadata.generateName":               true,
	"metadata.selfLink":                   true,
	"metadata.creationTimestamp":          true,
	"metadata.deletionTimestamp":          true,
	"metadata.deletionGracePeriodSeconds": true,
	"metadata.managedFields":              true,
	"metadata.finalizers":                 true,
	"metadata.ownerReferences":            true,
}

// writtenByOthers reports whether OLM or kubectl maintains a label or annotation.
// Enforcing one would start a fight, or make OLM take the CSV for a copy.
func writtenByOthers(key string) bool {
	switch key {
	case "olm.operatorGroup", "olm.operatorNamespace", "olm.targetNamespaces", "olm.managed", "olm.copiedFrom",
		"operatorframework.io/properties", "kubectl.kubernetes.io/last-applied-configuration":
		return true
	}
	return strings.HasPrefix(key, "olm.api.") || strings.HasPrefix(key, "olm.operatorframework.io/nonStatusCopyHash") ||
		strings.HasPrefix(key, "olm.operatorframework.io/statusCopyHash")
}

// isCopy reports whether OLM copied a CSV from another namespace. Call it before correct, which drops the label.
func isCopy(csv *v1alpha1.ClusterServiceVersion, root *yaml.Node) bool {
	origin := csv.Labels[v1alpha1.CopiedLabelKey]
	isMarked := (origin != "" && origin != csv.Namespace) || scalarAt(child(root, "status"), "reason") == string(v1alpha1.CSVReasonCopied)
	return isMarked && csv.Namespace != "" && csv.Namespace != placeholderNamespace
}

// placeholderNamespace is what operator-sdk writes for "any".
const placeholderNamespace = "placeholder"

func (f *filler) correct(csv *v1alpha1.ClusterServiceVersion, root *yaml.Node) {
	if csv.APIVersion != v1alpha1.ClusterServiceVersionAPIVersion {
		f.cosmetic.add(lineOf(root, "apiVersion"), "apiVersion",
			fmt.Sprintf("is %q; corrected to %s", csv.APIVersion, v1alpha1.ClusterServiceVersionAPIVersion))
	}
	csv.APIVersion, csv.Kind = v1alpha1.ClusterServiceVersionAPIVersion, v1alpha1.ClusterServiceVersionKind

	if csv.Namespace != "" && len(validation.IsDNS1123Label(csv.Namespace)) > 0 {
		f.notes.add(lineOf(root, "metadata.namespace"), "metadata.namespace", "is not a namespace name; psm's own namespace is used")
		csv.Namespace = ""
	}
	if csv.Namespace == placeholderNamespace {
		csv.Namespace = ""
	}

	drop := func(part string, keys map[string]string, unwanted func(string) bool) {
		if len(keys) == 0 {
			return
		}
		line := lineOf(root, "metadata."+part)
		for _, key := range slices.Sorted(maps.Keys(keys)) {
			if unwanted(key) {
				notes := f.notesFor(!strings.Contains(keys[key], "olm.maxOpenShiftVersion"))
				notes.add(line, "metadata."+part+"."+key, "dropped, because OLM or kubectl writes it")
				delete(keys, key)
			}
		}
	}
	drop("annotations", csv.Annotations, writtenByOthers)
	drop("labels", csv.Labels, func(key string) bool {
		return writtenByOthers(key) || strings.HasPrefix(key, "operators.coreos.com/")
	})
}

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
