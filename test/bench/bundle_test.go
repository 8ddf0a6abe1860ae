package bench

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/psm-project/psm/test/fixture"
	"github.com/psm-project/psm/test/harness"
)

// withMegabyteSchema gives the CRD 4,000 described fields.
func withMegabyteSchema(b *fixture.Bundle) {
	properties := b.CRD.Spec.Versions[0].Schema.OpenAPIV3Schema.Properties["spec"].Properties
	for i := range 4000 {
		properties[fmt.Sprint("field", i)] = apiextensionsv1.JSONSchemaProps{Type: "string", Description: strings.Repeat("word ", 42)}
	}
}

// timeObjectRepairs measures from each edit's event on a watch to the next event.
func timeObjectRepairs(w *harness.World, kind schema.GroupVersionKind, name, edit string, repair func(resourceVersion string)) (samples []time.Duration) {
	object, list := &metav1.PartialObjectMetadata{}, &metav1.PartialObjectMetadataList{}
	object.SetGroupVersionKind(kind)
	list.SetGroupVersionKind(kind.GroupVersion().WithKind(kind.Kind + "List"))
	require.NoError(w, w.Cluster.Get(w.Context(), client.ObjectKey{Name: name}, object))
	events, err := w.Cluster.Watch(w.Context(), list, client.MatchingFields{"metadata.name": name},
		&client.ListOptions{Raw: &metav1.ListOptions{ResourceVersion: object.ResourceVersion, TimeoutSeconds: new(int64(300))}})
	require.NoError(w, err)
	defer events.Stop()
	next := func() string {
		seen, ok := (<-events.ResultChan()).Object.(metav1.Object)
		require.True(w, ok, "the watch has ended")
		return seen.GetResourceVersion()
	}
	for range 9 {
		edited, editor := make(chan error, 1), client.FieldOwner(fmt.Sprint("editor-", time.Now().UnixNano()))
		go func() {
			edited <- w.Cluster.Patch(w.Context(), object.DeepCopy(), client.RawPatch(types.JSONPatchType, []byte(edit)), editor)
		}()
		version, drifted := next(), time.Now()
		repaired := make(chan struct{})
		go func() {
			defer close(repaired)
			repair(version)
		}()
		next()
		samples = append(samples, time.Since(drifted))
		require.NoError(w, <-edited)
		<-repaired
		<-time.After(max(pace, 3*time.Since(drifted)))
	}
	return samples
}

// BenchmarkObjectRepair compares psm with a bare client that holds the right object, and answers the event with one update.
func BenchmarkObjectRepair(b *testing.B) {
	w := newWorld(b, harness.OLM)
	bundle := fixture.NewBundle("large", withMegabyteSchema)
	path := bundle.Write(b, filepath.Join(b.TempDir(), "bundle"))
	for _, subject := range []struct {
		kind       schema.GroupVersionKind
		right      client.Object
		name, edit string
	}{
		{rbacv1.SchemeGroupVersion.WithKind("ClusterRole"), &rbacv1.ClusterRole{}, "large-reader", `[{"op": "add", "path": "/rules/0/verbs/-", "value": "post"}]`},
		{
			apiextensionsv1.SchemeGroupVersion.WithKind("CustomResourceDefinition"), &apiextensionsv1.CustomResourceDefinition{}, bundle.CRD.Name,
			`[{"op": "replace", "path": "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/size/type", "value": "integer"}]`,
		},
	} {
		var own, bare []time.Duration
		for range 3 {
			psm := startDirect(w, "--bundle", path)
			w.AwaitInSync(bundle.CSV.Name)
			atRest(b, psm)
			own = append(own, timeObjectRepairs(w, subject.kind, subject.name, subject.edit, func(string) {})...)
			psm.Stop()
			require.NoError(b, w.Cluster.Get(b.Context(), client.ObjectKey{Name: subject.name}, subject.right))
			subject.right.SetManagedFields(nil)
			bare = append(bare, timeObjectRepairs(w, subject.kind, subject.name, subject.edit, func(resourceVersion string) {
				subject.right.SetResourceVersion(resourceVersion)
				if err := w.Cluster.Update(b.Context(), subject.right); err != nil {
					b.Error(err)
				}
				subject.right.SetManagedFields(nil)
			})...)
		}
		b.ReportMetric(1000*median(own).Seconds(), subject.kind.Kind+"-ms")
		b.ReportMetric(median(own).Seconds()/median(bare).Seconds(), subject.kind.Kind+"-x-bare")
	}
}

