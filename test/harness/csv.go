package harness

import (
	"context"
	"fmt"
	"time"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/psm-project/psm/test/fixture"
)

// Ref names a CSV in a form that can hold any content.
func (w *World) Ref(name string) *unstructured.Unstructured {
	u := &unstructured.Unstructured{}
	u.SetGroupVersionKind(v1alpha1.SchemeGroupVersion.WithKind(v1alpha1.ClusterServiceVersionKind))
	u.SetNamespace(w.Namespace)
	u.SetName(name)
	return u
}

// CSV reads one. It is nil if there is none, or if it cannot be decoded.
func (w *World) CSV(name string) *fixture.CSV {
	csv := &fixture.CSV{}
	if w.Cluster.Get(w.Context(), client.ObjectKey{Namespace: w.Namespace, Name: name}, csv) != nil {
		return nil
	}
	return csv
}

// CreateCSV creates a fixture, as someone other than psm.
func (w *World) CreateCSV(options ...fixture.Option) *fixture.CSV {
	w.Helper()
	csv := fixture.New(append([]fixture.Option{fixture.WithNamespace(w.Namespace)}, options...)...)
	w.Create(csv)
	return csv
}

// StoredSpec returns a CSV's spec, with options applied, as the API server would store it.
func (w *World) StoredSpec(csv *fixture.CSV, options ...fixture.Option) v1alpha1.ClusterServiceVersionSpec {
	w.Helper()
	csv = csv.DeepCopy()
	for _, option := range options {
		option(csv)
	}
	csv.Namespace, csv.Name = w.Namespace, "dry-run"
	require.NoError(w, w.Cluster.Create(w.Context(), csv, client.DryRunAll))
	return csv.Spec
}

// AwaitCSV waits until the CSV exists and check's assertions hold.
func (w *World) AwaitCSV(name string, check func(*assert.CollectT, *fixture.CSV)) (csv *fixture.CSV) {
	w.Helper()
	Eventually(w, func(c *assert.CollectT) {
		csv = w.CSV(name)
		require.NotNil(c, csv, "CSV %s does not exist or does not decode", name)
		check(c, csv)
	})
	return csv
}

// AwaitImage waits until the CSV has an image.
func (w *World) AwaitImage(name, image string) *fixture.CSV {
	w.Helper()
	return w.AwaitCSV(name, func(c *assert.CollectT, csv *fixture.CSV) { assert.Equal(c, image, fixture.Container(csv).Image) })
}

// AwaitGone waits until none of the objects exists.
func (w *World) AwaitGone(objects ...client.Object) {
	w.Helper()
	for _, object := range objects {
		Until(w, func() bool { return !w.Exists(object) }, "%T %s is still there", object, object.GetName())
	}
}

// Image returns the image of a CSV that must exist.
func (w *World) Image(name string) string {
	w.Helper()
	csv := w.CSV(name)
	require.NotNil(w, csv, "CSV %s does not exist", name)
	return fixture.Container(csv).Image
}

// Patch is a JSON patch if the text is a list, and otherwise a merge patch.
func Patch(format string, args ...any) client.Patch {
	data := fmt.Appendf(nil, format, args...)
	if data[0] == '[' {
		return client.RawPatch(types.JSONPatchType, data)
	}
	return client.RawPatch(types.MergePatchType, data)
}

// ImagePatch sets a CSV's image.
func ImagePatch(image string) client.Patch {
	return Patch(`[{"op": "replace", "path": "%s/image", "value": %q}]`, fixture.ContainerPointer, image)
}

// Edit patches a CSV as a field manager.
func (w *World) Edit(name, manager string, patch client.Patch) {
	w.Helper()
	require.NoError(w, w.Cluster.Patch(w.Context(), w.Ref(name), patch, client.FieldOwner(manager)))
}

// DriftedImage is what Drift sets.
const DriftedImage = "registry.example/drifted:1"

// Drift changes a CSV's image, as kubectl edit would.
func (w *World) Drift(name string) {
	w.Helper()
	w.Edit(name, "kubectl-edit", ImagePatch(DriftedImage))
}

// Probe drifts a CSV, waits for its repair, and then until the world's controllers have no work left. One watch brings every CSV
// of the namespace in order, so psm has by then not only seen all that happened to them before, but finished acting on it.
func (w *World) Probe(name string) {
	w.Helper()
	image := w.Image(name)
	require.NotEqual(w, DriftedImage, image, "CSV %s has drifted already, so a probe would pass without any repair", name)
	w.Drift(name)
	w.AwaitImage(name, image)
	w.AwaitIdle()
}

// TimeRepair drifts a CSV, and returns the time from the drift showing on a watch to the repair showing on it.
func (w *World) TimeRepair(name, manager string) time.Duration {
	w.Helper()
	return w.TimeRepairBy(name, manager, func(*fixture.CSV) {})
}

// TimeRepairBy is TimeRepair with a function that gets the drifted CSV, and may do the repair.
func (w *World) TimeRepairBy(name, manager string, repair func(*fixture.CSV)) time.Duration {
	w.Helper()
	ctx, cancel := context.WithTimeout(w.Context(), Patience)
	defer cancel()
	before := w.CSV(name)
	require.NotNil(w, before)
	watch, err := w.Cluster.Watch(ctx, &v1alpha1.ClusterServiceVersionList{}, client.InNamespace(w.Namespace),
		client.MatchingFields{"metadata.name": name}, &client.ListOptions{Raw: &metav1.ListOptions{ResourceVersion: before.ResourceVersion}})
	require.NoError(w, err)
	defer watch.Stop()
	edited := make(chan error, 1)
	go func() {
		edited <- w.Cluster.Patch(ctx, w.Ref(name), ImagePatch(DriftedImage), client.FieldOwner(manager))
	}()
	var drifted time.Time
	for event := range watch.ResultChan() {
		switch csv, isCSV := event.Object.(*fixture.CSV); {
		case !isCSV:
		case fixture.Container(csv).Image == DriftedImage:
			drifted = time.Now()
			repair(csv)
		case !drifted.IsZero():
			took := time.Since(drifted)
			require.NoError(w, <-edited)
			return took
		}
	}
	require.FailNow(w, "the CSV was not repaired")
	return 0
}
