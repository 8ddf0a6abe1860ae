package dependency

import (
	"context"
	"fmt"
	"slices"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/psm-project/psm/pkg/internal/kube"
	"github.com/psm-project/psm/pkg/internal/observe"
	"github.com/psm-project/psm/pkg/internal/resolve"
)

// Subscribe creates a Subscription unless the namespace has one for the package, and reports whether it did.
func Subscribe(
	ctx context.Context, c *kube.Client, namespace string, install resolve.Install, approval v1alpha1.Approval, labels map[string]string,
) (bool, error) {
	existing, err := observe.ListSubscriptions(ctx, c, namespace)
	if err != nil || slices.ContainsFunc(existing, func(s resolve.Subscription) bool { return s.Package == install.Package }) {
		return false, err
	}
	// Name the Subscription after the package, so that the API server refuses a concurrent duplicate.
	name := install.Package
	if slices.ContainsFunc(existing, func(s resolve.Subscription) bool { return s.Name == name }) {
		name += "-psm"
	}
	subscription := kube.Unstructured(kube.SubscriptionKind, client.ObjectKey{Namespace: namespace, Name: name})
	subscription.SetLabels(labels)
	subscription.Object["spec"] = map[string]any{
		"name": install.Package, "channel": install.Channel, "installPlanApproval": string(approval),
		"source": install.Catalog.Name, "sourceNamespace": install.Catalog.Namespace,
	}
	if err := c.Create(ctx, subscription); err != nil {
		return false, fmt.Errorf("subscribe to package %s in %s: %w", install.Package, namespace, err)
	}
	return true, nil
}
