package cluster

import (
	"context"
	"fmt"
	"slices"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/psm-project/psm/pkg/internal/kube"
	"github.com/psm-project/psm/pkg/internal/resolve"
)

type wireSubscription struct {
	kube.Metadata
	Spec struct {
		Package          string            `json:"name"`
		Channel          string            `json:"channel"`
		Catalog          string            `json:"source"`
		CatalogNamespace string            `json:"sourceNamespace"`
		Approval         v1alpha1.Approval `json:"installPlanApproval"`
	} `json:"spec"`
}

// Subscribe creates a Subscription unless the namespace has one for the package, and reports whether it did.
func (c *Cluster) Subscribe(
	ctx context.Context, namespace string, install resolve.Install, approval v1alpha1.Approval, labels map[string]string,
) (bool, error) {
	existing, err := kube.Select[wireSubscription](c.api, subscriptions, kube.Scope{Namespace: namespace}).All(ctx)
	if err != nil {
		return false, fmt.Errorf("list the Subscriptions in %s: %w", namespace, err)
	}
	if slices.ContainsFunc(existing, func(s *wireSubscription) bool { return s.Spec.Package == install.Package }) {
		return false, nil
	}
	// A name that follows from the package makes the server refuse a duplicate that another writer races in.
	s := &wireSubscription{Metadata: kube.Metadata{
		TypeMeta: subscriptions.TypeMeta(), ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: install.Package, Labels: labels},
	}}
	if slices.ContainsFunc(existing, func(other *wireSubscription) bool { return other.Name == s.Name }) {
		s.Name += "-psm"
	}
	s.Spec.Package, s.Spec.Channel, s.Spec.Approval = install.Package, install.Channel, approval
	s.Spec.Catalog, s.Spec.CatalogNamespace = install.Catalog.Name, install.Catalog.Namespace
	if _, err := kube.Create(ctx, c.api, subscriptions, s); err != nil {
		return false, fmt.Errorf("subscribe to package %s in %s: %w", install.Package, namespace, err)
	}
	return true, nil
}
