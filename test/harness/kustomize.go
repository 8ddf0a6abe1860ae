package harness

import (
	"os"
	"path/filepath"
	"strings"

	"github.com/stretchr/testify/require"

	"github.com/psm-project/psm/test/fixture"
)

// Kustomization copies the Kubernetes install, with the named components switched on as its comments say.
func Kustomization(t T, components ...string) string {
	return kustomization(t, fixture.Root(), components)
}

func kustomization(t T, root string, components []string) string {
	dir := t.TempDir()
	require.NoError(t, os.CopyFS(dir, os.DirFS(filepath.Join(root, "manifests", "kubernetes"))))
	path := filepath.Join(dir, "kustomization.yaml")
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	text := string(data)
	for _, component := range components {
		require.Contains(t, text, "# - components/"+component+"\n")
		text = strings.Replace(text, "# - components/"+component, "  - components/"+component, 1)
	}
	require.NoError(t, fixture.WriteFile(path, text))
	return dir
}

// InstallPSM follows docs/install-kubernetes.md, and returns the namespace olm. RunPod then starts psm.
func InstallPSM(t T, cluster *Cluster, components ...string) *World {
	return install(t, cluster, Kustomization(t, components...))
}

func install(t T, cluster *Cluster, kustomization string) *World {
	w := NewWorldIn(t, cluster, "olm")
	w.Restrict()
	w.CreateOLMAccount()
	require.Zero(t, w.Kubectl("create", "configmap", "psm-settings", "--from-literal", "PACKAGESERVER_IMAGE="+PackageServerImage).Code)
	applied := w.Kubectl("apply", "-k", kustomization)
	require.Equal(t, Result{Stdout: applied.Stdout}, applied)
	return w
}
