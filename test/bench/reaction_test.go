package bench

import (
	"strings"
	"testing"
	"time"

	configv1 "github.com/openshift/api/config/v1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/psm-project/psm/test/fixture"
	"github.com/psm-project/psm/test/harness"
)

// worst reports the slowest of five tries, in seconds.
func worst(b *testing.B, name string, try func(i int) time.Duration) {
	var slowest time.Duration
	for i := range 5 {
		slowest = max(slowest, try(i))
	}
	b.ReportMetric(slowest.Seconds(), name+"-s")
}

func BenchmarkReaction(b *testing.B) {
	w := newWorld(b, harness.OLM)
	requires := fixture.WithRequired("Cache")
	w.WriteManifest(requires)
	startDirect(w, "--manifests", w.Folder)
	w.AwaitInSync(fixture.Name)
	worst(b, "reload", func(i int) time.Duration {
		image := strings.Repeat("i", i+1)
		w.WriteManifest(requires, fixture.WithImage(image))
		return timed(func() { w.AwaitImage(fixture.Name, image) })
	})
	worst(b, "condition", func(int) time.Duration {
		w.Install(fixture.Name)
		w.Await(fixture.Name, "Available=True/AsExpected")
		w.SetPhase(fixture.Name, "Failed", "OwnerConflict")
		return timed(func() { w.Await(fixture.Name, "Available=False/InstallFailed") })
	})
	worst(b, "dependency", func(int) time.Duration {
		w.Await(fixture.Name, "DependenciesResolved=False/NoProvider")
		defer w.Delete(w.CreateCSV(fixture.WithName("cache.v1"), fixture.WithOwned("Cache")))
		return timed(func() { w.Await(fixture.Name, "DependenciesResolved=True/AllInstalled") })
	})
}

// BenchmarkLateAPIs installs each just after psm has found it absent.
func BenchmarkLateAPIs(b *testing.B) {
	w := newWorld(b)
	startDirect(w)
	w.Await(packageServer, "InSync=False/PrerequisiteMissing")
	require.NoError(b, harness.OLM(w.Cluster))
	b.ReportMetric(timed(func() { w.AwaitImage(packageServer, harness.PackageServerImage) }).Seconds(), "OLM-s")
	require.NoError(b, harness.OpenShift(w.Cluster))
	require.NoError(b, w.Cluster.SetTopology(configv1.SingleReplicaTopologyMode))
	b.ReportMetric(timed(func() {
		w.AwaitCSV(packageServer, func(c *assert.CollectT, csv *fixture.CSV) {
			assert.EqualValues(c, 1, *fixture.Deployment(csv).Replicas)
		})
	}).Seconds(), "OpenShift-s")
}

// BenchmarkHandover times from SIGTERM to the standby's first repair.
func BenchmarkHandover(b *testing.B) {
	w := newWorld(b, harness.OLM, harness.OpenShift)
	leader := startDirect(w)
	w.AwaitInSync(packageServer)
	worst(b, "handover", func(int) time.Duration {
		standby := startDirect(w)
		standby.AwaitLog("Attempting to acquire")
		defer func() { leader = standby }()
		return timed(func() {
			leader.Stop()
			w.Probe(packageServer)
		})
	})
}

// BenchmarkOutage stops the API server for a minute, and times the first repair after it by the same process.
func BenchmarkOutage(b *testing.B) {
	w := newWorld(b, harness.OLM, harness.OpenShift)
	psm := startDirect(w)
	w.AwaitInSync(packageServer)
	require.NoError(b, w.Cluster.StopAPIServer())
	<-time.After(time.Minute)
	require.NoError(b, w.Cluster.StartAPIServer())
	w.AwaitImage(packageServer, harness.PackageServerImage)
	b.ReportMetric(timed(func() { w.Probe(packageServer) }).Seconds(), "repair-s")
	psm.Stop()
}
