package main

import (
	"fmt"
	"os"
	"path/filepath"

	"github.com/stretchr/testify/require"

	"github.com/psm-project/psm/test/fixture"
	"github.com/psm-project/psm/test/harness"
)

const operator = "widget"

func tellOfABundle(w *harness.World) {
	heading("Another psm installs an operator from its bundle, beside a stand-in for OLM and the kubelet")
	w.RunOLM()
	publish(w, fixture.WithVersion("1.0.0"))
	w.Enforce("--rollback", "--rollout-deadline", "5s")
	w.MustRun("status", "--wait", harness.Patience.String())
	show(w, "status")
	gaps := w.WatchForGaps(operator)

	heading("Someone deletes one of its roles")
	role := harness.Owned("ClusterRole", operator+"-reader", nil)
	require.True(w, w.Exists(role))
	w.Delete(role)
	harness.Until(w, func() bool { return w.Exists(role) }, "the role does not come back")
	fmt.Println("    Event:", w.AwaitEvent("Repaired").Message)

	heading("Its next release names an image that does not exist, and has five seconds to roll out")
	publish(w, fixture.WithVersion("2.0.0"), fixture.WithCSV(fixture.WithImage("registry.example/missing:2.0.0")))
	fmt.Println("    Event:", w.AwaitEvent("RolledBack").Message)
	w.AwaitGone(w.Ref(operator + ".v2.0.0"))
	for _, condition := range []string{"InSync=False/RolledBack", "Available=True/AsExpected", "Progressing=False/AsExpected"} {
		w.Await(operator+".v1.0.0", condition)
	}
	show(w, "history", operator)
	require.Empty(w, gaps.Gaps())
	fmt.Println("    a pod was ready throughout, and this serves now:", w.Serving(operator)[0])
}

// publish points the Bundle document at a new folder with a release.
func publish(w *harness.World, options ...fixture.BundleOption) {
	folder := filepath.Join(w.TempDir(), operator)
	require.NoError(w, os.CopyFS(folder, fixture.NewBundle(operator, options...).FS()))
	w.WriteFile("bundle.yaml", fmt.Sprintf("apiVersion: psm/v1\nkind: Bundle\nmetadata: {name: %s}\nspec: {source: %q}\n", operator, folder))
}
