package e2e

import (
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/psm-project/psm/test/fixture"
	"github.com/psm-project/psm/test/harness"
)

const nextWidget = "widget.v2"

func TestRevertedUpgradeLeavesAnOperator(t *testing.T) {
	w := newWorld(t)
	enforceBoth(w, pruning...)
	w.Install(widget)
	w.Await(widget, "Available=True/AsExpected")
	w.WriteManifest(fixture.WithName(nextWidget), fixture.WithReplaces(widget))
	w.AwaitInSync(nextWidget)
	w.Install(nextWidget)
	w.Delete(w.Ref(widget)) // as OLM does once the successor runs
	w.Await(nextWidget, "Progressing=False/AsExpected")

	w.RemoveManifest(nextWidget)
	assert.Equal(t, nextWidget, w.AwaitImage(widget, fixture.Image).Spec.Replaces)
	awaitSweep(w)
	assertKept(w, w.Ref(nextWidget))
}

func TestSourceThatCannotBeSeenRetiresNothing(t *testing.T) {
	for name, hide := range map[string]func(w *harness.World, folder string){
		"an emptied subfolder": func(w *harness.World, folder string) {
			require.NoError(w, os.Remove(filepath.Join(folder, "widget.yaml")))
		},
		"a link that leads nowhere": func(w *harness.World, folder string) {
			require.NoError(w, os.Rename(folder, filepath.Join(w.TempDir(), "unmounted")))
		},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			folder := filepath.Join(t.TempDir(), "volume")
			require.NoError(t, fixture.WriteFile(filepath.Join(folder, "widget.yaml"), fixture.YAML(fixture.New())))
			w.WriteManifest(fixture.WithName(gadget))
			w.WriteFile("teams/other.yaml", fixture.YAML(fixture.New(fixture.WithName("other.v1"))))
			require.NoError(t, os.Symlink(folder, filepath.Join(w.Folder, "teams", "widgets")))
			w.Enforce(pruning...)
			w.AwaitInSync(widget, gadget)

			hide(w, folder)
			awaitOutOfSync(w, widget, "widgets")
			awaitSweep(w)
			w.Probe(gadget)
			assertKept(w, w.Ref(widget))
		})
	}
}

func TestConfigMapWithoutKeysRetiresNothing(t *testing.T) {
	w := newWorld(t)
	mount := t.TempDir()
	swap := func(version string) {
		require.NoError(t, os.MkdirAll(filepath.Join(mount, version), 0o755))
		require.NoError(t, os.Symlink(version, filepath.Join(mount, "..next")))
		require.NoError(t, os.Rename(filepath.Join(mount, "..next"), filepath.Join(mount, "..data")))
	}
	require.NoError(t, fixture.WriteFile(filepath.Join(mount, "..full", "widget.yaml"), fixture.YAML(fixture.New())))
	swap("..full")
	require.NoError(t, os.Symlink("..data/widget.yaml", filepath.Join(mount, "widget.yaml")))
	w.WriteManifest(fixture.WithName(gadget))
	w.Enforce(append(pruning, "--manifests", mount)...)
	w.AwaitInSync(widget, gadget)

	swap("..empty")
	require.NoError(t, os.Remove(filepath.Join(mount, "widget.yaml")))
	awaitOutOfSync(w, widget, mount+" has no manifest")
	awaitSweep(w)
	w.Probe(gadget)
	assertKept(w, w.Ref(widget))
}

func TestMistypedNamespaceMovesNothing(t *testing.T) {
	for name, mistype := range map[string]func(string) string{
		"invalid": strings.ToUpper,
		"absent":  func(namespace string) string { return namespace + "x" },
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			team := harness.NewWorld(t, shared)
			w.WriteManifest(fixture.WithName(gadget))
			w.WriteManifest(fixture.WithNamespace(team.Namespace))
			w.Enforce(pruning...)
			w.AwaitInSync(widget, gadget)

			w.WriteManifest(fixture.WithNamespace(mistype(team.Namespace)))
			awaitOutOfSync(w, widget, "psm moves no operator")
			awaitSweep(w)
			w.Probe(gadget)
			assertKept(team, team.Ref(widget))
			assert.Nil(t, w.CSV(widget))
		})
	}
}

