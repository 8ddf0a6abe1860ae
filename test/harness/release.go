package harness

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"sync"

	"github.com/stretchr/testify/require"

	"github.com/psm-project/psm/test/fixture"
)

// releasedCommit is the last release, whose stored state, flags and shipped roles are promises.
const releasedCommit = "4f35a56"

// buildRelease unpacks the release from the clone's history and builds it, once for each machine. It returns the source tree.
var buildRelease = sync.OnceValues(func() (string, error) {
	cache, unlock, err := lockCache()
	if err != nil {
		return "", err
	}
	defer unlock()

	root := filepath.Join(cache, "release-"+releasedCommit)
	if _, err := os.Stat(releasedBinary(root)); err == nil {
		return root, nil
	}
	if err := os.MkdirAll(root, 0o755); err != nil {
		return "", err
	}
	archive := filepath.Join(root, "source.tar")
	if _, err := Output(exec.Command("git", "-C", fixture.Root(), "archive", "--output", archive, releasedCommit)); err != nil {
		return "", fmt.Errorf("%w\nThe test needs a clone with commit %s; run git fetch --unshallow", err, releasedCommit)
	}
	if _, err := Output(exec.Command("tar", "-xf", archive, "-C", root)); err != nil {
		return "", err
	}
	_, err = Output(exec.Command("go", "-C", root, "build", "-trimpath", "-buildvcs=false", "-tags", "grpcnotrace", "-o", releasedBinary(root), "./cmd/psm"))
	return root, err
})

func releasedBinary(root string) string { return filepath.Join(root, "bin", "psm") }

// ReleasedBinary returns the psm of the last release.
func ReleasedBinary(t T) string {
	root, err := buildRelease()
	require.NoError(t, err)
	return releasedBinary(root)
}

// InstallRelease is InstallPSM with the manifests that the last release shipped.
func InstallRelease(t T, cluster *Cluster, components ...string) *World {
	root, err := buildRelease()
	require.NoError(t, err)
	return install(t, cluster, kustomization(t, root, components))
}
