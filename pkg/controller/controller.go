// Package controller adds psm's reconciler to a controller-runtime manager, so
// that an operator can enforce ClusterServiceVersions of its own. The psm
// command's status, diff, pause and resume work on what it enforces.
package controller

import (
	"context"
	"errors"
	"fmt"

	"github.com/go-logr/logr"
	"github.com/prometheus/client_golang/prometheus"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/metrics"

	"github.com/psm-project/psm/pkg/component"
	"github.com/psm-project/psm/pkg/internal/cluster"
	"github.com/psm-project/psm/pkg/internal/dependency"
	"github.com/psm-project/psm/pkg/internal/desired"
	"github.com/psm-project/psm/pkg/internal/engine"
	"github.com/psm-project/psm/pkg/internal/health"
	"github.com/psm-project/psm/pkg/internal/state"
)

// Options says what to enforce, and under which name.
type Options struct {
	// Namespace holds the status and the pauses, and the manifests that name no namespace. It is required.
	Namespace string
	// Instance tells this reconciler from others in the cluster. It is required, and must be a DNS label.
	Instance string
	// Manifests are the CSVs to enforce. At least one is required.
	Manifests []*component.Manifest
	// GlobalNamespace has the catalogs that every namespace resolves against. If it is empty, only local ones count.
	GlobalNamespace string
}

// Add has the manager enforce the manifests while it leads. The reconciler
// uses the manager's credentials, logger and metrics registry, but watches for
// itself: it needs nothing in the manager's scheme or cache. It deletes nothing.
func Add(mgr manager.Manager, options Options) error {
	owner := desired.Owner{Namespace: options.Namespace, Instance: options.Instance}
	if err := owner.Validate(); err != nil {
		return fmt.Errorf("psm: %w", err)
	}
	set, err := setOf(options)
	if err != nil {
		return fmt.Errorf("psm: %w", err)
	}
	c, err := cluster.New(mgr.GetConfig())
	if err != nil {
		return fmt.Errorf("psm: %w", err)
	}
	config := engine.Config{
		Owner: owner, DegradedAfter: health.DefaultGrace,
		Settings: state.Settings{GlobalNamespace: options.GlobalNamespace},
		Resolver: dependency.Resolver{Cluster: c, GlobalNamespace: options.GlobalNamespace, Timeout: dependency.DefaultTimeout},
		// The label lets one process run several instances.
		Metrics: prometheus.WrapRegistererWith(prometheus.Labels{"psm_instance": owner.String()}, metrics.Registry),
	}
	return mgr.Add(manager.RunnableFunc(func(ctx context.Context) error {
		return engine.Run(logr.NewContext(ctx, mgr.GetLogger().WithName("psm")), c, config, desired.NewFeed(set))
	}))
}

func setOf(options Options) (*desired.Set, error) {
	if len(options.Manifests) == 0 {
		return nil, errors.New("no manifest was given")
	}
	var components []*desired.Revision
	for i, manifest := range options.Manifests {
		if manifest == nil {
			return nil, fmt.Errorf("manifest %d is nil", i)
		}
		csv, err := manifest.Desired()
		if err != nil {
			return nil, err
		}
		c, err := desired.New(manifest.Source(), csv, options.Namespace)
		if err != nil {
			return nil, err
		}
		components = append(components, c)
	}
	set := desired.NewSet(components, desired.Sources{})
	if problems := set.Problems(); len(problems) > 0 {
		return nil, errors.New(problems[0])
	}
	return set, nil
}
