// Package bench measures the built psm from outside. Run it with `make bench`, on Linux: it reads /proc.
//
// Each benchmark is one experiment with its own repetitions, so -benchtime is 1x.
// B is the median time that a bare client takes for a repair, in the same run.
package bench

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/psm-project/psm/test/harness"
)

const packageServer = harness.PackageServer

func newWorld(b *testing.B, features ...harness.Feature) *harness.World {
	b.ReportMetric(0, "ns/op") // hides it
	w := harness.NewWorld(b, harness.Own(b, features...))
	w.CreateOLMAccount()
	return w
}

// startDirect leaves out the proxy, which would add to every time.
func startDirect(w *harness.World, args ...string) *harness.Process {
	return w.Start(append(args, "--kubeconfig", w.Cluster.Kubeconfig)...)
}

func timed(do func()) time.Duration {
	start := time.Now()
	do()
	return time.Since(start)
}

// untilCreated times start, up to when a watch has shown count new CSVs in any namespace.
func untilCreated(w *harness.World, count int, start func()) time.Duration {
	list := &metav1.PartialObjectMetadataList{}
	list.SetGroupVersionKind(v1alpha1.SchemeGroupVersion.WithKind("ClusterServiceVersionList"))
	require.NoError(w, w.Cluster.List(w.Context(), list))
	events, err := w.Cluster.Watch(w.Context(), list,
		&client.ListOptions{Raw: &metav1.ListOptions{ResourceVersion: list.ResourceVersion, TimeoutSeconds: new(int64(300))}})
	require.NoError(w, err)
	defer events.Stop()
	ended := make(chan time.Time, 1)
	go func() {
		defer close(ended)
		for event := range events.ResultChan() {
			if event.Type == watch.Added {
				if count--; count == 0 {
					ended <- time.Now()
					return
				}
			}
		}
	}()
	started := time.Now()
	start()
	end, complete := <-ended
	require.True(w, complete, "the CSVs were not all created")
	return end.Sub(started)
}

// createAll has eight clients do nothing but create.
func createAll(w *harness.World, count int, object func(i int) client.Object) {
	var next atomic.Int64
	var clients sync.WaitGroup
	for range 8 {
		clients.Go(func() {
			for i := int(next.Add(1)); i <= count; i = int(next.Add(1)) {
				assert.NoError(w, w.Cluster.Create(w.Context(), object(i)))
			}
		})
	}
	clients.Wait()
}

func median(samples []time.Duration) time.Duration {
	return slices.Sorted(slices.Values(samples))[len(samples)/2]
}

// cpuTime is in nanoseconds, where /proc/PID/stat has only ticks.
func cpuTime(b *testing.B, p *harness.Process) (total time.Duration) {
	threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/schedstat", p.PID()))
	require.NotEmpty(b, threads)
	for _, path := range threads {
		data, err := os.ReadFile(path)
		require.NoError(b, err)
		var running time.Duration
		_, err = fmt.Sscan(string(data), &running)
		require.NoError(b, err)
		total += running
	}
	return total
}

// memoryMiB reads a field of /proc/PID/status, such as VmRSS.
func memoryMiB(b *testing.B, p *harness.Process, field string) float64 {
	data, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", p.PID()))
	require.NoError(b, err)
	_, rest, _ := strings.Cut(string(data), field+":")
	var kib float64
	_, err = fmt.Sscan(rest, &kib)
	require.NoError(b, err)
	return kib / 1024
}
