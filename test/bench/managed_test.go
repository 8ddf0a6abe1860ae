package bench

import (
	"errors"
	"flag"
	"fmt"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/watch"
	"sigs.k8s.io/controller-runtime/pkg/client"

	api "github.com/psm-project/psm/pkg/api/v1alpha1"
	"github.com/psm-project/psm/test/fixture"
	"github.com/psm-project/psm/test/harness"
)

var operators = flag.Int("operators", 1000, "how many operators BenchmarkManagedOperators installs")

func operatorName(i int) string { return fmt.Sprintf("operator-%04d", i) }

func managedOperator(namespace, name, source string) *unstructured.Unstructured {
	return &unstructured.Unstructured{Object: map[string]any{
		"apiVersion": api.GroupVersion.String(), "kind": api.ManagedOperatorKind,
		"metadata": map[string]any{"name": name}, "spec": map[string]any{"namespace": namespace, "source": source},
	}}
}

// withoutCRD keeps the API server's cost of serving a thousand CRDs from hiding psm's own.
func withoutCRD(b *fixture.Bundle) {
	b.CSV.Spec.CustomResourceDefinitions.Owned = nil
	fixture.WithoutManifest("crd")(b)
}

// timeChange measures from the start of an object's patch to the write of its CSV.
func timeChange(w *harness.World, name string) time.Duration {
	csv := w.CSV(name + ".v1.0.0")
	events, err := w.Cluster.Watch(w.Context(), &v1alpha1.ClusterServiceVersionList{}, client.InNamespace(w.Namespace),
		client.MatchingFields{"metadata.name": csv.Name},
		&client.ListOptions{Raw: &metav1.ListOptions{ResourceVersion: csv.ResourceVersion, TimeoutSeconds: new(int64(300))}})
	require.NoError(w, err)
	defer events.Stop()
	var event watch.Event
	took := timed(func() {
		patch := harness.Patch(`{"spec": {"config": {"env": [{"name": "LEVEL", "value": "debug"}]}}}`)
		require.NoError(w, w.Cluster.Patch(w.Context(), managedOperator("", name, ""), patch))
		event = <-events.ResultChan()
	})
	require.Equal(w, watch.Modified, event.Type)
	require.Contains(w, fixture.YAML(w.CSV(csv.Name)), "LEVEL")
	return took
}

// BenchmarkManagedOperators compares objects that one client creates in turn with Bundle documents that are there from the start.
// Each side has its own cluster and the same images, and is timed from psm's start to the last CSV.
// The targets are 1.5 x-files, 200 peak-MiB and 1,000 change-ms.
func BenchmarkManagedOperators(b *testing.B) {
	registry, sources := fixture.NewRegistry(b), make([]string, *operators)
	for i := range sources {
		sources[i] = fixture.NewBundle(operatorName(i), withoutCRD).Push(b, registry, "1.0.0")
	}
	w, stop := newWarmWorld(b)
	for i, source := range sources {
		w.WriteFile(fmt.Sprint(i, ".yaml"), fmt.Sprintf("{apiVersion: psm/v1, kind: Bundle, metadata: {name: %s}, spec: {source: %q}}", operatorName(i), source))
	}
	var psm *harness.Process
	files := untilCreated(w, len(sources), func() { psm = startDirect(w, "--manifests", w.Folder) })
	atRest(b, psm)
	b.ReportMetric(memoryMiB(b, psm, "VmHWM"), "files-peak-MiB")
	psm.Stop()
	stop()

	w, _ = newWarmWorld(b)
	objects := untilCreated(w, len(sources), func() {
		psm = startDirect(w, "--managed-operators")
		for i, source := range sources {
			w.Create(managedOperator(w.Namespace, operatorName(i), source))
		}
	})
	atRest(b, psm)
	b.ReportMetric(0, "ns/op") // hides it
	b.ReportMetric(files.Seconds(), "files-s")
	b.ReportMetric(objects.Seconds(), "objects-s")
	b.ReportMetric(objects.Seconds()/files.Seconds(), "x-files")
	b.ReportMetric(memoryMiB(b, psm, "VmHWM"), "peak-MiB")

	var changes []time.Duration
	for i := range min(len(sources), 9) {
		changes = append(changes, timeChange(w, operatorName(i)))
	}
	b.ReportMetric(1000*median(changes).Seconds(), "change-ms")
	b.ReportMetric(1000*slices.Max(changes).Seconds(), "slowest-change-ms")
}

// newWarmWorld has the ManagedOperator CRD, and takes new objects at full speed.
func newWarmWorld(b *testing.B) (*harness.World, func()) {
	cluster, err := harness.Start(harness.OLM)
	require.NoError(b, err)
	stop := sync.OnceFunc(cluster.Stop)
	b.Cleanup(stop)
	w, csv := harness.NewWorld(b, cluster), sized(b)
	created := w.Kubectl("create", "-f", filepath.Join(fixture.Root(), "manifests/operators/psm-project.github.io_managedoperators.yaml"))
	require.Zero(b, created.Code, created.Stderr)
	// The server delays creates for the first seconds of a CRD.
	harness.Until(b, func() bool {
		var err error
		took := timed(func() {
			err = errors.Join(cluster.Create(b.Context(), managedOperator(w.Namespace, "probe", "oci://r.example/probe:1"), client.DryRunAll),
				cluster.Create(b.Context(), csv(w.Namespace, 0), client.DryRunAll))
		})
		return err == nil && took < time.Second
	}, "the server does not take new objects at full speed")
	return w, stop
}

// BenchmarkCatalogRequests counts what 100 installed operators of one unchanged catalog ask of the registry. The target is 3 per-interval.
func BenchmarkCatalogRequests(b *testing.B) {
	const count, interval, intervals = 100, 2 * time.Second, 10
	registry := fixture.NewRegistry(b)
	publisher := fixture.NewPublisher(b, registry)
	w, _ := newWarmWorld(b)
	for i := range count {
		publisher.Add(fixture.NewBundle(operatorName(i), withoutCRD))
		w.WriteFile(fmt.Sprint(i, ".yaml"), fmt.Sprintf(
			"{apiVersion: psm/v1, kind: Bundle, metadata: {name: %s}, spec: {catalog: {source: %q, package: %[1]s, interval: %[3]s}}}",
			operatorName(i), publisher.Source(), interval))
	}
	publisher.Push()
	var psm *harness.Process
	untilCreated(w, count, func() { psm = startDirect(w, "--manifests", w.Folder) })
	atRest(b, psm)
	before := registry.Requests.Load()
	<-time.After(intervals * interval)
	b.ReportMetric(0, "ns/op") // hides it
	b.ReportMetric(float64(registry.Requests.Load()-before)/intervals, "per-interval")
}