// BenchmarkPublishedBundles installs those beside the checkout, each in a namespace of its own.
func BenchmarkPublishedBundles(b *testing.B) {
	folders := fixture.Shared("bundles/current/*")
	if len(folders) == 0 {
		b.Skip("there are no published bundles beside the checkout")
	}
	w := newWorld(b, harness.OLM)
	resident := func(count int, args ...string) float64 {
		psm := startDirect(w, args...)
		defer psm.Stop()
		require.Eventually(b, func() bool { return len(w.Statuses()) >= count }, 5*time.Minute, 2*time.Second)
		atRest(b, psm)
		<-time.After(time.Minute) // for the runtime to give back what the install needed
		return memoryMiB(b, psm, "VmRSS")
	}
	embedded := resident(1)
	for _, folder := range folders {
		w.WriteFile(filepath.Base(folder)+".yaml", fmt.Sprintf("apiVersion: psm/v1\nkind: Bundle\nmetadata: {name: %s, namespace: %[1]s}\nspec: {source: %q}\n",
			filepath.Base(folder), folder))
	}
	b.ReportMetric(resident(1+len(folders), "--manifests", w.Folder)-embedded, "added-MiB")
	b.ReportMetric(float64(len(folders)), "bundles")
}

// BenchmarkRepairInALargeBundle compares the CPU time for repairing one ConfigMap among 1,900 and among 190.
func BenchmarkRepairInALargeBundle(b *testing.B) {
	const repairs = 100
	w := newWorld(b, harness.OLM)
	perRepair := func(count int) time.Duration {
		app := fmt.Sprint("of-", count)
		var options []fixture.BundleOption
		for i := range count {
			name := fmt.Sprint(app, "-", i)
			options = append(options, fixture.WithManifest(name, "{apiVersion: v1, kind: ConfigMap, metadata: {name: "+name+"}, data: {key: right}}"))
		}
		bundle, w := fixture.NewBundle(app, options...), harness.NewWorld(b, w.Cluster)
		psm := startDirect(w, "--bundle", bundle.Write(b, filepath.Join(b.TempDir(), "bundle")))
		defer psm.Stop()
		require.Eventually(b, func() bool { return w.Exists(w.Ref(bundle.CSV.Name)) }, 5*time.Minute, time.Second)
		w.AwaitInSync(bundle.CSV.Name)
		atRest(b, psm)
		before := cpuTime(b, psm)
		for i := range repairs {
			edited := &corev1.ConfigMap{ObjectMeta: w.Meta(fmt.Sprint(app, "-", i))}
			require.NoError(b, w.Cluster.Patch(b.Context(), edited, harness.Patch(`{"data": {"key": "wrong"}}`), client.FieldOwner("editor")))
			harness.Until(b, func() bool { return w.Exists(edited) && edited.Data["key"] == "right" }, "%s is not repaired", edited.Name)
			<-time.After(pace)
		}
		return (cpuTime(b, psm) - before) / repairs
	}
	small, large := perRepair(190), perRepair(1900)
	b.ReportMetric(1000*small.Seconds(), "190-cpu-ms")
	b.ReportMetric(1000*large.Seconds(), "1900-cpu-ms")
	b.ReportMetric(large.Seconds()/small.Seconds(), "x-190")
}

// BenchmarkStartWithManyBundles times the first CSV with 333 folders of the published bundles, and with one. The target is 5 x-one.
func BenchmarkStartWithManyBundles(b *testing.B) {
	folders := fixture.Shared("bundles/current/*")
	if len(folders) == 0 {
		b.Skip("there are no published bundles beside the checkout")
	}
	first := func(count int) time.Duration {
		w, stop := newWarmWorld(b)
		defer stop()
		for i := range count {
			w.WriteFile(fmt.Sprint(i, ".yaml"), fmt.Sprintf("{apiVersion: psm/v1, kind: Bundle, metadata: {name: %s, namespace: %[1]s}, spec: {source: %q}}",
				operatorName(i), folders[i%len(folders)]))
		}
		var psm *harness.Process
		defer func() { psm.Stop() }()
		return untilCreated(w, 1, func() { psm = startDirect(w, "--manifests", w.Folder) })
	}
	one, many := first(1), first(333)
	b.ReportMetric(0, "ns/op") // hides it
	b.ReportMetric(one.Seconds(), "one-s")
	b.ReportMetric(many.Seconds()/one.Seconds(), "x-one")
}
