package dependency

import (
	"context"
	"fmt"
	"net"
	"slices"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/psm-project/psm/pkg/internal/kube"
	"github.com/psm-project/psm/pkg/internal/observe"
	"github.com/psm-project/psm/pkg/internal/resolve"
)

// NewCluster returns a Cluster that reads live.
func NewCluster(c *kube.Client) Cluster { return liveCluster{c} }

type liveCluster struct{ client *kube.Client }

func (c liveCluster) Catalogs(ctx context.Context, namespace, globalNamespace string) ([]resolve.Catalog, error) {
	groups := kube.UnstructuredList(kube.OperatorGroupKind)
	if err := c.client.List(ctx, groups, client.InNamespace(namespace)); err != nil {
		return nil, fmt.Errorf("list the OperatorGroups in %s: %w", namespace, err)
	}
	namespaces := []string{namespace}
	excluded := slices.ContainsFunc(groups.Items, func(u unstructured.Unstructured) bool { return observe.OperatorGroupOf(&u).ExcludesGlobal })
	if !excluded && globalNamespace != namespace && globalNamespace != "" {
		namespaces = append(namespaces, globalNamespace)
	}
	var catalogs []resolve.Catalog
	for _, in := range namespaces {
		sources := kube.UnstructuredList(kube.CatalogSourceKind)
		if err := c.client.List(ctx, sources, client.InNamespace(in)); err != nil {
			return nil, fmt.Errorf("list the CatalogSources in %s: %w", in, err)
		}
		for i := range sources.Items {
			if catalog := catalogOf(&sources.Items[i]); catalog != nil {
				catalog.Global = in != namespace
				catalogs = append(catalogs, *catalog)
			}
		}
	}
	return catalogs, nil
}

func (c liveCluster) Serves(ctx context.Context, api resolve.API) (bool, error) {
	return c.client.Serves(ctx, schema.GroupVersionKind{Group: api.Group, Version: api.Version, Kind: api.Kind})
}

func (c liveCluster) Subscriptions(ctx context.Context, namespace string) ([]resolve.Subscription, error) {
	return observe.ListSubscriptions(ctx, c.client, namespace)
}

// catalogSource replaces the API module's type, which panics on `updateStrategy: {}` and on a source that has no address yet.
type catalogSource struct {
	Spec struct {
		Address  string `json:"address"`
		Priority int    `json:"priority"`
	} `json:"spec"`
	Status struct {
		Service struct {
			Name      string `json:"serviceName"`
			Namespace string `json:"serviceNamespace"`
			Port      string `json:"port"`
		} `json:"registryService"`
	} `json:"status"`
}

// catalogOf returns nil for a CatalogSource that is being deleted.
func catalogOf(u *unstructured.Unstructured) *resolve.Catalog {
	if u.GetDeletionTimestamp() != nil {
		return nil
	}
	source := kube.Fields[catalogSource](u)
	catalog := &resolve.Catalog{Key: client.ObjectKeyFromObject(u), Priority: source.Spec.Priority, Address: source.Spec.Address}
	if s := source.Status.Service; catalog.Address == "" && s.Name != "" && s.Namespace != "" && s.Port != "" {
		catalog.Address = net.JoinHostPort(s.Name+"."+s.Namespace+".svc", s.Port)
	}
	return catalog
}

// ListCSVs reads a namespace's CSVs live and without their bodies, OLM's copies included.
func ListCSVs(ctx context.Context, c *kube.Client, namespace string) ([]*observe.CSV, error) {
	page := func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
		list := &kube.CSVList{}
		return list, c.List(ctx, list, client.InNamespace(namespace), client.Limit(options.Limit), client.Continue(options.Continue))
	}
	var csvs []*observe.CSV
	_, err := kube.Each(ctx, page, func(stored *kube.CSV) error {
		csvs = append(csvs, observe.CSVOf(stored, nil, false))
		return nil
	})
	if err != nil {
		return nil, fmt.Errorf("list the CSVs in %s: %w", namespace, err)
	}
	return csvs, nil
}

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
