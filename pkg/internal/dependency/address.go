package dependency

import (
	"context"
	"fmt"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/psm-project/psm/pkg/internal/kube"
	"github.com/psm-project/psm/pkg/internal/resolve"
)

// AddressOf returns HOST:PORT of a CatalogSource's gRPC server.
func AddressOf(ctx context.Context, c *kube.Client, key resolve.CatalogKey) (string, error) {
	// psm's roles allow a list of CatalogSources, and no get.
	sources := kube.UnstructuredList(kube.CatalogSourceKind)
	if err := c.List(ctx, sources, client.InNamespace(key.Namespace), client.MatchingFields{"metadata.name": key.Name}); err != nil {
		return "", fmt.Errorf("read the CatalogSource %s: %w", key, err)
	}
	var catalog *resolve.Catalog
	if len(sources.Items) > 0 {
		catalog = catalogOf(&sources.Items[0])
	}
	switch {
	case catalog == nil:
		return "", fmt.Errorf("there is no CatalogSource %s; kubectl get catalogsources -A lists the CatalogSources", key)
	case catalog.Address == "":
		return "", fmt.Errorf("the CatalogSource %s is not ready: OLM has not given it an address yet", key)
	default:
		return catalog.Address, nil
	}
}
