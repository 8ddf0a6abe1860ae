package wiring_test

import (
	"context"
	"sync"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/psm-project/psm/pkg/internal/dependency"
	"github.com/psm-project/psm/pkg/internal/desired"
	"github.com/psm-project/psm/pkg/internal/election"
	"github.com/psm-project/psm/pkg/internal/health"
	"github.com/psm-project/psm/pkg/internal/kube/kubetest"
	"github.com/psm-project/psm/pkg/internal/store"
	"github.com/psm-project/psm/pkg/internal/wiring"
	"github.com/psm-project/psm/test/fixture"
	"github.com/psm-project/psm/test/harness"
)

func TestMain(m *testing.M) { kubetest.Main(m, harness.OLM) }

type option func(*wiring.Config)

func withPruning(c *wiring.Config) { c.Settings.Prune = true }

func only(c *wiring.Config) { c.Only = true }

func withMetrics(registry *prometheus.Registry) option {
	return func(c *wiring.Config) { c.Metrics = registry }
}

func withManifests(manifests *desired.Latest[desired.Set]) option {
	return func(c *wiring.Config) { c.Manifests = manifests }
}

func withCSVs(w *kubetest.World, names ...string) option {
	var revisions []*desired.Revision
	for _, name := range names {
		revision, err := desired.New(name+".yaml", fixture.New(fixture.WithName(name)), w.Namespace)
		require.NoError(w, err)
		revisions = append(revisions, revision)
	}
	return withManifests(kubetest.Manifests(revisions...))
}

// start runs an instance until stop is called with a cause, or the test ends.
func start(t *testing.T, w *kubetest.World, options ...option) (stop func(cause error)) {
	config := wiring.Config{
		Owner: desired.Owner{Namespace: w.Namespace, Instance: "default"}, Metrics: prometheus.NewRegistry(),
		DegradedAfter: health.DefaultGrace, Resolver: &dependency.Resolver{},
	}
	for _, option := range options {
		option(&config)
	}
	ctx, cancel := context.WithCancelCause(context.Background())
	var running sync.WaitGroup
	running.Go(func() { assert.NoError(t, wiring.Run(ctx, w.Client, config)) })
	stop = func(cause error) {
		cancel(cause)
		running.Wait()
	}
	t.Cleanup(func() { stop(nil) })
	return stop
}

func awaitCurrent(w *kubetest.World, statuses int) (instance store.Instance) {
	harness.Until(w, func() bool {
		instances, _, err := store.ReadInstances(w.Context(), w.Client, desired.Owner{Namespace: w.Namespace})
		require.NoError(w, err)
		if len(instances) == 1 {
			instance = instances[0]
		}
		return instance.Current && len(instance.Statuses) == statuses
	}, "the instance does not have %d current statuses", statuses)
	return instance
}

func TestABundleIsRepairedAndCounted(t *testing.T) {
	w, registry := kubetest.New(t), prometheus.NewRegistry()
	stop := start(t, w, withManifests(kubetest.Manifests(w.Bundle())), withMetrics(registry))
	awaitCurrent(w, 1)
	w.Probe(w.Namespace + ".v1.0.0")
	harness.Eventually(t, func(c *assert.CollectT) {
		families, err := registry.Gather()
		require.NoError(c, err)
		repairs := 0.0
		for _, family := range families {
			if family.GetName() == "psm_repairs_total" {
				repairs = family.GetMetric()[0].GetCounter().GetValue()
			}
		}
		assert.Positive(c, repairs)
	})
	stop(nil)
	families, err := registry.Gather()
	require.NoError(t, err)
	assert.Empty(t, families, "a standby reports on no component")
}

func TestOnlyADeposedLeaderLeavesItsStatusAsItIs(t *testing.T) {
	for name, cause := range map[string]error{"stopped": nil, "deposed": election.ErrLost} {
		t.Run(name, func(t *testing.T) {
			w := kubetest.New(t)
			stop := start(t, w, withCSVs(w, fixture.Name))
			awaitCurrent(w, 1)
			stop(cause)
			instances, _, err := store.ReadInstances(t.Context(), w.Client, desired.Owner{Namespace: w.Namespace})
			require.NoError(t, err)
			assert.Equal(t, cause == nil, instances[0].Stopped)
		})
	}
}

func TestOnlyLeavesTheOtherComponentsAlone(t *testing.T) {
	w := kubetest.New(t)
	stop := start(t, w, withCSVs(w, fixture.Name))
	awaitCurrent(w, 1)
	stop(nil)

	stop = start(t, w, withCSVs(w, "gadget.v1"), withPruning, only)
	assert.Equal(t, []string{w.Namespace + "/gadget"}, awaitCurrent(w, 2).Only)
	stop(nil)
	assert.NotNil(t, w.CSV(fixture.Name))

	start(t, w, withCSVs(w, "gadget.v1"), withPruning)
	w.AwaitGone(w.Ref(fixture.Name))
}
