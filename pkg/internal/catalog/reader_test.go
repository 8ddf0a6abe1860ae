package catalog

import (
	"archive/tar"
	"bytes"
	"context"
	"errors"
	"io"
	"log"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	ociregistry "github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/psm-project/psm/pkg/internal/bundle"
	"github.com/psm-project/psm/pkg/internal/channel"
	"github.com/psm-project/psm/pkg/internal/image"
	"github.com/psm-project/psm/test/fixture"
)

// imageRegistry serves one catalog's tag, and records the requests.
type imageRegistry struct {
	source   string
	mu       sync.Mutex
	requests []string
	// cutsLayers ends each layer's download halfway.
	cutsLayers bool
}

func newImageRegistry(t *testing.T) *imageRegistry {
	r, handler := &imageRegistry{}, ociregistry.New(ociregistry.Logger(log.New(io.Discard, "", 0)))
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		answer := httptest.NewRecorder()
		handler.ServeHTTP(answer, request)
		r.mu.Lock()
		defer r.mu.Unlock()
		if request.URL.Path != "/v2/" {
			r.requests = append(r.requests, request.Method)
		}
		if r.cutsLayers && strings.HasPrefix(answer.Body.String(), "configs/") {
			answer.Body.Truncate(700)
		}
		maps.Copy(w.Header(), answer.Header())
		w.WriteHeader(answer.Code)
		_, _ = w.Write(answer.Body.Bytes())
	}))
	t.Cleanup(server.Close)
	r.source = imageScheme + server.Listener.Addr().String() + "/team/catalog:1"
	return r
}

// push writes the files in reverse order, so that an .indexignore comes after the files that it excludes.
func (r *imageRegistry) push(t *testing.T, content files) string {
	var data bytes.Buffer
	archive := tar.NewWriter(&data)
	for _, file := range slices.Backward(slices.Sorted(maps.Keys(content))) {
		require.NoError(t, archive.WriteHeader(&tar.Header{Name: "configs/" + file, Size: int64(len(content[file]))}))
		_, _ = io.WriteString(archive, content[file])
	}
	require.NoError(t, archive.Close())
	img, err := mutate.AppendLayers(empty.Image, static.NewLayer(data.Bytes(), types.OCIUncompressedLayer))
	require.NoError(t, err)
	img, err = mutate.Config(img, v1.Config{Labels: map[string]string{image.CatalogLabel: "/configs"}})
	require.NoError(t, err)
	reference, err := name.ParseReference(strings.TrimPrefix(r.source, imageScheme))
	require.NoError(t, err)
	require.NoError(t, remote.Write(reference, img))
	return r.source
}

func (r *imageRegistry) takeRequests() (requests []string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	requests, r.requests = r.requests, nil
	return requests
}

func mustRead(t *testing.T, r Reader, source string, known *channel.Catalog) *channel.Catalog {
	t.Helper()
	c, err := r.Read(t.Context(), source, known)
	require.NoError(t, err)
	return c
}

func TestIgnoredFiles(t *testing.T) {
	content := files{
		".indexignore":   "\ufeff# only data\r\n**/*\r\n!*.json\r\n!*.yaml\r\n**/objects/*.json\r\n",
		"b/.indexignore": "/old.yaml\n!*.txt\n", "b/old.yaml": "broken: olm. {{ :", "a/objects/x.json": `{"schema": "olm.bundle", "package": "a"`,
		"a/._c.json": "\x00",
	}
	for packageName, file := range map[string]string{
		"a": "a/c.json", "b": "b/c.txt", "c": "b/below/old.yaml", "x": "a/c.txt", "y": ".git/c.json", "z": "..data/c.json",
	} {
		content[file] = asJSON(newPackage(packageName))
	}
	want := parseAll(t, files{"c": asJSON(slices.Concat(newPackage("a"), newPackage("b"), newPackage("c")))})
	for _, source := range []string{writeFolder(t, content), newImageRegistry(t).push(t, content)} {
		c := mustRead(t, Reader{}, source, nil)
		assert.Equal(t, want.Packages, c.Packages, source)
		assert.Empty(t, c.Warnings)
	}
}

func TestAnUnchangedImageCostsOneHEAD(t *testing.T) {
	registry := newImageRegistry(t)
	source := registry.push(t, files{"c.json": asJSON(newPackage("a"))})
	first := mustRead(t, Reader{}, source, nil)
	assert.Regexp(t, `/team/catalog@sha256:\w{64}$`, first.Digest)
	registry.takeRequests()
	assert.Same(t, first, mustRead(t, Reader{}, source, first))
	assert.Equal(t, []string{http.MethodHead}, registry.takeRequests())

	registry.push(t, files{"c.json": asJSON(newPackage("b"))})
	assert.Equal(t, []string{"b"}, namesIn(mustRead(t, Reader{}, source, first)))
}

func TestABrokenDownloadIsNoBrokenPackage(t *testing.T) {
	registry := newImageRegistry(t)
	source := registry.push(t, files{"c.json": asJSON(newPackage("a"))})
	registry.mu.Lock()
	registry.cutsLayers = true
	registry.mu.Unlock()
	_, err := Reader{}.Read(t.Context(), source, nil)
	require.ErrorContains(t, err, "unexpected EOF")
	require.NotErrorIs(t, err, image.ErrContent)
}

