package e2e

import (
	"encoding/json"
	"fmt"
	"maps"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/psm-project/psm/test/fixture"
	"github.com/psm-project/psm/test/harness"
)

// offered lists the keys of the status items, and the names of psm's metrics.
func offered(w *harness.World, psm *harness.Process) []string {
	var list struct{ Items []map[string]json.RawMessage }
	require.NoError(w, json.Unmarshal([]byte(w.MustRun("status", "-o", "json")), &list))
	names := regexp.MustCompile(`(?m)^psm_\w+`).FindAllString(psm.Metrics(), -1)
	for _, item := range list.Items {
		names = slices.AppendSeq(names, maps.Keys(item))
	}
	return names
}

func awaitRepairBy(w *harness.World, name, writer string) {
	w.Helper()
	harness.Eventually(w, func(c *assert.CollectT) {
		var writers []string
		for _, repair := range w.Status(name).Repairs {
			writers = append(writers, repair.Writer)
		}
		assert.Contains(c, writers, writer)
	})
}

func forEachRelease(t *testing.T, test func(*testing.T, harness.Release)) {
	t.Parallel()
	for _, release := range harness.Releases {
		t.Run(string(release), func(t *testing.T) { test(t, release) })
	}
}

// awaitFormat2 waits until psm has converted its statuses and its controller ConfigMap.
func awaitFormat2(w *harness.World) {
	w.Helper()
	harness.Eventually(w, func(c *assert.CollectT) {
		for _, cm := range append(storedState(w, "status"), storedState(w, "controller")...) {
			assert.Equal(c, "2", cm.Data["format"], cm.Name)
		}
	})
}

func TestTakesOverLoneCSVsFromARelease(t *testing.T) { forEachRelease(t, takesOverLoneCSVs) }

func takesOverLoneCSVs(t *testing.T, release harness.Release) {
	w := newWorld(t)
	const replaced, dropped = "replaced.v1", "dropped.v1"
	w.WriteManifest(fixture.WithName(replaced))
	w.WriteManifest(fixture.WithName(dropped))
	w.Binary = release.Binary(t)
	psm := enforceBoth(w)
	w.AwaitInSync(replaced, dropped)
	w.TimeRepair(gadget, "an-earlier-writer")
	awaitRepairBy(w, gadget, "an-earlier-writer")
	w.MustRun("pause", widget, "--reason", "ticket 4711")
	w.Drift(widget)
	successor := w.CreateCSV(fixture.WithName("replaced.v2"), fixture.WithReplaces(replaced))
	harness.Until(t, func() bool {
		return strings.Contains(conditionOf(w.Status(replaced), "InSync").Message, successor.Name)
	}, "the release does not notice the successor")
	w.Delete(w.Ref(replaced))
	w.Await(replaced, "InSync=False/Replaced")
	promised := offered(w, psm)
	psm.Stop()
	w.Delete(successor)
	w.RemoveManifest(dropped)

	w.Binary = ""
	updates := func() int {
		return len(w.Proxy.Requests(func(r harness.Request) bool { return r.WritesCSV() && !deletes(r) }))
	}
	before := updates()
	psm = w.Enforce(pruning...)
	w.AwaitGone(w.Ref(dropped))
	w.Probe(gadget)
	assert.Equal(t, before+1, updates(), "only the probe is written")
	awaitRepairBy(w, gadget, "kubectl-edit")
	awaitRepairBy(w, gadget, "an-earlier-writer")
	w.Await(widget, "Paused=True/PauseRequested", "ticket 4711")
	w.Await(replaced, "InSync=False/Replaced", successor.Name)
	assert.Subset(t, offered(w, psm), promised)
	awaitFormat2(w)
	assert.Equal(t, harness.DriftedImage, w.Image(widget))
	assert.Nil(t, w.CSV(replaced))
}

