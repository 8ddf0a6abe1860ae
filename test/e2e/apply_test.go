package e2e

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/psm-project/psm/pkg/component"
	"github.com/psm-project/psm/test/fixture"
	"github.com/psm-project/psm/test/harness"
)

// operator is a world in which OLM runs, with a bundle whose cluster-scoped objects are its own.
type operator struct {
	*harness.World
	t   *testing.T
	app string
}

func newOperator(t *testing.T) *operator {
	w := newWorld(t)
	w.RunOLM()
	return &operator{World: w, t: t, app: strings.Replace(w.Namespace, "test", "app", 1)}
}

func (o *operator) bundle(version string, options ...fixture.BundleOption) *fixture.Bundle {
	own := []fixture.BundleOption{fixture.WithVersion(version), fixture.WithInstallModes(v1alpha1.InstallModeTypeOwnNamespace)}
	return fixture.NewBundle(o.app, append(own, options...)...)
}

func (o *operator) folder(version string, options ...fixture.BundleOption) string {
	return o.bundle(version, options...).Write(o.t, filepath.Join(o.TempDir(), "bundle"))
}

func (o *operator) settings() *corev1.ConfigMap {
	return &corev1.ConfigMap{ObjectMeta: o.Meta(o.app + "-settings")}
}

func unpullable() fixture.BundleOption {
	return fixture.WithCSV(fixture.WithImage("registry.example/missing:1"))
}

func assertFails(t *testing.T, result harness.Result, code int, words ...string) {
	t.Helper()
	assert.Equal(t, code, result.Code, result.Stderr)
	for _, word := range words {
		assert.Contains(t, result.Stdout+result.Stderr, word)
	}
}

func TestApplyUpgradesAndLeavesAnotherOperatorAlone(t *testing.T) {
	o := newOperator(t)
	second := &operator{World: o.World, t: t, app: o.app + "-second"}
	first := o.Run("apply", "--bundle", o.folder("1.0.0"))
	require.Zero(t, first.Code, first.Stderr)
	assert.Regexp(t, `(?s)CustomResourceDefinition things.*ServiceAccount.*Created the CSV`, first.Stderr, "it shows its steps, in order")
	assert.Contains(t, first.Stdout, o.app+".v1.0.0 is rolled out")
	o.MustRun("apply", "--bundle", second.folder("1.0.0"))
	o.MustRun("apply", "--bundle", o.folder("2.0.0"))
	assert.Regexp(t, `(?s)\n2 +2.0.0 .*InForce.*\n1 +1.0.0 `, o.MustRun("history", o.app))
	assert.Equal(t, harness.Result{}, o.Run("diff"), "both are as they were applied")

	removal := "kubectl delete crd " + o.bundle("2.0.0").CRD.GetName() + "\n"
	assert.Contains(t, o.MustRun("delete", o.app), removal)
	assert.False(t, o.Exists(o.settings()))
	assert.True(t, o.Exists(second.settings()))
	assert.Equal(t, second.app+".v1.0.0\n", o.MustRun("status", "-o", "name"))
	for _, name := range []string{o.app, o.Namespace + "/" + o.app + ".v2.0.0"} {
		assertFails(t, o.Run("delete", name, "--crds"), 1, "no component is named", removal)
	}
}

func TestStartCreatesTheNamespaceOfItsBundle(t *testing.T) {
	o := newOperator(t)
	missing := o.Namespace + "-missing"
	o.StartWith("start", "--namespace", missing, "--bundle", o.folder("1.0.0"))
	settings := o.settings()
	settings.Namespace = missing
	harness.Until(t, func() bool { return o.Exists(settings) }, "the bundle is not installed")
}

func TestDeleteRemovesTheStatusOfAStoppedObserver(t *testing.T) {
	o := newOperator(t)
	folder := o.folder("1.0.0")
	o.MustRun("apply", "--bundle", folder)
	observer := o.Start("--bundle", folder, "--observe", "--instance", "observer")
	harness.Until(t, func() bool { return strings.Contains(o.Run("status", "-o", "wide").Stdout, "observer") }, "the observer does not report")
	observer.Stop()
	o.MustRun("delete", o.app)
	assert.Empty(t, o.Statuses())
}

func TestApplySaysWhyItFails(t *testing.T) {
	o := newOperator(t)
	o.MustRun("apply", "--bundle", o.folder("1.0.0"))
	assertFails(t, o.Run("apply", "--bundle", o.folder("2.0.0", fixture.WithCRDVersions("v2"))), 1, "RolloutHeld", "things."+o.app)

	broken := o.folder("3.0.0", unpullable())
	beforeThePull := func(stderr string) bool { return !strings.Contains(stderr, "ImagePullBackOff") }
	timedOut, limit := o.RunUntilTimeout(beforeThePull, "apply", "--bundle", broken, "--timeout")
	assertFails(t, timedOut, 1, "within "+limit.String(), o.app+".v3.0.0: ")
	assertFails(t, o.Run("apply", "--bundle", broken, "--rollback", "--rollout-deadline", "2s"), 1, "RolledBack", "ImagePullBackOff")
	assert.Equal(t, v1alpha1.CSVPhaseSucceeded, o.CSV(o.app+".v1.0.0").Status.Phase, "it does not leave a rollback half done")
	assertFails(t, o.Run("rollback", o.app, "--to", "2"), 1, "is not running")
	assert.Contains(t, o.MustRun("retry", o.app), "by the next psm start or psm apply")
}

func TestDeleteRemovesCRDsWhileTheOperatorStillRuns(t *testing.T) {
	o := newOperator(t)
	o.MustRun("apply", "--bundle", o.folder("1.0.0"))
	crd, csv := o.bundle("1.0.0").CRD, o.Ref(o.app+".v1.0.0")
	assert.Regexp(t, `(?s)^Would delete ClusterServiceVersion.*Would keep CustomResourceDefinition`, o.MustRun("delete", o.app, "--dry-run"))

	thing := &unstructured.Unstructured{Object: map[string]any{"apiVersion": o.app + ".example.com/v1", "kind": "Thing"}}
	thing.SetNamespace(o.Namespace)
	thing.SetName("precious")
	thing.SetFinalizers([]string{"example.com/backup"})
	o.Create(thing)
	// The first limit is shorter than any request, none of which it may cut short.
	for _, timeout := range []string{"1ns", "3s"} {
		assertFails(t, o.Run("delete", o.app, "--crds", "--timeout", timeout), 1, "is still there")
		assert.True(t, o.Exists(csv) && o.Exists(o.settings()), "the operator is kept until its finalizers have run")
	}

	require.NoError(t, o.Cluster.Patch(t.Context(), thing, harness.Patch(`[{"op":"remove","path":"/metadata/finalizers"}]`)))
	assert.NotContains(t, o.MustRun("delete", o.app, "--crds"), "kubectl")
	assert.False(t, o.Exists(crd) || o.Exists(csv) || o.Exists(o.settings()))
}

func TestDeleteLeavesACSVThatIsNoLongerTheInstances(t *testing.T) {
	o := newOperator(t)
	o.MustRun("apply", "--bundle", o.folder("1.0.0"))
	o.Edit(o.app+".v1.0.0", "someone", harness.Patch(`[{"op":"remove","path":"/metadata/labels/%s"}]`, component.LabelInstance))
	assertFails(t, o.Run("delete", o.app), 1, "is not psm's")
	assert.True(t, o.Exists(o.Ref(o.app+".v1.0.0")) && o.Exists(o.settings()))
}