func TestAFolderIsComparedByContent(t *testing.T) {
	folder := writeFolder(t, files{"c.json": asJSON(newPackage("a"))})
	first, file := mustRead(t, Reader{}, folder, nil), filepath.Join(folder, "c.json")
	assert.Same(t, first, mustRead(t, Reader{}, folder, first))
	parts, _, err := readFolder(t.Context(), folder, first.Digest, &parser{})
	require.NoError(t, err)
	assert.Nil(t, parts, "the folder is parsed again")

	before, err := os.Stat(file)
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(file, []byte(asJSON(newPackage("b"))), 0o600))
	require.NoError(t, os.Chtimes(file, before.ModTime(), before.ModTime()))
	assert.Equal(t, []string{"b"}, namesIn(mustRead(t, Reader{}, folder, first)))
}

func TestLinksInAFolder(t *testing.T) {
	folder, other := writeFolder(t, files{"a/c.json": asJSON(newPackage("a"))}), writeFolder(t, files{"c.json": asJSON(newPackage("b"))})
	for link, target := range map[string]string{"b": other, "a/up": "..", "copy.json": "a/c.json", "gone.json": "absent"} {
		require.NoError(t, os.Symlink(target, filepath.Join(folder, link)))
	}
	require.NoError(t, os.Mkdir(filepath.Join(folder, "more"), 0o700))
	require.NoError(t, os.Rename(filepath.Join(folder, "gone.json"), filepath.Join(folder, "more/gone.json")))
	c := mustRead(t, Reader{}, folder, nil)
	assert.Equal(t, parseAll(t, files{"c": asJSON(append(newPackage("a"), newPackage("b")...))}).Packages, c.Packages)
	assert.Equal(t, []string{"more/gone.json: cannot be read: no such file or directory"}, c.Warnings)
}

func TestSourcesThatCannotBeRead(t *testing.T) {
	for want, tc := range map[string]struct {
		source    string
		isContent bool
	}{
		"there is no folder":                     {"registry.example/catalog:1", false},
		"is no catalog; write oci://":            {"https://registry.example/catalog", true},
		"is not an image reference":              {"oci://a b", true},
		"write catalogsource://NAMESPACE/NAME":   {"catalogsource://community", true},
		"needs a cluster":                        {"catalogsource://olm/community", false},
		"the catalog has no package; ":           {writeFolder(t, files{"README.md": "soon"}), true},
		"no package that can be read: c.json: d": {writeFolder(t, files{"c.json": `{"schema"`}), true},
	} {
		_, err := Reader{}.Read(t.Context(), tc.source, nil)
		require.ErrorContains(t, err, want)
		assert.Equal(t, tc.isContent, errors.Is(err, image.ErrContent), want)
	}
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	_, err := Reader{}.Read(ctx, writeFolder(t, files{"c.json": asJSON(newPackage("a"))}), nil)
	require.ErrorIs(t, err, context.Canceled)
}

func manifestsOfABundle() (manifests []string) {
	for file, content := range fixture.NewBundle("w", fixture.WithVersion("1.1.0")).Files() {
		if strings.HasPrefix(file, bundle.ManifestsFolder) {
			manifests = append(manifests, string(content))
		}
	}
	return manifests
}

func inlinedCatalog() files {
	options := []option{withField(atHead, "image", "")}
	for _, manifest := range manifestsOfABundle() { // in another order each time
		options = append(options, withInlined(manifest))
	}
	return files{"c.json": asJSON(newPackage("w", options...))}
}

func TestAnInlinedBundle(t *testing.T) {
	registry, folder := newImageRegistry(t), writeFolder(t, inlinedCatalog())
	c := mustRead(t, Reader{}, registry.push(t, inlinedCatalog()), nil)
	release := c.Packages["w"].Releases["w.v1.1.0"]
	registry.push(t, files{"c.json": asJSON(newPackage("other"))})

	fromImage, err := Reader{}.Bundle(t.Context(), registry.source, c, release)
	require.NoError(t, err, "the tag has moved, and the digest has not")
	fromFolder, err := Reader{}.Bundle(t.Context(), folder, c, release)
	require.NoError(t, err)
	assert.Equal(t, fromImage, fromFolder)

	fsys, err := fromImage.Open()
	require.NoError(t, err)
	got, _, err := bundle.Read("w", fsys, bundle.Options{Namespace: "ns"})
	require.NoError(t, err)
	want, _, err := bundle.Read("w", fixture.NewBundle("w", fixture.WithVersion("1.1.0")).FS(), bundle.Options{Namespace: "ns"})
	require.NoError(t, err)
	assert.Equal(t, want.CSV, got.CSV)
	assert.Len(t, got.Objects(), len(want.Objects()))

	_, err = Reader{}.Bundle(t.Context(), writeFolder(t, files{"c.json": asJSON(newPackage("other"))}), c, release)
	require.ErrorContains(t, err, "no longer has w.v1.1.0")
	_, err = Reader{}.Bundle(t.Context(), folder, c, c.Packages["w"].Releases["w.v1.0.0"])
	require.ErrorIs(t, err, image.ErrContent)
}

func TestRealCatalogsHaveNoFault(t *testing.T) {
	folders := fixture.Shared("catalogs")
	if len(folders) == 0 {
		t.Skip("there are no real catalogs here")
	}
	c := mustRead(t, Reader{}, folders[0], nil)
	assert.Empty(t, c.Warnings)
	for _, p := range c.Packages {
		assert.Empty(t, p.Fault)
		assert.NotEmpty(t, p.Channels[p.DefaultChannel].Entries)
	}
}
