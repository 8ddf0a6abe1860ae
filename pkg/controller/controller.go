// Package controller adds psm's controllers to a controller-runtime manager, so
// that an operator can enforce ClusterServiceVersions and bundles of its own.
// The psm command's status, diff, pause, resume and rollback work on what it enforces.
package controller

import (
	"cmp"
	"fmt"

	"github.com/prometheus/client_golang/prometheus"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/metrics"

	"github.com/psm-project/psm/pkg/internal/dependency"
	"github.com/psm-project/psm/pkg/internal/desired"
	"github.com/psm-project/psm/pkg/internal/health"
	"github.com/psm-project/psm/pkg/internal/kube"
	"github.com/psm-project/psm/pkg/internal/prune"
	"github.com/psm-project/psm/pkg/internal/state"
	"github.com/psm-project/psm/pkg/internal/wiring"
)

// Add makes the manager enforce the manifests while it is the leader. The controllers use the
// manager's credentials, logger and metrics registry. They run their own watches, so they need
// nothing in the manager's scheme or cache. They delete no CSV unless an option says so.
func Add(mgr manager.Manager, options Options) error {
	if err := add(mgr, options); err != nil {
		return fmt.Errorf("psm: %w", err)
	}
	return nil
}

func add(mgr manager.Manager, o Options) error {
	if err := o.validate(); err != nil {
		return err
	}
	set, err := o.set(mgr.GetLogger().WithName("psm"))
	if err != nil {
		return err
	}
	c, err := kube.New(mgr.GetConfig())
	if err != nil {
		return err
	}
	return wiring.Add(mgr, c, wiring.Config{
		Owner: o.owner(), Manifests: desired.NewLatest(set),
		Settings: state.Settings{
			Topology: string(o.Topology), Ignore: o.Ignore, GlobalNamespace: o.GlobalNamespace, Prune: o.Prune, Adopt: o.Adopt, AllowDowntime: o.AllowDowntime,
		},
		Observe: o.Observe, Rollback: o.Rollback, Withdraw: o.DeleteFailedSuccessor, HealthyFor: o.HealthyFor,
		RolloutDeadline: o.RolloutDeadline, PruneGrace: cmp.Or(o.PruneGrace, prune.DefaultGrace), DegradedAfter: health.DefaultGrace,
		Resolver: &dependency.Resolver{Cluster: dependency.NewCluster(c), GlobalNamespace: o.GlobalNamespace, Timeout: dependency.DefaultTimeout},
		// The label lets one process run several instances.
		Metrics: prometheus.WrapRegistererWith(prometheus.Labels{"psm_instance": o.owner().String()}, metrics.Registry),
	})
}
