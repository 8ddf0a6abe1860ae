// Package cluster has psm's operations on the API server, each named for what it is for.
package cluster

import (
	"fmt"

	configv1client "github.com/openshift/client-go/config/clientset/versioned/typed/config/v1"
	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	coordinationv1client "k8s.io/client-go/kubernetes/typed/coordination/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/psm-project/psm/pkg/internal/drift"
	"github.com/psm-project/psm/pkg/internal/kube"
)

// The kinds that psm touches. Knowing their paths spares it discovery, which an unavailable aggregated API can fail.
var (
	configMaps      = kube.Resource{Version: "v1", Plural: "configmaps", Kind: "ConfigMap"}
	events          = kube.Resource{Version: "v1", Plural: "events", Kind: "Event"}
	pods            = kube.Resource{Version: "v1", Plural: "pods", Kind: "Pod"}
	services        = kube.Resource{Version: "v1", Plural: "services", Kind: "Service"}
	serviceAccounts = kube.Resource{Version: "v1", Plural: "serviceaccounts", Kind: "ServiceAccount"}
	deployments     = kube.Resource{Group: "apps", Version: "v1", Plural: "deployments", Kind: "Deployment"}
	replicaSets     = kube.Resource{Group: "apps", Version: "v1", Plural: "replicasets", Kind: "ReplicaSet"}
	leases          = kube.Resource{Group: "coordination.k8s.io", Version: "v1", Plural: "leases", Kind: "Lease"}

	clusterRoles        = kube.Resource{Group: rbacGroup, Version: "v1", Plural: "clusterroles", Kind: "ClusterRole"}
	clusterRoleBindings = kube.Resource{Group: rbacGroup, Version: "v1", Plural: "clusterrolebindings", Kind: "ClusterRoleBinding"}

	csvs           = kube.Resource{Group: v1alpha1.GroupName, Version: "v1alpha1", Plural: "clusterserviceversions", Kind: "ClusterServiceVersion"}
	catalogSources = kube.Resource{Group: v1alpha1.GroupName, Version: "v1alpha1", Plural: "catalogsources", Kind: "CatalogSource"}
	subscriptions  = kube.Resource{Group: v1alpha1.GroupName, Version: "v1alpha1", Plural: "subscriptions", Kind: "Subscription"}
	operatorGroups = kube.Resource{Group: v1alpha1.GroupName, Version: "v1", Plural: "operatorgroups", Kind: "OperatorGroup"}
)

const rbacGroup = "rbac.authorization.k8s.io"

// Cluster is one API server, reached over one connection.
type Cluster struct {
	api       *kube.Client
	csvWriter client.Client
	openshift configv1client.ConfigV1Interface
	leases    coordinationv1client.LeasesGetter
}

// New sends no request.
func New(config *rest.Config) (*Cluster, error) {
	config = rest.CopyConfig(config)
	// The API server's priority and fairness paces psm. A client-side limit would make a repair wait behind reports.
	config.QPS, config.RateLimiter = -1, nil
	// A timeout here would cut every watch short. Each request sets its own.
	config.Timeout = 0
	config.WarningHandler, config.WarningHandlerWithContext = nil, rest.NoWarnings{}
	httpClient, err := rest.HTTPClientFor(config)
	if err != nil {
		return nil, fmt.Errorf("set up the connection to %s: %w", config.Host, err)
	}
	c := &Cluster{}
	if c.api, err = kube.NewClient(config, httpClient, drift.FieldManager); err != nil {
		return nil, err
	}
	if c.openshift, err = configv1client.NewForConfigAndClient(config, httpClient); err != nil {
		return nil, fmt.Errorf("create the OpenShift client: %w", err)
	}
	if c.leases, err = coordinationv1client.NewForConfigAndClient(config, httpClient); err != nil {
		return nil, fmt.Errorf("create the Lease client: %w", err)
	}
	scheme := runtime.NewScheme()
	if err := v1alpha1.AddToScheme(scheme); err != nil {
		return nil, fmt.Errorf("register the CSV type: %w", err)
	}
	mapper := meta.NewDefaultRESTMapper(nil)
	mapper.Add(v1alpha1.SchemeGroupVersion.WithKind(csvs.Kind), meta.RESTScopeNamespace)
	writer, err := client.New(config, client.Options{HTTPClient: httpClient, Scheme: scheme, Mapper: mapper})
	if err != nil {
		return nil, fmt.Errorf("create the CSV client: %w", err)
	}
	// psm learns what the server dropped from the answer, so the server need not look for unknown fields.
	c.csvWriter = client.WithFieldValidation(client.WithFieldOwner(writer, drift.FieldManager), "Ignore")
	return c, nil
}
