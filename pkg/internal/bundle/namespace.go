package bundle

import (
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/psm-project/psm/pkg/internal/desired"
)

// OperatorGroupName names the OperatorGroup that psm creates in a namespace without one.
const OperatorGroupName = "psm"

// operatorGroup targets the namespaces that were asked for, or else all, or else its own.
func operatorGroup(revision *desired.Revision) (*manifest, error) {
	all, own := []string{metav1.NamespaceAll}, []string{revision.CSV.Namespace}
	targets := revision.Bundle.TargetNamespaces
	switch {
	case targets != nil:
	case revision.Supports(all) == nil:
		targets = all
	default:
		targets = own
	}
	if err := revision.Supports(targets); err != nil {
		return nil, fmt.Errorf("%w; set spec.targetNamespaces in a Bundle document to fit", err)
	}
	group := generate(desired.PhaseOperatorGroup, kindOperatorGroup, revision.CSV.Namespace, OperatorGroupName)
	if !slices.Equal(targets, all) {
		group.Object["spec"] = map[string]any{"targetNamespaces": targets}
	}
	return group, nil
}
