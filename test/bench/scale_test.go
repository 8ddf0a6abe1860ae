package bench

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/psm-project/psm/embed"
	"github.com/psm-project/psm/test/fixture"
	"github.com/psm-project/psm/test/harness"
)

// sized returns CSVs of the embedded one's size, about 4 kB.
func sized(b *testing.B) func(namespace string, i int) *fixture.CSV {
	template := fixture.Parse(b, embed.PackageServer)
	return func(namespace string, i int) *fixture.CSV {
		csv := template.DeepCopy()
		csv.Namespace, fixture.Container(csv).Image = namespace, fixture.Image
		fixture.WithName(fmt.Sprintf("component-%04d.v1", i))(csv)
		return csv
	}
}

func writeManifests(b *testing.B, w *harness.World, count int) {
	csv := sized(b)
	for i := range count {
		w.WriteFile(fmt.Sprint(i, ".yaml"), fixture.YAML(csv("", i)))
	}
}

func BenchmarkConverge(b *testing.B) {
	for _, count := range []int{100, 1000} {
		b.Run(fmt.Sprint("manifests=", count), func(b *testing.B) {
			w := newWorld(b, harness.OLM)
			warmUp, other, csv := harness.NewWorld(b, w.Cluster), harness.NewWorld(b, w.Cluster), sized(b)
			// The server delays creates for the first seconds of a CRD, which would count against the bare clients.
			createAll(warmUp, 100, func(i int) client.Object { return csv(warmUp.Namespace, i) })
			bare := untilCreated(other, count, func() { createAll(other, count, func(i int) client.Object { return csv(other.Namespace, i) }) })
			writeManifests(b, w, count)
			var psm *harness.Process
			took := untilCreated(w, count, func() { psm = startDirect(w, "--manifests", w.Folder) })
			b.ReportMetric(cpuTime(b, psm).Seconds(), "CPU-s")
			harness.Until(b, func() bool { return len(w.Statuses()) == count }, "the status lacks components")
			b.ReportMetric(took.Seconds(), "s")
			b.ReportMetric(took.Seconds()/bare.Seconds(), "x-bare")
			b.ReportMetric(memoryMiB(b, psm, "VmHWM"), "peak-MiB")
		})
	}
}

// BenchmarkRepairDuringFirstSync drifts the first of 1,000 CSVs while the others are being created.
func BenchmarkRepairDuringFirstSync(b *testing.B) {
	w := newWorld(b, harness.OLM)
	writeManifests(b, w, 1000)
	var repair time.Duration
	sync := untilCreated(w, 1000, func() {
		startDirect(w, "--manifests", w.Folder)
		repair = w.TimeRepair(w.AwaitImage("component-0000.v1", fixture.Image).Name, "editor")
	})
	b.ReportMetric(1000*repair.Seconds(), "repair-ms")
	b.ReportMetric(sync.Seconds(), "sync-s")
}

// BenchmarkBystanders adds 5,000 copied CSVs and 20,000 Warning Events to psm's own namespace, while a fault has it read Events.
func BenchmarkBystanders(b *testing.B) {
	w := newWorld(b, harness.OLM, harness.OpenShift)
	psm := startDirect(w)
	w.AwaitInSync(packageServer)
	w.SetPhase(packageServer, "Installing", "InstallWaiting")
	deployment := w.Deploy(packageServer)
	settle := func(cause string) float64 {
		w.Warn(deployment, "deployment-controller", "ReplicaSetCreateError", cause)
		w.Await(packageServer, "Available=False/WarningEvent", cause)
		timeRepairs(w, leaveToPSM)
		return memoryMiB(b, psm, "VmHWM")
	}
	alone, csv := settle("first"), sized(b)

	createAll(w, 5000, func(i int) client.Object {
		copied := csv(w.Namespace, i)
		copied.Labels["olm.copiedFrom"] = "elsewhere"
		return copied
	})
	createAll(w, 20_000, func(i int) client.Object {
		return &corev1.Event{
			ObjectMeta: w.Meta(fmt.Sprint("noise-", i)), Type: corev1.EventTypeWarning, Reason: "BackOff", Message: strings.Repeat("x", 200),
			InvolvedObject: corev1.ObjectReference{Kind: "Pod", Namespace: w.Namespace, Name: fmt.Sprint("other-", i)},
		}
	})
	b.ReportMetric(settle("second")-alone, "added-MiB")
	require.True(b, psm.Running())
	psm.Stop()
	psm = startDirect(w)
	b.ReportMetric(settle("third")-alone, "added-at-restart-MiB")
}
