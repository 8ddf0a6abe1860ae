package bench

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/psm-project/psm/test/fixture"
	"github.com/psm-project/psm/test/harness"
)

// atRest returns once psm has used under a twentieth of a core for three seconds.
func atRest(b *testing.B, psm *harness.Process) {
	const window = 3 * time.Second
	deadline := time.Now().Add(5 * time.Minute)
	for coreShare(b, psm, window) > 0.05 {
		require.True(b, time.Now().Before(deadline), "psm does not come to rest")
	}
}

func coreShare(b *testing.B, psm *harness.Process, window time.Duration) float64 {
	before := cpuTime(b, psm)
	<-time.After(window)
	return float64(cpuTime(b, psm)-before) / float64(window)
}

func awaitStatuses(w *harness.World, count int) {
	require.Eventually(w, func() bool { return len(w.Statuses()) == count }, 5*time.Minute, 2*time.Second, "the status lacks components")
}

// BenchmarkNamespaces has one CSV in each.
func BenchmarkNamespaces(b *testing.B) {
	for _, count := range []int{100, 1000} {
		b.Run(fmt.Sprint("namespaces=", count), func(b *testing.B) {
			w, csv := newWorld(b, harness.OLM), sized(b)
			createAll(w, count, func(i int) client.Object {
				return &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("team-", i)}}
			})
			for i := 1; i <= count; i++ {
				w.WriteFile(fmt.Sprint(i, ".yaml"), fixture.YAML(csv(fmt.Sprint("team-", i), i)))
			}
			psm := w.Enforce()
			awaitStatuses(w, count)
			atRest(b, psm)
			b.ReportMetric(cpuTime(b, psm).Seconds(), "converge-CPU-s")
			b.ReportMetric(100*coreShare(b, psm, 20*time.Second), "idle-%")
			b.ReportMetric(float64(len(w.Proxy.Requests(harness.Request.Watches))), "watches")
			b.ReportMetric(memoryMiB(b, psm, "VmRSS"), "resident-MiB")
		})
	}
}

// BenchmarkRepairAmongMany has them all in one namespace. The CPU includes the Event and the status.
func BenchmarkRepairAmongMany(b *testing.B) {
	for _, count := range []int{300, 3000} {
		b.Run(fmt.Sprint("manifests=", count), func(b *testing.B) {
			w := newWorld(b, harness.OLM)
			writeManifests(b, w, count)
			psm := startDirect(w, "--manifests", w.Folder)
			awaitStatuses(w, count)
			atRest(b, psm)
			b.ReportMetric(100*coreShare(b, psm, 20*time.Second), "idle-%")
			const edits = 100
			before, ticks := cpuTime(b, psm), time.Tick(pace)
			for i := range edits {
				w.TimeRepair(fmt.Sprintf("component-%04d.v1", i%10), fmt.Sprint("editor-", i))
				<-ticks
			}
			b.ReportMetric(1000*(cpuTime(b, psm)-before).Seconds()/edits, "CPU-ms/repair")
			b.ReportMetric(memoryMiB(b, psm, "VmRSS"), "resident-MiB")
		})
	}
}
