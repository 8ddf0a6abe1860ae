package e2e

import (
	"encoding/json"
	"maps"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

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

func TestTakesOverFromTheReleaseAndHandsBack(t *testing.T) {
	w := newWorld(t)
	const replaced, dropped = "replaced.v1", "dropped.v1"
	w.WriteManifest(fixture.WithName(replaced))
	w.WriteManifest(fixture.WithName(dropped))
	w.Binary = harness.ReleasedBinary(t)
	psm := enforceBoth(w)
	w.AwaitInSync(replaced, dropped)
	w.TimeRepair(gadget, "an-earlier-writer")
	awaitRepairBy(w, gadget, "an-earlier-writer")
	w.MustRun("pause", widget, "--reason", "ticket 4711")
	w.Drift(widget)
	successor := w.CreateCSV(fixture.WithName("replaced.v2"), fixture.WithReplaces(replaced))
	w.Await(replaced, "InSync=False/Replaced")
	w.Delete(w.Ref(replaced))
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
	w.MustRun("pause", gadget, "--reason", "ticket 4712")
	w.WriteManifest(fixture.WithName("newer.v1"))
	w.AwaitInSync("newer.v1")
	psm.Stop()
	records, history := storedState(w, "records"), w.MustRun("history", "newer", "-o", "json")
	require.NotEmpty(t, records)

	w.Binary = harness.ReleasedBinary(t)
	w.Drift(gadget)
	psm = w.Enforce()
	w.Await(gadget, "InSync=False/Drifted")
	w.Probe("newer.v1")
	assert.Contains(t, w.MustRun("status"), "ticket 4712")
	psm.Stop()
	assert.Equal(t, []string{harness.DriftedImage, harness.DriftedImage}, []string{w.Image(widget), w.Image(gadget)})
	assert.Nil(t, w.CSV(replaced))
	assert.Equal(t, records, storedState(w, "records"))
	w.Binary = ""
	assert.Equal(t, history, w.MustRun("history", "newer", "-o", "json"))
}

func TestWorksWithTheRightsThatTheReleaseShipped(t *testing.T) {
	t.Parallel()
	w := harness.InstallRelease(t, harness.Own(t, harness.OLM), "prune")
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

func TestKeepsTheReleasesFlags(t *testing.T) {
	w := newWorld(t)
	flagsOf := func(binary, command string) (flags []string) {
		w.Binary = binary
		for _, flag := range regexp.MustCompile(`(?m)^ +(-\w, )?--[\w-]+`).FindAllString(w.MustRun(command, "--help"), -1) {
			flags = append(flags, strings.TrimSpace(flag))
		}
		require.NotEmpty(t, flags)
		return flags
	}
	for _, command := range []string{"start", "status", "diff", "render", "pause", "resume", "resolve", "gc", "version"} {
		assert.Subset(t, flagsOf(harness.Binary(t), command), flagsOf(harness.ReleasedBinary(t), command), command)
	}
}
