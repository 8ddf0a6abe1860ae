package desired

import (
	"fmt"
	"slices"
	"strings"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/psm-project/psm/pkg/internal/text"
)

// FitsGroup says why an OperatorGroup with these target namespaces does not suit the revision. One empty name means all namespaces.
func (r *Revision) FitsGroup(targets []string) error {
	if r.Bundle != nil && r.Bundle.TargetNamespaces != nil && !sets.New(targets...).Equal(sets.New(r.Bundle.TargetNamespaces...)) {
		return fmt.Errorf("the OperatorGroup targets %s, and the bundle asks for %s; change one of them, or install into another namespace",
			describeTargets(targets), describeTargets(r.Bundle.TargetNamespaces))
	}
	if err := r.Supports(targets); err != nil {
		return fmt.Errorf("%w; change the OperatorGroup's targets, or install into another namespace", err)
	}
	return nil
}

// Supports says why the CSV's install modes do not allow these target namespaces.
func (r *Revision) Supports(targets []string) error {
	modes, err := v1alpha1.NewInstallModeSet(r.CSV.Spec.InstallModes)
	if err != nil {
		return fmt.Errorf("%s: spec.installModes: %w", r.CSV.Name, err)
	}
	if modes.Supports(r.CSV.Namespace, targets) == nil {
		return nil
	}
	var supported []string
	for _, mode := range r.CSV.Spec.InstallModes {
		if mode.Supported {
			supported = append(supported, string(mode.Type))
		}
	}
	offer := "no install mode"
	if len(supported) > 0 {
		offer = "only " + text.Line(strings.Join(supported, ", "), 200)
	}
	return fmt.Errorf("%s cannot watch %s from %s, since it supports %s", r.CSV.Name, describeTargets(targets), r.CSV.Namespace, offer)
}

func describeTargets(targets []string) string {
	switch {
	case len(targets) == 0:
		return "no namespace"
	case slices.Contains(targets, metav1.NamespaceAll):
		return "all namespaces"
	}
	return text.List(slices.Sorted(slices.Values(targets)), 10)
}
