package e2e

import (
	"net/http"
	"testing"

	configv1 "github.com/openshift/api/config/v1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	coordinationv1 "k8s.io/api/coordination/v1"

	"github.com/psm-project/psm/test/fixture"
	"github.com/psm-project/psm/test/harness"
)

func TestStockLease(t *testing.T) {
	w := ownWorld(t, harness.OLM, harness.OpenShift)
	w.CreateOLMAccount()
	lease := &coordinationv1.Lease{ObjectMeta: w.Meta("packageserver-controller-lock")}
	for topology, seconds := range map[configv1.TopologyMode]int32{configv1.SingleReplicaTopologyMode: 270, configv1.ExternalTopologyMode: 137} {
		require.NoError(t, w.Cluster.SetTopology(topology))
		psm := w.Start()
		awaitMetric(w, psm, "psm_leader 1")
		require.True(t, w.Exists(lease))
		assert.Equal(t, seconds, *lease.Spec.LeaseDurationSeconds)
		psm.Stop()
		require.True(t, w.Exists(lease))
		assert.Empty(t, *lease.Spec.HolderIdentity)
	}
}

func TestStandbyTakesOver(t *testing.T) {
	w := newWorld(t)
	leader := enforceBoth(w)
	second := harness.NewWorldIn(t, shared, w.Namespace)
	standby := second.Start("--manifests", w.Folder)
	awaitMetric(w, standby, "psm_leader 0")
	status, _ := standby.Get("/readyz")
	assert.Equal(t, http.StatusOK, status)
	w.Probe(widget)
	assert.Empty(t, second.Proxy.Requests(harness.Request.Writes))

	leader.Stop()
	w.Probe(widget)
	assert.Equal(t, 1, second.Proxy.CSVWrites())
}

func TestDeposedLeaderStopsWriting(t *testing.T) {
	w := newWorld(t)
	psm := enforceBoth(w)
	lease := &coordinationv1.Lease{ObjectMeta: w.Meta("psm-default-lock")}
	require.NoError(t, w.Cluster.Patch(t.Context(), lease, harness.Patch(`{"spec": {"holderIdentity": "another"}}`)))
	psm.AwaitLog("Lost the Lease")
	writes := len(w.Proxy.Requests(harness.Request.Writes))
	w.Drift(widget)
	awaitMore(w, 1, of("leases"))
	assert.Len(t, w.Proxy.Requests(harness.Request.Writes), writes)

	w.Delete(lease)
	w.AwaitImage(widget, fixture.Image)
}
