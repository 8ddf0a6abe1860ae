package cli

import (
	"context"
	"fmt"
	"os"
	"time"

	"github.com/go-logr/logr"
	"github.com/prometheus/client_golang/prometheus"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/psm-project/psm/pkg/component"
	"github.com/psm-project/psm/pkg/internal/cluster"
	"github.com/psm-project/psm/pkg/internal/election"
	"github.com/psm-project/psm/pkg/internal/engine"
)

// whileLeading runs lead whenever this process holds the instance's Lease.
func whileLeading(ctx context.Context, c *cluster.Cluster, config engine.Config, registry *prometheus.Registry, lead func(context.Context) error) error {
	host, err := os.Hostname()
	if err != nil {
		return fmt.Errorf("name this replica: %w", err)
	}
	changed := make(chan struct{}, 1)
	holders := c.WatchLease(ctx, config.Owner, func() { signal(changed) })
	e := &election.Election{
		Lock:    c.Lock(config.Owner, host+"_"+string(uuid.NewUUID())),
		Timings: election.TimingsFor(topologyAtStart(ctx, c, config.Topology)),
		Changed: changed,
		Holder: func() (string, bool) {
			if holder := holders.Get(config.Owner.Lease()); holder != nil {
				return *holder, holders.Err() == nil
			}
			return "", holders.Err() == nil
		},
	}
	leading := prometheus.NewGauge(prometheus.GaugeOpts{Name: "psm_leader", Help: "1 while this replica holds the Lease, 0 on a standby."})
	registry.MustRegister(leading)
	return e.Run(ctx, func(ctx context.Context) error {
		leading.Set(1)
		defer leading.Set(0)
		return lead(ctx)
	})
}

// topologyAtStart only picks the Lease's timings, so unlike for a CSV, a guess does no harm.
func topologyAtStart(ctx context.Context, c *cluster.Cluster, topology component.Topology) component.Topology {
	if topology != "" {
		return topology
	}
	var err error
	_ = wait.PollUntilContextTimeout(ctx, 2*time.Second, 30*time.Second, true, func(ctx context.Context) (bool, error) {
		topology, err = c.ReadTopology(ctx)
		return err == nil || apierrors.IsForbidden(err), nil
	})
	if err != nil && ctx.Err() == nil {
		logr.FromContextOrDiscard(ctx).Info("Cannot read the topology; using a highly available cluster's Lease timings", "cause", err.Error())
	}
	return topology
}

// signal wakes the one reader of a channel with room for one.
func signal(wake chan<- struct{}) {
	select {
	case wake <- struct{}{}:
	default:
	}
}
