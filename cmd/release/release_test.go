package main

import (
	"crypto/sha256"
	"crypto/x509"
	"debug/elf"
	"fmt"
	"io"
	"log"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"github.com/google/go-containerregistry/pkg/v1/validate"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const root = "../.."

func output(t *testing.T, stdin io.Reader, program string, args ...string) string {
	cmd := exec.Command(program, args...)
	cmd.Stdin = stdin
	out, err := cmd.CombinedOutput()
	require.NoError(t, err, string(out))
	return string(out)
}

// runMake returns the folder that it wrote to.
func runMake(t *testing.T, args ...string) string {
	dist := t.TempDir()
	output(t, nil, "make", append(args, "-C", root, "VERSION=v1.2.3", "DIST="+dist)...)
	return dist
}

func TestImage(t *testing.T) {
	tag := name.MustParseReference(localTag).Context().Tag("devel")
	image, err := tarball.ImageFromPath(filepath.Join(runMake(t, "image"), "psm-image.tar"), &tag)
	require.NoError(t, err)
	config, err := image.ConfigFile()
	require.NoError(t, err)
	assert.Equal(t, "65532:65532", config.Config.User)
	assert.Equal(t, "true", config.Config.Labels["io.openshift.release.operator"])

	unpacked := t.TempDir()
	output(t, mutate.Extract(image), "tar", "-x", "-f", "-", "-C", unpacked)
	output(t, nil, "diff", "-r", filepath.Join(root, "manifests", "cvo"), filepath.Join(unpacked, "manifests"))
	roots, err := os.ReadFile(filepath.Join(unpacked, "etc/ssl/certs/ca-certificates.crt"))
	require.NoError(t, err)
	assert.True(t, x509.NewCertPool().AppendCertsFromPEM(roots))
	psm := filepath.Join(unpacked, config.Config.Entrypoint[0])
	binary, err := elf.Open(psm)
	require.NoError(t, err)
	defer binary.Close()
	assert.Nil(t, binary.Section(".interp"), "it is static")
	if runtime.GOOS == "linux" {
		assert.Contains(t, output(t, nil, psm, "version"), "psm v1.2.3 ")
	}

	server := httptest.NewServer(registry.New(registry.Logger(log.New(io.Discard, "", 0))))
	defer server.Close()
	reference, err := name.NewTag(strings.TrimPrefix(server.URL, "http://") + "/team/psm:v1")
	require.NoError(t, err)
	runMake(t, "image", "IMAGE="+reference.String())
	pushed, err := remote.Image(reference)
	require.NoError(t, err)
	require.NoError(t, validate.Image(pushed))
	manifest, err := pushed.Manifest()
	require.NoError(t, err)
	assert.Equal(t, types.OCIManifestSchema1, manifest.MediaType)
	same, err := image.ConfigName()
	require.NoError(t, err)
	assert.Equal(t, same, manifest.Config.Digest, "two builds give one image")
}

func TestArchive(t *testing.T) {
	host := runtime.GOOS + "-" + runtime.GOARCH
	dist, file := runMake(t, "dist", "PLATFORMS="+host), "psm-v1.2.3-"+host+".tar.gz"
	archive, err := os.ReadFile(filepath.Join(dist, file))
	require.NoError(t, err)
	assert.Equal(t, fmt.Sprintf("%x  %s\n", sha256.Sum256(archive), file), output(t, nil, "cat", filepath.Join(dist, "checksums.txt")))

	output(t, nil, "tar", "-x", "-z", "-f", filepath.Join(dist, file), "-C", dist)
	plugin := filepath.Join(dist, "kubectl-psm")
	t.Chdir(dist)
	assert.Contains(t, output(t, nil, plugin, "render", "--image", "olm:1"), "image: olm:1")
	assert.Contains(t, output(t, nil, plugin, "--namespace", "olm"), "kubectl psm [command]")
	t.Setenv("PATH", dist)
	assert.Contains(t, output(t, nil, "kubectl_complete-psm", "rend"), "render\t")
}
