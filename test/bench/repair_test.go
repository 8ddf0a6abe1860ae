package bench

import (
	"fmt"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/psm-project/psm/test/fixture"
	"github.com/psm-project/psm/test/harness"
)

const (
	rounds, repairs, statusUpdates = 5, 30, 100
	// pace is the time between edits. It is the load's rate, and lets each repair be reported by itself.
	pace = 100 * time.Millisecond
)

// timeRepairs gives each edit a new writer, so that none is a fight.
func timeRepairs(w *harness.World, repair func(*fixture.CSV)) (samples []time.Duration) {
	ticks := time.Tick(pace)
	for range repairs {
		samples = append(samples, w.TimeRepairBy(packageServer, fmt.Sprint("editor-", time.Now().UnixNano()), repair))
		<-ticks
	}
	return samples
}

func leaveToPSM(*fixture.CSV) {}

func BenchmarkRepair(b *testing.B) {
	for _, limit := range []string{"off", "32MiB", "16MiB", "5MiB"} {
		b.Run("GOMEMLIMIT="+limit, func(b *testing.B) {
			w := newWorld(b, harness.OLM, harness.OpenShift)
			w.Env = append(w.Env, "GOMEMLIMIT="+limit)
			var bare, starts, times, repairCPU, statusCPU []time.Duration
			var resident float64
			for range rounds {
				var psm *harness.Process
				w.Delete(w.Ref(packageServer))
				starts = append(starts, untilCreated(w, 1, func() { psm = startDirect(w) }))
				w.AwaitInSync(packageServer)
				atStart := cpuTime(b, psm)
				times = append(times, timeRepairs(w, leaveToPSM)...)
				afterRepairs := cpuTime(b, psm)
				for i := range statusUpdates {
					w.SetStatus(w.Ref(packageServer), harness.Patch(`{"status": {"message": "sync %d"}}`, i))
				}
				repairCPU, statusCPU = append(repairCPU, (afterRepairs-atStart)/repairs), append(statusCPU, (cpuTime(b, psm)-afterRepairs)/statusUpdates)
				resident = max(resident, memoryMiB(b, psm, "VmRSS"))
				psm.Stop()
				bare = append(bare, timeRepairs(w, func(csv *fixture.CSV) {
					fixture.Container(csv).Image = harness.PackageServerImage
					require.NoError(b, w.Cluster.Update(b.Context(), csv))
				})...)
			}
			unit := median(bare).Seconds()
			b.ReportMetric(1000*unit, "ms/B")
			for name, samples := range map[string][]time.Duration{"repair": times, "start": starts, "repair-CPU": repairCPU, "status-CPU": statusCPU} {
				b.ReportMetric(median(samples).Seconds()/unit, name+"-B")
			}
			b.ReportMetric(resident, "resident-MiB")
		})
	}
}

func BenchmarkRequestsAndSize(b *testing.B) {
	w := newWorld(b, harness.OLM, harness.OpenShift)
	w.Start()
	w.AwaitInSync(packageServer)
	count := func() int { return len(w.Proxy.Requests(func(harness.Request) bool { return true })) }
	before := count()
	timeRepairs(w, leaveToPSM)
	harness.Until(b, func() bool { return len(w.Events("Repaired")) == repairs }, "an Event is missing")
	b.ReportMetric(float64(count()-before)/repairs, "requests/repair")
	binary, err := os.Stat(harness.Binary(b))
	require.NoError(b, err)
	b.ReportMetric(float64(binary.Size())/1e6, "binary-MB")
}

// BenchmarkIdle counts a minute's requests on plain Kubernetes, where psm probes for OpenShift's API.
func BenchmarkIdle(b *testing.B) {
	w := newWorld(b, harness.OLM)
	w.Start()
	w.Await(packageServer, "Available=False/NoOperatorGroup")
	w.Install(packageServer)
	w.Await(packageServer, "Available=True/AsExpected")
	w.AwaitEvent("AvailableChanged")
	all := func(harness.Request) bool { return true }
	before := len(w.Proxy.Requests(all))
	<-time.After(time.Minute)
	counts := map[string]float64{"renewals": 0, "watches": 0, "probes": 0, "others": 0}
	for _, r := range w.Proxy.Requests(all)[before:] {
		switch {
		case r.Watches():
			counts["watches"]++
		case r.Of("leases"):
			counts["renewals"]++
		case r.Of("config.openshift.io"):
			counts["probes"]++
		default:
			counts["others"]++
		}
	}
	for name, count := range counts {
		b.ReportMetric(count, name+"/min")
	}
}
