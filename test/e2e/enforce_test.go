package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/psm-project/psm/test/fixture"
	"github.com/psm-project/psm/test/harness"
)

func TestWaitsForOLMsAccount(t *testing.T) {
	w := newWorld(t)
	w.StartWith("--name", "renamed", "--namespace", w.Namespace) // without the word start
	w.Await("renamed", "InSync=False/PrerequisiteMissing", harness.OLMAccount, "olm-operator-binding-"+w.Namespace)
	assert.Nil(t, w.CSV("renamed"))

	w.CreateOLMAccount()
	w.AwaitImage("renamed", harness.PackageServerImage)
}

func TestNewImageUpdatesInPlace(t *testing.T) {
	w := newWorld(t)
	w.CreateOLMAccount()
	psm := w.Start()
	old := w.AwaitImage(packageServer, harness.PackageServerImage)
	w.SetPhase(packageServer, v1alpha1.CSVPhaseSucceeded, v1alpha1.CSVReasonInstallSuccessful)
	w.AwaitInSync(packageServer)
	psm.Stop()

	w.Start("--image", "registry.example/olm:2")
	csv := w.AwaitImage(packageServer, "registry.example/olm:2")
	assert.Equal(t, old.UID, csv.UID)
	assert.Equal(t, v1alpha1.CSVPhaseSucceeded, csv.Status.Phase)
	assert.Contains(t, w.AwaitEvent("Updated").Message, "image")
	assert.Empty(t, w.Events("Repaired"), "a new release is not drift")
}

func TestRepairNamesPathAndWriter(t *testing.T) {
	w := newWorld(t)
	psm := enforceBoth(w)
	w.Edit(widget, "someone", harness.Patch(`{"metadata": {"labels": {"team": "a"}, "annotations": {"note": "b"}, "finalizers": ["example.com/f"]}}`))
	w.Edit(widget, "helm", harness.Patch(`[{"op": "add", "path": "%s/env", "value": [{"name": "TOKEN", "value": "hunter2"}]}]`, fixture.ContainerPointer))

	csv := w.AwaitCSV(widget, func(c *assert.CollectT, csv *fixture.CSV) { assert.Empty(c, fixture.Container(csv).Env) })
	assert.Equal(t, "a", csv.Labels["team"])
	assert.Equal(t, map[string]string{"note": "b"}, csv.Annotations, "psm keeps no bookkeeping in annotations")
	assert.Equal(t, []string{"example.com/f"}, csv.Finalizers)
	message := w.AwaitEvent("Repaired").Message
	assert.Regexp(t, `by helm: .*manager.*env`, message)
	awaitMetric(w, psm, `psm_repairs_total{name=%q,namespace=%q} 1`, widget, w.Namespace)
	harness.Until(t, func() bool { return len(w.Status(widget).Repairs) == 1 }, "the status lacks the repair")
	assert.Equal(t, 1, strings.Count(psm.Log(), "Repaired the CSV"))
	assert.NotContains(t, psm.Log()+message+w.MustRun("status"), "hunter2")
	assert.Equal(t, 1, writesTo(w, widget))
}

func TestRepairs(t *testing.T) {
	w := newWorld(t)
	w.CreateCSV(fixture.WithName("neighbour.v1"))
	w.Edit("neighbour.v1", "someone", harness.Patch(`{"spec": {"version": "latest"}}`))
	enforceBoth(w)
	want := w.CSV(widget)
	for name, patch := range map[string]string{
		"a version that does not decode":   `{"spec": {"version": "latest"}}`,
		"a pod label that does not decode": `[{"op": "add", "path": "` + fixture.DeploymentPointer + `/template/metadata/labels/x", "value": 1}]`,
		"psm's label removed":              `{"metadata": {"labels": {"psm.managed": null}}}`,
		"every label removed":              `{"metadata": {"labels": null}}`,
		"an added field":                   `{"spec": {"replaces": "` + gadget + `"}}`,
	} {
		t.Log(name)
		w.Edit(widget, "someone", harness.Patch("%s", patch))
		w.AwaitCSV(widget, func(c *assert.CollectT, csv *fixture.CSV) {
			assert.Equal(c, want.Spec, csv.Spec)
			assert.Equal(c, want.Labels, csv.Labels)
			assert.Equal(c, want.UID, csv.UID)
		})
	}
	w.Probe(gadget)
}

func TestDeletedCSVComesBack(t *testing.T) {
	w := newWorld(t)
	psm := enforceBoth(w)
	w.Edit(widget, "olm", harness.Patch(`{"metadata": {"finalizers": ["operators.coreos.com/csv-cleanup"]}}`))
	old := w.CSV(widget)
	w.Delete(old)
	w.Drift(widget)
	w.Await(widget, "InSync=False/Terminating", "csv-cleanup")
	w.Probe(gadget)
	assert.Zero(t, writesTo(w, widget))

	w.Edit(widget, "olm", harness.Patch(`{"metadata": {"finalizers": null}}`))
	assert.NotEqual(t, old.UID, w.AwaitImage(widget, fixture.Image).UID)
	harness.Until(t, func() bool { return strings.Contains(fmt.Sprint(w.Events("Repaired")), "(deleted)") }, "the repair is not recorded")
	assert.NotContains(t, psm.Log(), "level=ERROR")
}

