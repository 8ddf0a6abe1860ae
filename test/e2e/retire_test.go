package e2e

import (
	"testing"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	"github.com/stretchr/testify/assert"

	"github.com/psm-project/psm/test/fixture"
	"github.com/psm-project/psm/test/harness"
)

var pruning = []string{"--prune", "--gc-grace", "1s"}

func TestRetiring(t *testing.T) {
	w := newWorld(t)
	stranger := w.CreateCSV(fixture.WithName("stranger.v1"), fixture.WithLabel("psm.managed", "true"),
		fixture.WithLabel("psm.instance", "default"), fixture.WithLabel("psm.instance-namespace", w.Namespace))
	psm := enforceBoth(w)
	w.RemoveManifest(widget)
	w.Await(widget, "InSync=False/NotInManifests", "--prune")
	w.MustRun("pause", widget)
	psm.Stop()

	psm = w.Enforce(pruning...)
	w.Await(widget, "InSync=False/NotInManifests", "paused")
	w.WriteFile("broken.yaml", "kind: [")
	psm.AwaitLog("broken.yaml")
	w.MustRun("resume", widget)
	w.Await(widget, "InSync=False/NotInManifests", "broken.yaml cannot be read")
	assert.Empty(t, w.Proxy.Requests(deletes))

	w.RemoveManifest("broken")
	w.AwaitGone(w.Ref(widget))
	w.AwaitEvent("Retired")
	awaitMetric(w, psm, `psm_deletions_total{kind="ClusterServiceVersion"} 1`)
	harness.Eventually(t, func(c *assert.CollectT) {
		assert.NotContains(c, psm.Metrics(), widget, "its series vanish with it")
		assert.Len(c, w.Statuses(), 1)
	})

	w.RemoveManifest(gadget)
	w.Await(gadget, "InSync=False/NotInManifests", "is empty")
	assert.True(t, w.Exists(stranger), "labels alone do not make a CSV psm's")
}

func TestRetiresWhatWentWhileItWasDown(t *testing.T) {
	w := newWorld(t)
	w.CreateOLMAccount()
	psm := enforceBoth(w, "--manifests", "embedded")
	w.AwaitInSync(packageServer)
	psm.Stop()
	w.RemoveManifest(widget)

	w.Enforce(append(pruning, "--instance", "packageserver")...)
	w.AwaitGone(w.Ref(widget))
	w.Await(packageServer, "InSync=False/NotInManifests", "never deleted")
}

// A CSV that psm's own manifest replaced is another matter: taking that manifest away is a revert.
func TestCSVThatSomeoneElseReplacedStaysGone(t *testing.T) {
	w := newWorld(t)
	psm := enforceBoth(w, pruning...)
	successor := w.CreateCSV(fixture.WithName(nextWidget), fixture.WithReplaces(widget))
	w.SetPhase(widget, v1alpha1.CSVPhaseDeleting, v1alpha1.CSVReasonReplaced)
	w.Delete(w.Ref(widget))
	w.Await(widget, "InSync=False/Replaced", nextWidget)
	psm.Stop()

	// With the successor gone too, only psm's record is left to tell.
	w.Delete(successor)
	w.Enforce()
	w.Probe(gadget)
	w.Await(widget, "InSync=False/Replaced")
	assert.Nil(t, w.CSV(widget))

	// Going back on purpose, as the docs have it.
	old := harness.NewWorldIn(t, shared, w.Namespace).WriteFile("old.yaml", w.MustRun("render", "--manifests", w.Folder, widget))
	assert.Zero(t, w.Kubectl("create", "--field-manager", "psm", "-f", old).Code)
	w.AwaitInSync(widget)
	w.Probe(widget)
}
