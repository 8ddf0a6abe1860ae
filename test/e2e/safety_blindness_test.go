package e2e

import (
	"context"
	"net/http"
	"testing"

	configv1 "github.com/openshift/api/config/v1"
	"github.com/operator-framework/api/crds"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/psm-project/psm/test/fixture"
	"github.com/psm-project/psm/test/harness"
)

// The promise is about a minute, so this test takes one. It blinds one psm for each kind during that same minute.
func TestSaysWhenItIsBlind(t *testing.T) {
	t.Parallel()
	cases := []struct {
		resource, kind, want string
		world                *harness.World
		psm                  *harness.Process
	}{
		{resource: "clusterserviceversions", kind: "ClusterServiceVersion", want: "InSync=Unknown/ClusterUnreadable"},
		{resource: "deployments", kind: "Deployment", want: "Available=Unknown/DetailMissing"},
	}
	for i := range cases {
		c := &cases[i]
		c.world = harness.NewWorld(t, shared)
		c.psm = enforceInstalled(c.world, nil)
		c.world.Proxy.Refuse(http.StatusServiceUnavailable, of(c.resource))
		c.world.Proxy.DropConnections()
	}
	for _, c := range cases {
		c.world.Await(widget, c.want, "injected fault")
		awaitMetric(c.world, c.psm, `psm_blind_watches{kind=%q} 1`, c.kind)
		assert.Contains(t, c.world.FailedWait(), widget)

		c.world.Proxy.Inject(nil)
		c.world.MustRun("status", "--wait", harness.Patience.String())
		awaitMetric(c.world, c.psm, `psm_blind_watches{kind=%q} 0`, c.kind)
	}
}

func TestNoticesARestoreOfEtcd(t *testing.T) {
	w := ownWorld(t, harness.OLM)
	psm := enforceBoth(w)
	require.NoError(t, w.Cluster.BackUpEtcd())
	// Enough history is lost that the restored cluster does not soon reach psm's resource versions again.
	for i := range 300 {
		w.SetStatus(w.Ref(gadget), harness.Patch(`{"status": {"message": "%d"}}`, i))
	}
	w.WriteManifest(fixture.WithImage("newer"))
	w.AwaitImage(widget, "newer")
	w.WriteManifest(fixture.WithName("later.v1"))
	w.AwaitInSync("later.v1")

	// Requests wait out the restore, since an error would by itself make any client list again.
	restored := make(chan struct{})
	w.Proxy.Inject(func(ctx context.Context, _ harness.Request) int {
		select {
		case <-restored:
		case <-ctx.Done():
		}
		return 0
	})
	require.NoError(t, w.Cluster.RestoreEtcd())
	require.Equal(t, fixture.Image, w.Image(widget))
	close(restored)
	w.AwaitImage(widget, "newer")
	w.AwaitInSync("later.v1")
	w.Probe(widget)
	assert.True(t, psm.Running())
}

func TestTopologyOutlastsA404AcrossARestart(t *testing.T) {
	w := ownWorld(t, harness.OLM, harness.OpenShift)
	require.NoError(t, w.Cluster.SetTopology(configv1.SingleReplicaTopologyMode))
	w.CreateOLMAccount()
	psm := w.Start("--disable-leader-election")
	w.AwaitInSync(packageServer)
	psm.Stop()

	w.Proxy.Refuse(http.StatusNotFound, of("config.openshift.io"))
	w.Start("--disable-leader-election")
	w.Await(packageServer, "InSync=Unknown/ClusterUnreadable")
	awaitReplicas(w, 1)
	assert.Equal(t, 1, w.Proxy.CSVWrites())
}

func withoutMaturity(c *harness.Cluster) error {
	crd := crds.ClusterServiceVersion().DeepCopy()
	delete(crd.Spec.Versions[0].Schema.OpenAPIV3Schema.Properties["spec"].Properties, "maturity")
	return c.InstallCRDs(crd, crds.OperatorGroup())
}

func TestUnlearnsWhatTheServerPruned(t *testing.T) {
	w := ownWorld(t, withoutMaturity)
	mature := func(csv *fixture.CSV) { csv.Spec.Maturity = "stable" }
	w.WriteManifest(mature)
	psm := w.Enforce()
	w.Await(widget, "InSync=True/AsExpected", "maturity")

	// One dry run that fails is no lasting drift.
	w.MustRun("pause", widget)
	psm.Stop()
	isDryRun := func(r harness.Request) bool { return r.Query.Has("dryRun") }
	w.Proxy.Refuse(http.StatusInternalServerError, isDryRun)
	failed := len(w.Proxy.Requests(isDryRun))
	w.Enforce()
	harness.Until(t, func() bool { return len(w.Proxy.Requests(isDryRun)) > failed }, "psm makes no dry run")
	w.Proxy.Inject(nil)
	w.AwaitIdle()
	w.MustRun("resume", widget)
	w.Await(widget, "InSync=True/AsExpected", "maturity")

	require.NoError(t, harness.OLM(w.Cluster))
	harness.Until(t, func() bool {
		csv := fixture.New(mature, fixture.WithName(gadget), fixture.WithNamespace(w.Namespace))
		return w.Cluster.Create(t.Context(), csv, client.DryRunAll) == nil && csv.Spec.Maturity != ""
	}, "the server still prunes the field")
	w.Edit(widget, "olm", harness.Patch(`{"metadata": {"annotations": {"olm.operatorGroup": "g"}}}`))
	w.AwaitCSV(widget, func(c *assert.CollectT, csv *fixture.CSV) { assert.Equal(c, "stable", csv.Spec.Maturity) })
}
