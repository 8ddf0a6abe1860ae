package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/psm-project/psm/test/fixture"
	"github.com/psm-project/psm/test/harness"
)

func TestBrokenFileKeepsItsLastGoodVersion(t *testing.T) {
	w := newWorld(t)
	w.WriteFile("never-good.yaml", "kind: [")
	psm := enforceBoth(w)
	psm.AwaitLog("never-good.yaml")
	for content, cause := range map[string]string{"kind: ClusterServiceVersion\nspec: [": "widget.v1.yaml:", "": "empty"} {
		w.WriteFile(widget+".yaml", content)
		w.Await(widget, "InSync=False/ManifestInvalid", "last good version", cause)
		w.Probe(widget)
	}
	w.WriteManifest(fixture.WithImage("fixed"))
	w.AwaitImage(widget, "fixed")
	w.AwaitInSync(widget)
}

func TestTwoSourcesOneObject(t *testing.T) {
	w := newWorld(t)
	w.CreateOLMAccount()
	w.WriteFile("a.yaml", fixture.YAML(fixture.New(fixture.WithImage("a"))))
	w.WriteFile("b.yaml", fixture.YAML(fixture.New(fixture.WithImage("b"))))
	w.WriteManifest(fixture.WithName(packageServer))
	w.WriteManifest(fixture.WithName(gadget))
	for range 2 {
		psm := w.Enforce("--manifests", "embedded")
		w.AwaitInSync(gadget)
		w.Probe(gadget)
		w.Await(widget, "InSync=False/ManifestClash", "a.yaml", "b.yaml")
		w.Await(packageServer, "InSync=False/ManifestClash", "embedded", "packageserver.yaml")
		psm.Stop()
		assert.Nil(t, w.CSV(widget))
		assert.Nil(t, w.CSV(packageServer))
	}
}

func TestManifestKeepsItsNamespace(t *testing.T) {
	w := newWorld(t)
	other := harness.NewWorld(t, shared)
	w.Env = []string{"PACKAGESERVER_IMAGE="}
	w.WriteFile("here.yaml", fixture.YAML(fixture.New(fixture.WithNamespace("placeholder"))))
	w.WriteFile("there.yaml", fixture.YAML(fixture.New(fixture.WithNamespace(other.Namespace), fixture.WithLabel("psm.topology", "follow"))))
	w.Enforce()
	assert.EqualValues(t, 1, *fixture.Deployment(w.AwaitImage(widget, fixture.Image)).Replicas)
	assert.EqualValues(t, 2, *fixture.Deployment(other.AwaitImage(widget, fixture.Image)).Replicas)
	harness.Until(t, func() bool { return len(w.Statuses()) == 2 }, "the status lacks a component")

	assert.Contains(t, w.Run("pause", widget).Stderr, other.Namespace+"/"+widget, "the bare name is ambiguous")
	w.MustRun("pause", other.Namespace+"/"+widget)
	other.Drift(widget)
	w.Probe(widget)
	assert.Contains(t, w.Run("diff", "--manifests", w.Folder, other.Namespace+"/"+widget).Stdout, harness.DriftedImage)
}

func TestInstancesShareACluster(t *testing.T) {
	w := newWorld(t)
	first := enforceBoth(w, "--instance", "first")
	rival := harness.NewWorld(t, shared)
	rival.WriteManifest(fixture.WithNamespace(w.Namespace), fixture.WithImage("rival"))
	rival.Enforce("--instance", "second")
	rival.Await(widget, "InSync=False/OtherInstance", w.Namespace+"/first")
	w.Probe(widget)
	assert.Zero(t, rival.Proxy.CSVWrites())

	first.Stop()
	assert.Equal(t, "second", w.AwaitImage(widget, "rival").Labels["psm.instance"])
}

func TestLongestName(t *testing.T) {
	w := newWorld(t)
	name := "widget." + strings.Repeat("x", 246)
	w.WriteFile("long.yaml", fixture.YAML(fixture.New(fixture.WithName(name))))
	w.Enforce()
	w.AwaitInSync(name)
	w.AwaitEvent("Created")
	w.MustRun("pause", name)
	w.Await(name, "Paused=True/PauseRequested")
}

func TestRealOperatorsComeToRest(t *testing.T) {
	w := newWorld(t)
	args := []string{"--manifests", w.WriteFile("own.yaml", fixture.YAML(fixture.New()))}
	for _, path := range fixture.Shared("corpus/*.yaml") {
		args = append(args, "--manifests", path)
	}
	// Some name a namespace of their own, which the rendered form lets this test replace.
	rendered := w.MustRun(append([]string{"render"}, args...)...)
	w.RemoveManifest("own")
	var names []string
	for i, document := range strings.Split(rendered, "\n---\n") {
		csv := fixture.Parse(t, document)
		csv.Namespace, names = "", append(names, csv.Name)
		w.WriteFile(fmt.Sprintf("%d.yaml", i), fixture.YAML(csv))
	}
	require.Len(t, names, len(args)/2)
	requireRest(w, names...)
}
