package main

import (
	"fmt"
	"strings"
	"time"

	configv1 "github.com/openshift/api/config/v1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/psm-project/psm/test/fixture"
	"github.com/psm-project/psm/test/harness"
)

const csv = harness.PackageServer

func setUp(s *stage) *harness.World {
	heading("Starting etcd and kube-apiserver on loopback, with the real OLM and OpenShift CRDs")
	w := harness.NewWorldIn(s, harness.Own(s, harness.OLM, harness.OpenShift), "openshift-operator-lifecycle-manager")
	s.Cleanup(harness.RemoveBinary)
	w.CreateOLMAccount()
	heading("psm starts, and creates the package server's CSV")
	w.Start()
	describe(w.AwaitImage(csv, harness.PackageServerImage))
	w.Install(csv) // no OLM runs here, so the demo writes what it would
	w.Await(csv, "Available=True/AsExpected")
	return w
}

func play(s *stage) {
	w := setUp(s)
	heading("The playground is ready. In another terminal:")
	fmt.Printf(`
    export KUBECONFIG=%s
    export PATH=%s:"$PATH"
    kubectl -n %s edit csv packageserver
    bin/psm status

No OLM and no pod runs here. Ctrl-C removes it all.
`, w.Cluster.Kubeconfig, w.Cluster.Assets, w.Namespace)
	<-s.ctx.Done()
}

func tell(s *stage) {
	w := setUp(s)

	heading("Someone edits its image")
	fmt.Printf("    repaired %s after the edit\n", w.TimeRepair(csv, "kubectl-edit").Round(100*time.Microsecond))
	fmt.Println("    Event:", w.AwaitEvent("Repaired").Message)

	heading("Someone deletes it")
	old := w.CSV(csv)
	w.Delete(old)
	w.AwaitCSV(csv, func(c *assert.CollectT, now *fixture.CSV) { assert.NotEqual(c, old.UID, now.UID) })
	fmt.Println("    created again")

	heading("The cluster becomes a single node")
	require.NoError(w, w.Cluster.SetTopology(configv1.SingleReplicaTopologyMode))
	describe(w.AwaitCSV(csv, func(c *assert.CollectT, now *fixture.CSV) {
		assert.EqualValues(c, 1, *fixture.Deployment(now).Replicas)
	}))
	w.Install(csv)

	heading("During an incident, an admin pauses psm and edits the image")
	show(w, "pause", csv, "--for", "30m", "--reason", "debugging")
	w.Drift(csv)
	show(w, "diff")
	show(w, "resume", csv)
	describe(w.AwaitImage(csv, harness.PackageServerImage))

	heading("A load balancer in front of it cannot be provisioned")
	w.Warn(w.CreateLoadBalancer("packages", csv), "service-controller", "SyncLoadBalancerFailed", "TooManyLoadBalancers: quota exceeded")
	w.Await(csv, "LoadBalancerReady=False/SyncLoadBalancerFailed")
	show(w, "status")

	tellOfABundle(harness.NewWorldIn(s, w.Cluster, "operators"))
}

func heading(text string) { fmt.Printf("\n==> %s\n", text) }

func describe(csv *fixture.CSV) {
	deployment := fixture.Deployment(csv)
	fmt.Printf("    image %s, replicas %d, anti-affinity %t\n",
		fixture.Container(csv).Image, *deployment.Replicas, deployment.Template.Spec.Affinity.PodAntiAffinity != nil)
}

func show(w *harness.World, args ...string) {
	result := w.Run(args...)
	require.NoError(w, w.Context().Err())
	require.Empty(w, result.Stderr)
	fmt.Println("    $ psm", strings.Join(args, " "))
	for line := range strings.Lines(result.Stdout) {
		fmt.Print("    ", line)
	}
}