func TestCSVCreatedJustBeforeAKillIsNotForgotten(t *testing.T) {
	w := newWorld(t)
	args := append([]string{"--disable-leader-election"}, pruning...)
	w.WriteManifest(fixture.WithName(gadget))
	psm := w.Enforce(args...)
	w.AwaitInSync(gadget)
	w.Proxy.Refuse(http.StatusInternalServerError, func(r harness.Request) bool {
		return r.Writes() && r.Of("configmaps") && len(w.Proxy.Requests(harness.Request.WritesCSV)) > 1
	})
	w.WriteManifest()
	w.AwaitImage(widget, fixture.Image)
	psm.Kill()

	w.Proxy.Inject(nil)
	w.RemoveManifest(widget)
	w.Enforce(args...)
	w.AwaitGone(w.Ref(widget))
}

func TestGCDeletesNothingOnStateThatItCannotRead(t *testing.T) {
	w := ownWorld(t, harness.OLM)
	role := createRole(w, "expected", w.OwnerLabels(widget))
	w.WriteManifest()
	w.Enforce("--observe")
	w.Await(widget, "InSync=False/Drifted", "does not exist")
	createRole(w, "orphan", w.OwnerLabels("gone.v1"))
	harness.Until(t, func() bool { return strings.Contains(w.MustRun("gc", "--gc-grace", "1s"), "-orphan") }, "the grace period does not end")

	editState(w, "status", `{"data": {"format": "99"}}`)
	result := w.Run("gc", "--gc-grace", "1s", "--delete")
	assert.NotZero(t, result.Code)
	assert.Contains(t, result.Stderr, `format "99"`)
	assertKept(w, role)
}

func TestExportedCopiesAreSkipped(t *testing.T) {
	w := newWorld(t)
	tenant := harness.NewWorld(t, shared)
	copied := fixture.New(fixture.WithNamespace(tenant.Namespace), fixture.WithLabel(v1alpha1.CopiedLabelKey, w.Namespace))
	w.WriteFile("export.yaml", fixture.YAML(copied)+"---\n"+fixture.YAML(fixture.New(fixture.WithNamespace(w.Namespace))))
	w.Enforce().AwaitLog("skipped the copies")
	w.AwaitInSync(widget)
	w.Probe(widget)
	assert.Nil(t, tenant.CSV(widget))
}

func TestOldVersionIsNotCreatedBesideANewerOne(t *testing.T) {
	w := newWorld(t)
	w.CreateCSV(fixture.WithName("widget.v3"), fixture.WithReplaces(nextWidget), fixture.WithOwned("Widget"))
	w.SetPhase("widget.v3", v1alpha1.CSVPhaseSucceeded, v1alpha1.CSVReasonInstallSuccessful)
	w.WriteManifest(fixture.WithOwned("Widget"))
	w.WriteManifest(fixture.WithName(gadget))
	w.Enforce()
	w.AwaitInSync(gadget)
	awaitOutOfSync(w, widget, "widget.v3")
	w.Probe(gadget)
	assert.Nil(t, w.CSV(widget))
}

func TestEnforcesItsStoredRevisionWhenTheManifestIsBrokenAtStart(t *testing.T) {
	w := newWorld(t)
	psm := enforceBoth(w, pruning...)
	harness.Until(t, func() bool { return len(storedState(w, "revision")) == 2 }, "the revisions are not stored")
	psm.Stop()

	w.WriteFile(widget+".yaml", "kind: [")
	w.Enforce(pruning...)
	w.Await(widget, "InSync=False/ManifestInvalid", "last good version")
	w.Probe(widget)
}
