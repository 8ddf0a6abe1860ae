package desired

import (
	"fmt"
	"slices"
	"time"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/psm-project/psm/pkg/component"
	"github.com/psm-project/psm/pkg/internal/drift"
)

// EmbeddedSource is the Source of the package server's component, and its name in --manifests.
const EmbeddedSource = "embedded"

// PackageServer has the settings that fit the package server's manifest to an installation.
type PackageServer struct {
	Name, Namespace string
	Image           string
	// Interval is how often the package server rereads its catalogs. Empty leaves its default.
	Interval        string
	GlobalNamespace string
	// NodeSelector replaces the manifest's unless it is nil.
	NodeSelector map[string]string
	// PriorityClass replaces the manifest's unless it is nil. An empty name means none.
	PriorityClass *string
	// Tolerate has the keys of NoSchedule taints that the pods tolerate besides the manifest's.
	Tolerate []string
	// KeepVersion leaves the version of a live CSV as it is, through IgnoreRules.
	KeepVersion bool
}

// IgnoreRules returns the rules that the settings add to the user's own.
func (s PackageServer) IgnoreRules() IgnoreRules {
	if !s.KeepVersion {
		return nil
	}
	// operator-sdk reads OLM's version from these two fields.
	name := Key{Namespace: s.Namespace, Name: s.Name}.String()
	return IgnoreRules{
		{Name: name, Pointer: drift.Pointer{"metadata", "labels", "olm.version"}},
		{Name: name, Pointer: drift.Pointer{"spec", "version"}},
	}
}

// Component builds the package server's revision, with the topology, TLS flags and prerequisites that the stock manager applies.
func (s PackageServer) Component(manifest string) (*Revision, error) {
	const name = "packageserver" // of both the deployment and its container
	options := []component.Option{
		component.WithName(s.Name),
		component.WithNamespace(s.Namespace),
		component.WithImage(name, name, s.Image),
		component.WithRunFlag(name, name, "--global-namespace", s.GlobalNamespace),
	}
	if s.Interval != "" {
		if interval, err := time.ParseDuration(s.Interval); err != nil || interval < 0 {
			return nil, fmt.Errorf("--interval is %q, which would crash the package server; give a duration such as 5m or 12h", s.Interval)
		}
		options = append(options, component.WithRunFlag(name, name, "--interval", s.Interval))
	}
	if s.NodeSelector != nil {
		options = append(options, component.WithNodeSelector(name, s.NodeSelector))
	}
	parsed, err := component.Parse(EmbeddedSource, []byte(manifest))
	if err != nil {
		return nil, err
	}
	csv, err := parsed.Desired(options...)
	if err != nil {
		return nil, err
	}
	deployments := csv.Spec.InstallStrategy.StrategySpec.DeploymentSpecs
	// WithImage has found the deployment.
	at := slices.IndexFunc(deployments, func(d v1alpha1.StrategyDeploymentSpec) bool { return d.Name == name })
	if err := s.setScheduling(&deployments[at].Spec.Template.Spec); err != nil {
		return nil, err
	}
	return &Revision{
		Source: EmbeddedSource, CSV: csv, FollowsTopology: true, Permanent: true,
		TLSFlagsFor: &Container{Deployment: name, Name: name},
		Prerequisites: []Prerequisite{
			{Kind: "ServiceAccount", Namespace: s.Namespace, Name: "olm-operator-serviceaccount"},
			{Kind: "ClusterRole", Name: "system:controller:operator-lifecycle-manager"},
			{Kind: "ClusterRoleBinding", Name: "olm-operator-binding-" + s.Namespace},
		},
	}, nil
}

func (s PackageServer) setScheduling(pod *corev1.PodSpec) error {
	if class := s.PriorityClass; class != nil {
		if reasons := validation.IsDNS1123Subdomain(*class); *class != "" && len(reasons) > 0 {
			return fmt.Errorf("--priority-class is %q; give a PriorityClass's name, or nothing for none: %s", *class, reasons[0])
		}
		pod.PriorityClassName = *class
	}
	for _, key := range s.Tolerate {
		if reasons := validation.IsQualifiedName(key); len(reasons) > 0 {
			return fmt.Errorf("--tolerate is %q; give only a taint's key, such as node-role.kubernetes.io/control-plane: %s", key, reasons[0])
		}
		toleration := corev1.Toleration{Key: key, Operator: corev1.TolerationOpExists, Effect: corev1.TaintEffectNoSchedule}
		if !slices.Contains(pod.Tolerations, toleration) {
			pod.Tolerations = append(pod.Tolerations, toleration)
		}
	}
	return nil
}
