package controller_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"github.com/psm-project/psm/pkg/component"
	"github.com/psm-project/psm/pkg/controller"
	"github.com/psm-project/psm/test/fixture"
	"github.com/psm-project/psm/test/harness"
)

type option func(*controller.Options)

func withInstance(name string) option { return func(o *controller.Options) { o.Instance = name } }

func withManifests(manifests ...*component.Manifest) option {
	return func(o *controller.Options) { o.Manifests = manifests }
}

func withBundles(bundles ...controller.Bundle) option {
	return func(o *controller.Options) { o.Manifests, o.Bundles = nil, bundles }
}

func withIgnore(rules ...string) option { return func(o *controller.Options) { o.Ignore = rules } }

func withTopology(topology component.Topology) option {
	return func(o *controller.Options) { o.Topology = topology }
}

func observing(o *controller.Options) { o.Observe = true }

func TestAdd(t *testing.T) {
	w := harness.NewWorld(t, harness.Own(t, harness.OLM))
	mgr, err := ctrl.NewManager(w.Cluster.Config, ctrl.Options{Metrics: server.Options{BindAddress: "0"}})
	require.NoError(t, err)
	widget, err := component.Parse("widget.yaml", widgetCSV, component.WithImage("widget", "manager", "chosen"))
	require.NoError(t, err)
	gadget, err := component.Parse("gadget.yaml", widgetCSV, component.WithName("gadget.v1"))
	require.NoError(t, err)
	add := func(options ...option) error {
		o := controller.Options{Namespace: w.Namespace, Instance: "widget", Manifests: []*component.Manifest{widget}}
		for _, option := range options {
			option(&o)
		}
		return controller.Add(mgr, o)
	}
	for want, option := range map[string]option{
		"not a valid instance name": withInstance(""),
		"no manifest":               withManifests(),
		"manifest 1 is nil":         withManifests(widget, nil),
		"remove all but one":        withManifests(widget, widget),
		"bundle 0 has no FS":        withBundles(controller.Bundle{}),
		"is not NAME:POINTER":       withIgnore("replicas"),
		"is neither":                withTopology("Arbiter"),
	} {
		require.ErrorContains(t, add(option), want)
	}
	require.NoError(t, add())
	require.NoError(t, add(withInstance("gadget"), withManifests(gadget), observing))
	require.NoError(t, add(withInstance("sprocket"), withBundles(controller.Bundle{FS: fixture.NewBundle("sprocket").FS()})))

	ctx, stop := context.WithCancel(t.Context())
	stopped := make(chan error, 1)
	go func() { stopped <- mgr.Start(ctx) }()
	w.AwaitImage(fixture.Name, "chosen")
	w.Probe(fixture.Name)
	w.AwaitInSync(fixture.Name, "sprocket.v1.0.0")
	w.Await("gadget.v1", "InSync=False/Drifted", "does not exist")
	assert.False(t, w.Status(fixture.Name).Stale)

	stop()
	require.NoError(t, <-stopped)
	assert.True(t, w.Status(fixture.Name).Stale)
}
