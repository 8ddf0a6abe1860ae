package install

import (
	"strings"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/psm-project/psm/test/harness"
)

// exercise takes psm through all that it does for the embedded CSV, and so through all the rights that it needs.
func exercise(w *harness.World) {
	const name = harness.PackageServer
	w.Probe(name)
	w.AwaitEvent("Repaired")
	w.SetPhase(name, "Installing", "InstallWaiting")
	w.Warn(w.Deploy(name), "deployment-controller", "ReplicaSetCreateError", "quota")
	w.Await(name, "Available=False/WarningEvent", "quota")
	w.Install(name)
	w.Await(name, "Available=True/AsExpected")
}

// checkPeople binds the shipped roles as the docs say.
func checkPeople(w *harness.World) {
	const name = harness.PackageServer
	as := func(account string, bindings ...string) string {
		for _, binding := range bindings {
			args := append(strings.Fields(binding), "--serviceaccount", w.Namespace+":"+account)
			require.Zero(w, w.Kubectl(args...).Code)
		}
		w.AwaitRights(account)
		return w.As(account).Kubeconfig
	}
	viewer := as("viewer", "create rolebinding viewer --role psm-viewer", "create clusterrolebinding viewer --clusterrole psm-viewer")
	pauser := as("pauser", "create rolebinding pauser --role psm-pauser")
	assert.Contains(w, w.RunAs(viewer, "pause", name).Stderr, "forbidden")
	assert.Zero(w, w.RunAs(pauser, "pause", name).Code)
	w.Drift(name)
	assert.Contains(w, w.RunAs(viewer, "status").Stdout, "paused by system:serviceaccount:"+w.Namespace+":pauser")
	assert.Contains(w, w.RunAs(viewer, "diff").Stdout, harness.DriftedImage)
	described := w.RunAs(viewer, "describe", name)
	assert.Zero(w, described.Code)
	assert.NotContains(w, described.Stdout+described.Stderr, "forbidden")
	assert.Zero(w, w.Kubectl("auth", "can-i", "list", "catalogsources", "--all-namespaces", "--as", "system:serviceaccount:"+w.Namespace+":viewer").Code)
	assert.Zero(w, w.RunAs(pauser, "resume", name).Code)
	assert.Equal(w, harness.Result{}, w.RunAs(viewer, "diff"))
}
