package cluster

import (
	"context"
	"fmt"
	"net"
	"slices"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/psm-project/psm/pkg/internal/kube"
	"github.com/psm-project/psm/pkg/internal/resolve"
)

// OperatorGroup is what resolution needs of one.
type OperatorGroup struct{ excludesGlobal bool }

func operatorGroupOf(m *kube.Metadata) *OperatorGroup {
	return &OperatorGroup{m.Annotations["olm.operatorframework.io/exclude-global-namespace-resolution"] == "true"}
}

// WatchOperatorGroups follows a namespace's OperatorGroups.
func (c *Cluster) WatchOperatorGroups(ctx context.Context, namespace string, changed func()) *kube.Mirror[OperatorGroup] {
	query := kube.Select[kube.Metadata](c.api, operatorGroups, kube.Scope{Namespace: namespace})
	return follow(ctx, "OperatorGroups in "+namespace, query, kube.Handlers[OperatorGroup]{Refreshed: changed}, operatorGroupOf)
}

// wireCatalog stands in for the API module's type, which panics on `updateStrategy: {}` and on a source without an address yet.
type wireCatalog struct {
	kube.Metadata
	Spec struct {
		Address  string
		Priority int
	}
	Status struct {
		RegistryService struct{ ServiceName, ServiceNamespace, Port string }
	}
}

func (w *wireCatalog) reduce() *resolve.Catalog {
	if w.DeletionTimestamp != nil {
		return nil
	}
	catalog := &resolve.Catalog{Key: resolve.CatalogKey{Namespace: w.Namespace, Name: w.Name}, Priority: w.Spec.Priority, Address: w.Spec.Address}
	if s := w.Status.RegistryService; catalog.Address == "" && s.ServiceName != "" && s.ServiceNamespace != "" && s.Port != "" {
		catalog.Address = net.JoinHostPort(s.ServiceName+"."+s.ServiceNamespace+".svc", s.Port)
	}
	return catalog
}

// Catalogs lists, live, the catalogs that a namespace resolves against.
func (c *Cluster) Catalogs(ctx context.Context, namespace, globalNamespace string) ([]resolve.Catalog, error) {
	groups, err := kube.Select[kube.Metadata](c.api, operatorGroups, kube.Scope{Namespace: namespace}).All(ctx)
	if err != nil {
		return nil, fmt.Errorf("list the OperatorGroups in %s: %w", namespace, err)
	}
	namespaces := []string{namespace}
	excluded := slices.ContainsFunc(groups, func(m *kube.Metadata) bool { return operatorGroupOf(m).excludesGlobal })
	if !excluded && globalNamespace != namespace && globalNamespace != "" {
		namespaces = append(namespaces, globalNamespace)
	}
	var catalogs []resolve.Catalog
	for _, in := range namespaces {
		_, err := kube.Select[wireCatalog](c.api, catalogSources, kube.Scope{Namespace: in}).List(ctx, func(w *wireCatalog) {
			if catalog := w.reduce(); catalog != nil {
				catalog.Global = in != namespace
				catalogs = append(catalogs, *catalog)
			}
		})
		if err != nil {
			return nil, fmt.Errorf("list the CatalogSources in %s: %w", in, err)
		}
	}
	return catalogs, nil
}

// WatchCatalogs calls changed when a namespace's catalogs do. What they are is always listed anew.
func (c *Cluster) WatchCatalogs(ctx context.Context, namespace string, changed func()) {
	query := kube.Select[wireCatalog](c.api, catalogSources, kube.Scope{Namespace: namespace})
	follow(ctx, "CatalogSources in "+namespace, query, kube.Handlers[resolve.Catalog]{Refreshed: changed}, (*wireCatalog).reduce)
}

// WatchCopies follows the names and owned APIs of the CSVs that OLM has copied into a namespace.
func (c *Cluster) WatchCopies(ctx context.Context, namespace string, changed func()) *kube.Mirror[resolve.Neighbour] {
	query := kube.Select[wireCSV](c.api, csvs, kube.Scope{Namespace: namespace, Labels: v1alpha1.CopiedLabelKey})
	return follow(ctx, "copied CSVs in "+namespace, query, kube.Handlers[resolve.Neighbour]{Refreshed: changed},
		func(w *wireCSV) *resolve.Neighbour { return new(w.reduce(false).Neighbour) })
}

// Serves reports whether the API server serves an API.
func (c *Cluster) Serves(ctx context.Context, api resolve.API) (bool, error) {
	list, err := c.api.Discover(ctx, schema.GroupVersion{Group: api.Group, Version: api.Version})
	if apierrors.IsNotFound(err) {
		return false, nil
	}
	if err != nil {
		return false, err
	}
	return slices.ContainsFunc(list.APIResources, func(r metav1.APIResource) bool { return r.Kind == api.Kind && r.Version == "" }), nil
}
