package e2e

import (
	"net/http"
	"slices"
	"strings"
	"testing"

	configv1 "github.com/openshift/api/config/v1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/psm-project/psm/test/fixture"
	"github.com/psm-project/psm/test/harness"
)

func awaitReplicas(w *harness.World, replicas int32) {
	w.Helper()
	w.AwaitCSV(packageServer, func(c *assert.CollectT, csv *fixture.CSV) {
		assert.Equal(c, replicas, *fixture.Deployment(csv).Replicas)
	})
}

func setTLSProfile(w *harness.World, profile configv1.TLSSecurityProfile) {
	w.Create(&configv1.APIServer{ObjectMeta: metav1.ObjectMeta{Name: "cluster"}, Spec: configv1.APIServerSpec{TLSSecurityProfile: &profile}})
}

var modernTLS = configv1.TLSSecurityProfile{Type: configv1.TLSProfileModernType, Modern: &configv1.ModernTLSProfile{}}

func TestAPIsThatAppearLater(t *testing.T) {
	w := ownWorld(t)
	w.CreateOLMAccount()
	w.Start()
	w.Await(packageServer, "InSync=False/PrerequisiteMissing", "install OLM")
	require.NoError(t, harness.OLM(w.Cluster))
	awaitReplicas(w, 2)

	require.NoError(t, harness.OpenShift(w.Cluster))
	require.NoError(t, w.Cluster.SetTopology(configv1.SingleReplicaTopologyMode))
	setTLSProfile(w, modernTLS)
	awaitReplicas(w, 1)
	w.AwaitCSV(packageServer, func(c *assert.CollectT, csv *fixture.CSV) {
		assert.Contains(c, fixture.Container(csv).Command, "VersionTLS13")
	})
}

func TestTopologyIsNeverGuessed(t *testing.T) {
	w := ownWorld(t, harness.OLM, harness.OpenShift)
	require.NoError(t, w.Cluster.SetTopology(configv1.SingleReplicaTopologyMode))
	w.CreateOLMAccount()
	w.Proxy.Refuse(http.StatusInternalServerError, of("infrastructures"))
	psm := w.Start("--disable-leader-election")
	w.Await(packageServer, "InSync=Unknown/ClusterUnreadable", "injected fault")
	assert.Zero(t, w.Proxy.CSVWrites())
	w.Proxy.Inject(nil)
	awaitReplicas(w, 1)

	for _, status := range []int{http.StatusForbidden, http.StatusNotFound} {
		w.Proxy.Refuse(status, of("infrastructures"))
		w.Proxy.DropConnections()
		awaitMore(w, 1, of("infrastructures"))
		w.Probe(packageServer)
	}
	w.Proxy.Inject(nil)
	w.Delete(harness.Infrastructure())
	awaitMore(w, 1, func(r harness.Request) bool { return r.Of("infrastructures") && r.Watches() })
	w.Probe(packageServer)
	assert.EqualValues(t, 7, w.CSV(packageServer).Generation, "only three probes changed it")

	psm.Stop()
	w.Start("--disable-leader-election")
	w.Await(packageServer, "InSync=Unknown/ClusterUnreadable", "no Infrastructure")
}

func TestOutlivesTheAPIServer(t *testing.T) {
	w := ownWorld(t, harness.OLM)
	w.Create(harness.Owned("APIService", "unavailable", nil))
	psm := enforceBoth(w, "--kubeconfig", w.Cluster.Kubeconfig)

	require.NoError(t, w.Cluster.StopAPIServer())
	psm.AwaitLog("Cannot watch")
	status, _ := psm.Get("/healthz")
	assert.Equal(t, http.StatusOK, status)
	require.NoError(t, w.Cluster.StartAPIServer())
	w.Probe(widget)
	psm.Stop()
}

func TestIdlePSMIsQuiet(t *testing.T) {
	w := newWorld(t)
	w.CreateOLMAccount()
	w.Start()
	w.AwaitImage(packageServer, harness.PackageServerImage)
	w.Install(packageServer)
	w.Await(packageServer, "Available=True/AsExpected")
	harness.Until(t, func() bool { return strings.Contains(w.MustRun("history", packageServer), "Good") }, "the revision does not become good")
	renews := func(r harness.Request) bool { return r.Of("leases") && r.Writes() }
	settled := len(w.Proxy.Requests(anyRequest))

	w.SetStatus(w.Ref(packageServer), harness.Patch(`{"status": {"lastUpdateTime": "2030-01-01T00:00:00Z"}}`))
	awaitMore(w, 1, renews)
	assert.Empty(t, slices.DeleteFunc(w.Proxy.Requests(anyRequest)[settled:], func(r harness.Request) bool { return renews(r) || r.Watches() }))
	assert.Empty(t, w.Proxy.Requests(of("catalogsources")), "it requires nothing")
}

func TestWorksUnderTheStockMemoryLimitAndSaysItsCost(t *testing.T) {
	w := newWorld(t)
	w.WriteManifest()
	for limit, warns := range map[string]bool{"5MiB": true, "32MiB": false} {
		w.Env = append(w.Env, "GOMEMLIMIT="+limit)
		psm := w.Enforce()
		w.AwaitImage(fixture.Name, fixture.Image)
		w.Probe(fixture.Name)
		psm.Stop()
		assert.Equal(t, warns, strings.Contains(psm.Log(), "GOMEMLIMIT is so low"), limit)
	}
}