func TestTakesOverARolledBackBundleFromARelease(t *testing.T) {
	const app, v1, v2 = "sprocket", "sprocket.v1.0.0", "sprocket.v2.0.0"
	w := ownWorld(t, harness.OLM)
	w.RunOLM()
	source := filepath.Join(t.TempDir(), "bundle")
	fixture.NewBundle(app).Write(t, source)
	w.WriteFile(app+".yaml", fmt.Sprintf("{apiVersion: psm/v1, kind: Bundle, metadata: {name: %s}, spec: {source: %q}}", app, source))
	w.Binary = harness.BundleRelease.Binary(t)
	psm := w.Enforce(pruning...)
	w.MustRun("status", "--wait", harness.Patience.String())
	serving := w.Serving(app)
	fixture.NewBundle(app, fixture.WithVersion("2.0.0"), fixture.WithCSV(fixture.WithImage("registry.example/missing:1"))).Write(t, source)
	w.Await(v2, "Progressing=True/RollingOut")
	w.MustRun("rollback", app, "--to", "1")
	w.AwaitGone(w.Ref(v2))
	w.Await(v1, "InSync=False/RolledBack")
	w.Await(v1, "Progressing=False/AsExpected")
	w.MustRun("pause", app, "--reason", "ticket 4711")
	psm.Stop()
	status, history := w.MustRun("status", "-o", "json"), w.MustRun("history", app, "-o", "json")
	deployment, settings := &appsv1.Deployment{ObjectMeta: w.Meta(app)}, &corev1.ConfigMap{ObjectMeta: w.Meta(app + "-settings")}
	require.True(t, w.Exists(deployment))
	generation, writes := deployment.Generation, writesTo(w, v1)

	w.Binary = ""
	assert.JSONEq(t, status, w.MustRun("status", "-o", "json"), "a command reads format 1")
	w.Delete(settings)
	w.WriteManifest(fixture.WithName(gadget))
	w.Enforce(pruning...)
	w.AwaitInSync(gadget)
	awaitFormat2(w)
	w.AwaitIdle()
	assert.False(t, w.Exists(settings), "the pause holds")
	w.Await(v1, "Paused=True/PauseRequested", "ticket 4711")
	w.MustRun("resume", app)
	harness.Until(t, func() bool { return w.Exists(settings) && settings.Data["version"] == "1.0.0" }, "the stored revision is not enforced")
	w.Await(v1, "InSync=False/RolledBack")
	w.AwaitIdle()
	assert.JSONEq(t, history, w.MustRun("history", app, "-o", "json"))
	assert.Equal(t, writes, writesTo(w, v1))
	assert.Nil(t, w.CSV(v2))
	require.True(t, w.Exists(deployment))
	assert.Equal(t, generation, deployment.Generation)
	assert.Equal(t, serving, w.Serving(app))

	w.RemoveManifest(app)
	w.AwaitGone(w.Ref(v1), settings)
}

func TestWorksWithTheRightsThatAReleaseShipped(t *testing.T) {
	forEachRelease(t, worksWithShippedRights)
}

func worksWithShippedRights(t *testing.T, release harness.Release) {
	t.Parallel()
	w := release.Install(t, harness.Own(t, harness.OLM), "prune")
	w.AwaitRights("psm")
	w.Proxy = w.As("psm")
	psm := enforceBoth(w, append(pruning, "--manifests", "embedded")...)
	w.AwaitInSync(packageServer)

	for range 2 {
		w.Probe(widget)
	}
	harness.Eventually(t, func(c *assert.CollectT) { assert.Len(c, w.Events("Repaired"), 2, "the same Event arrives again") })
	w.Install(widget)
	w.MustRun("status", widget, "--wait", harness.Patience.String())
	w.WriteManifest(fixture.WithImage("next"))
	w.AwaitImage(widget, "next")
	w.WriteManifest(fixture.WithName(nextWidget), fixture.WithReplaces(widget))
	w.AwaitInSync(nextWidget)
	w.MustRun("pause", packageServer)
	w.MustRun("resume", packageServer)

	left := createRole(w, "left", w.OwnerLabels(gadget))
	w.RemoveManifest(gadget)
	w.AwaitGone(w.Ref(gadget), left)
	harness.Until(t, func() bool { return w.Status(gadget).Name == "" }, "the retired CSV stays in the status")
	psm.Stop()
	assert.NotContains(t, psm.Log(), "level=ERROR")
}

func TestKeepsTheFlagsOfEveryRelease(t *testing.T) {
	w := newWorld(t)
	flagsOf := func(binary, command string) (flags []string) {
		w.Binary = binary
		for _, flag := range regexp.MustCompile(`(?m)^ +(-\w, )?--[\w-]+`).FindAllString(w.MustRun(command, "--help"), -1) {
			flags = append(flags, strings.TrimSpace(flag))
		}
		require.NotEmpty(t, flags)
		return flags
	}
	commands := []string{"start", "status", "diff", "render", "pause", "resume", "resolve", "gc", "version"}
	for release, commands := range map[harness.Release][]string{
		harness.FirstRelease:  commands,
		harness.BundleRelease: append(commands, "apply", "delete", "describe", "history", "rollback", "retry"),
	} {
		for _, command := range commands {
			assert.Subset(t, flagsOf(harness.Binary(t), command), flagsOf(release.Binary(t), command), "%s of %s", command, release)
		}
	}
}
