package desired

import (
	"fmt"
	"time"

	"github.com/psm-project/psm/pkg/component"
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
}

// Component applies the settings to the manifest, and asks for all that the stock manager does with it.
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
