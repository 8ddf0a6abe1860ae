package dependency

import (
	"context"
	"fmt"

	"github.com/psm-project/psm/pkg/internal/kube"
	"github.com/psm-project/psm/pkg/internal/resolve"
)

// AddressOf returns HOST:PORT of a CatalogSource's gRPC server.
func AddressOf(ctx context.Context, c *kube.Client, key resolve.CatalogKey) (string, error) {
	source := kube.Unstructured(kube.CatalogSourceKind, key)
	found, err := c.Find(ctx, key, source)
	if err != nil {
		return "", fmt.Errorf("read the CatalogSource %s: %w", key, err)
	}
	switch catalog := catalogOf(source); {
	case !found || catalog == nil:
		return "", fmt.Errorf("there is no CatalogSource %s; kubectl get catalogsources -A lists the CatalogSources", key)
	case catalog.Address == "":
		return "", fmt.Errorf("the CatalogSource %s is not ready: OLM has not given it an address yet", key)
	default:
		return catalog.Address, nil
	}
}