func TestFailedWritesAreRetried(t *testing.T) {
	w := newWorld(t)
	psm := enforceBoth(w)
	w.Proxy.Refuse(http.StatusConflict, harness.Request.WritesCSV)
	w.Drift(widget)
	awaitMore(w, 3, harness.Request.WritesCSV)
	assert.NotContains(t, psm.Log(), "level=ERROR", "a conflict is routine")

	w.Proxy.Refuse(http.StatusInternalServerError, harness.Request.WritesCSV)
	w.Await(widget, "InSync=False/WriteFailed", "injected fault")
	w.Proxy.Inject(nil)
	w.AwaitImage(widget, fixture.Image)
	w.AwaitInSync(widget)
	assert.Equal(t, 1, strings.Count(psm.Log(), "level=ERROR"), "a lasting fault is logged once")
}

func TestDroppedFromTheManifest(t *testing.T) {
	w := newWorld(t)
	extras := []fixture.Option{fixture.WithLabel("tier", "old"), fixture.WithAnnotation("note", "old"), func(csv *fixture.CSV) {
		fixture.Deployment(csv).Template.Spec.Volumes = []corev1.Volume{{Name: "scratch"}}
		fixture.Container(csv).VolumeMounts = []corev1.VolumeMount{{Name: "scratch", MountPath: "/scratch"}}
	}}
	hasExtras := func(c *assert.CollectT, csv *fixture.CSV) { assert.Equal(c, "old", csv.Labels["tier"]) }
	lacksExtras := func(c *assert.CollectT, csv *fixture.CSV) {
		assert.NotContains(c, csv.Labels, "tier")
		assert.Empty(c, csv.Annotations)
		assert.Empty(c, fixture.Deployment(csv).Template.Spec.Volumes)
		assert.Empty(c, fixture.Container(csv).VolumeMounts)
		assert.Equal(c, "a", csv.Labels["team"])
	}
	w.WriteManifest(extras...)
	psm := w.Enforce()
	w.AwaitCSV(widget, hasExtras)
	w.Edit(widget, "someone", harness.Patch(`{"metadata": {"labels": {"team": "a"}}}`))
	w.WriteManifest()
	w.AwaitCSV(widget, lacksExtras)

	w.WriteManifest(extras...)
	w.AwaitCSV(widget, hasExtras)
	psm.Stop()
	w.WriteManifest()
	w.Enforce()
	w.AwaitCSV(widget, lacksExtras)
}

func TestIgnoreInsideAList(t *testing.T) {
	w := newWorld(t)
	enforceBoth(w, "--ignore", widget+":/spec/install/spec/deployments/*/spec/template/spec/containers/manager/resources")
	w.Edit(widget, "someone", harness.Patch(`[{"op": "add", "path": "%s/resources", "value": {"limits": {"cpu": "2"}}},
		{"op": "replace", "path": "%[1]s/image", "value": "other"}]`, fixture.ContainerPointer))

	assert.Equal(t, "2", fixture.Container(w.AwaitImage(widget, fixture.Image)).Resources.Limits.Cpu().String())
	assert.NotContains(t, w.AwaitEvent("Repaired").Message, "resources")
	assert.Empty(t, w.MustRun("diff", "--manifests", w.Folder), "diff takes the rule from the controller")
}

func TestObserveWritesNoCSV(t *testing.T) {
	w := newWorld(t)
	w.CreateCSV()
	w.WriteManifest()
	w.WriteManifest(fixture.WithName(gadget))
	w.Enforce("--observe")
	w.AwaitInSync(widget)
	w.Drift(widget)
	w.Await(widget, "InSync=False/Drifted", "image", "kubectl-edit")
	w.Await(gadget, "InSync=False/Drifted", "does not exist")
	assert.Zero(t, w.Proxy.CSVWrites())
}

func TestFight(t *testing.T) {
	w := newWorld(t)
	psm := enforceBoth(w)
	for range 17 {
		w.TimeRepair(widget, "autoscaler") // psm has the last word each time
	}
	fight := w.AwaitEvent("Fight")
	assert.Equal(t, corev1.EventTypeWarning, fight.Type)
	assert.Regexp(t, `^autoscaler keeps changing .*image`, fight.Message)
	w.Await(widget, "InSync=False/Fighting", "autoscaler")
	awaitMetric(w, psm, `psm_component_fight{name=%q,namespace=%q,rival="autoscaler"} 1`, widget, w.Namespace)
	assert.Contains(t, psm.Log(), "rival=autoscaler")

	w.Edit(widget, "autoscaler", harness.ImagePatch(harness.DriftedImage))
	w.Probe(gadget)
	require.Equal(t, harness.DriftedImage, w.Image(widget), "the rival waits, and the other CSV does not")
	w.AwaitImage(widget, fixture.Image)
}

func TestCopiesAreNeverWritten(t *testing.T) {
	w := newWorld(t)
	copied := w.CreateCSV(fixture.WithLabel(v1alpha1.CopiedLabelKey, "elsewhere"), fixture.WithImage("theirs"))
	w.WriteManifest()
	w.Enforce()
	w.Await(widget, "InSync=False/CopiedCSV")
	assert.Equal(t, copied.ResourceVersion, w.CSV(widget).ResourceVersion)

	w.Delete(copied)
	w.AwaitImage(widget, fixture.Image)
}

func TestAMirrorBehindPSMsOwnWriteCausesNoConflict(t *testing.T) {
	w := newWorld(t)
	enforceBoth(w)
	listsOrWatches := func(r harness.Request) bool {
		return r.Method == http.MethodGet && strings.HasSuffix(r.Path, "/clusterserviceversions")
	}
	w.Proxy.Refuse(http.StatusInternalServerError, listsOrWatches)
	w.Proxy.DropConnections()
	for _, image := range []string{"second", "third"} {
		w.WriteManifest(fixture.WithImage(image))
		w.AwaitImage(widget, image)
	}
	assert.Empty(t, w.Proxy.Requests(func(r harness.Request) bool { return r.WritesCSV() && r.Status == http.StatusConflict }))
}
