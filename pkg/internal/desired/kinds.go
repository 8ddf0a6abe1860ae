package desired

import (
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"
)

// Kind is a kind that a bundle's objects can have.
type Kind struct {
	schema.GroupKind
	Namespaced bool
	// Optional is set when a cluster may lack the kind's API.
	Optional bool
}

const (
	rbacGroup       = "rbac.authorization.k8s.io"
	monitoringGroup = "monitoring.coreos.com"
	consoleGroup    = "console.openshift.io"
)

// Kinds has what the bundle format allows besides the CSV, and the Namespace and OperatorGroup that psm adds. It is read-only.
var Kinds = []Kind{
	{GroupKind: schema.GroupKind{Kind: "Namespace"}},
	{GroupKind: schema.GroupKind{Group: "apiextensions.k8s.io", Kind: "CustomResourceDefinition"}},
	{GroupKind: schema.GroupKind{Kind: "ServiceAccount"}, Namespaced: true},
	{GroupKind: schema.GroupKind{Group: rbacGroup, Kind: "ClusterRole"}},
	{GroupKind: schema.GroupKind{Group: rbacGroup, Kind: "ClusterRoleBinding"}},
	{GroupKind: schema.GroupKind{Group: rbacGroup, Kind: "Role"}, Namespaced: true},
	{GroupKind: schema.GroupKind{Group: rbacGroup, Kind: "RoleBinding"}, Namespaced: true},
	{GroupKind: schema.GroupKind{Kind: "ConfigMap"}, Namespaced: true},
	{GroupKind: schema.GroupKind{Kind: "Secret"}, Namespaced: true},
	{GroupKind: schema.GroupKind{Kind: "Service"}, Namespaced: true},
	{GroupKind: schema.GroupKind{Group: "networking.k8s.io", Kind: "NetworkPolicy"}, Namespaced: true},
	{GroupKind: schema.GroupKind{Group: "policy", Kind: "PodDisruptionBudget"}, Namespaced: true},
	{GroupKind: schema.GroupKind{Group: "scheduling.k8s.io", Kind: "PriorityClass"}},
	{GroupKind: schema.GroupKind{Group: "autoscaling.k8s.io", Kind: "VerticalPodAutoscaler"}, Namespaced: true, Optional: true},
	{GroupKind: schema.GroupKind{Group: monitoringGroup, Kind: "PodMonitor"}, Namespaced: true, Optional: true},
	{GroupKind: schema.GroupKind{Group: monitoringGroup, Kind: "PrometheusRule"}, Namespaced: true, Optional: true},
	{GroupKind: schema.GroupKind{Group: monitoringGroup, Kind: "ServiceMonitor"}, Namespaced: true, Optional: true},
	{GroupKind: schema.GroupKind{Group: consoleGroup, Kind: "ConsoleCLIDownload"}, Optional: true},
	{GroupKind: schema.GroupKind{Group: consoleGroup, Kind: "ConsoleLink"}, Optional: true},
	{GroupKind: schema.GroupKind{Group: consoleGroup, Kind: "ConsolePlugin"}, Optional: true},
	{GroupKind: schema.GroupKind{Group: consoleGroup, Kind: "ConsoleQuickStart"}, Optional: true},
	{GroupKind: schema.GroupKind{Group: consoleGroup, Kind: "ConsoleYAMLSample"}, Optional: true},
	{GroupKind: schema.GroupKind{Group: "operators.coreos.com", Kind: "OperatorGroup"}, Namespaced: true},
}

// KindIndex returns the position of a kind in Kinds, or -1. Kind names are unique there.
func KindIndex(name string) int {
	return slices.IndexFunc(Kinds, func(k Kind) bool { return k.Kind == name })
}

// IsOptional reports whether an object's API may be absent from a cluster.
func IsOptional(object Ref) bool {
	return slices.ContainsFunc(Kinds, func(kind Kind) bool { return kind.Optional && kind.GroupKind == object.GroupVersionKind().GroupKind() })
}
