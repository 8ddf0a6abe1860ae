package wiring

import (
	"context"
	"errors"
	"fmt"
	"net/http"

	"github.com/go-logr/logr"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"github.com/psm-project/psm/pkg/internal/election"
	"github.com/psm-project/psm/pkg/internal/kube"
)

// Run enforces the manifests on its own manager until ctx ends. No cluster error stops it.
//
// The manager runs no leader election and no servers. A manager cannot be restarted, so the caller keeps both running across terms.
func Run(ctx context.Context, c *kube.Client, config Config) error {
	restConfig, _ := c.Config()
	log := logr.FromContextOrDiscard(ctx)
	mgr, err := manager.New(restConfig, manager.Options{
		Scheme:         c.Scheme(),
		MapperProvider: func(*rest.Config, *http.Client) (meta.RESTMapper, error) { return c.RESTMapper(), nil },
		Metrics:        metricsserver.Options{BindAddress: "0"},
		Logger:         log.V(1),
	})
	if err != nil {
		return fmt.Errorf("create the manager: %w", err)
	}
	if err := add(mgr, c, config, log, func() bool { return errors.Is(context.Cause(ctx), election.ErrLost) }); err != nil {
		return err
	}
	return mgr.Start(ctx)
}
