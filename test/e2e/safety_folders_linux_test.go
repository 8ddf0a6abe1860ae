package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/psm-project/psm/test/fixture"
	"github.com/psm-project/psm/test/harness"
)

// writeUnreadable makes a file without permissions. Those do not stop root, who gets a link to itself.
func writeUnreadable(w *harness.World, name string) {
	path := filepath.Join(w.Folder, name)
	if os.Geteuid() == 0 {
		require.NoError(w, os.Symlink(name, path))
	} else {
		require.NoError(w, os.WriteFile(path, nil, 0))
	}
}

// cpuTime is what psm has used so far, or zero if it has ended.
func cpuTime(psm *harness.Process) time.Duration {
	const tick, firstTime = 10 * time.Millisecond, 11
	stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", psm.PID()))
	_, afterName, found := strings.Cut(string(stat), ") ")
	if !found {
		return 0
	}
	fields := strings.Fields(afterName)
	user, _ := strconv.Atoi(fields[firstTime])
	system, _ := strconv.Atoi(fields[firstTime+1])
	return time.Duration(user+system) * tick
}

func TestUnreadableFileKeepsPSMNeitherBusyNorFromTheOthers(t *testing.T) {
	w := newWorld(t)
	writeUnreadable(w, "locked.yaml")
	psm := enforceBoth(w)
	psm.AwaitLog("check the path and its permissions")
	w.WriteManifest(fixture.WithImage("next"))
	w.AwaitImage(widget, "next")
	w.Probe(gadget)
	w.AwaitIdle()

	// Other load on the machine can only lower the CPU time that psm gets in these seconds.
	settled := cpuTime(psm)
	require.Positive(t, settled)
	assert.Never(t, func() bool { return cpuTime(psm) > settled+time.Second }, 3*time.Second, 100*time.Millisecond, "psm stays busy")
	assert.Equal(t, 1, strings.Count(psm.Log(), "Cannot use a manifest"), psm.Log())

	require.NoError(t, os.Remove(filepath.Join(w.Folder, "locked.yaml")))
	w.WriteFile("locked.yaml", fixture.YAML(fixture.New(fixture.WithName("unlocked.v1"))))
	w.AwaitInSync("unlocked.v1")
}

func TestFolderPastTheLimitIsRefusedUnread(t *testing.T) {
	const limit = 20_000
	w := newWorld(t)
	w.WriteManifest()
	// Links are much quicker to make than files.
	filler := w.WriteFile("filler", "")
	for i := range limit - 2 {
		require.NoError(t, os.Link(filler, filler+strconv.Itoa(i)))
	}
	assert.Contains(t, w.MustRun("render", "--manifests", w.Folder), widget)

	w.WriteFile("one-too-many", "")
	const refusal = "has more than the limit of 20000 files and folders; name a smaller folder"
	rendered := w.Run("render", "--manifests", w.Folder)
	assertFails(t, rendered, 1, w.Folder+": "+refusal)
	assert.Empty(t, rendered.Stdout)
	psm := w.Enforce()
	assert.Equal(t, 1, psm.ExitCode())
	assert.Contains(t, psm.Log(), refusal)
}
