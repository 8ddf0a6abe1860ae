package image

import (
	"archive/tar"
	"bytes"
	"encoding/pem"
	"fmt"
	"io"
	"io/fs"
	"log"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/psm-project/psm/pkg/internal/bundle"
)

// entry adds to a layer.
type entry func(*tar.Writer)

func withFile(path, content string) entry {
	return func(w *tar.Writer) {
		_ = w.WriteHeader(&tar.Header{Name: path, Size: int64(len(content))})
		_, _ = io.WriteString(w, content)
	}
}

func withLink(kind byte, path, target string) entry {
	return func(w *tar.Writer) { _ = w.WriteHeader(&tar.Header{Typeflag: kind, Name: path, Linkname: target}) }
}

func layer(entries ...entry) []byte {
	var data bytes.Buffer
	w := tar.NewWriter(&data)
	for _, e := range entries {
		e(w)
	}
	_ = w.Close()
	return data.Bytes()
}

func imageWith(t *testing.T, layers ...[]byte) v1.Image {
	t.Helper()
	img := empty.Image
	for _, data := range layers {
		var err error
		img, err = mutate.AppendLayers(img, static.NewLayer(data, types.OCIUncompressedLayer))
		require.NoError(t, err)
	}
	return img
}

func filesOf(archive bundle.Archive) (map[string]string, error) {
	fsys, err := archive.Open()
	if err != nil {
		return nil, err
	}
	files := map[string]string{}
	return files, fs.WalkDir(fsys, ".", func(path string, d fs.DirEntry, err error) error {
		if err == nil && !d.IsDir() {
			var data []byte
			data, err = fs.ReadFile(fsys, path)
			files[path] = string(data)
		}
		return err
	})
}

func TestExtract(t *testing.T) {
	const annotations = "annotations: {operators.operatorframework.io.bundle.manifests.v1: /deploy/olm/}"
	base := layer(withFile("manifests/a", "old"), withFile("./metadata/b", "old"), withFile("etc/passwd", "base"))
	tests := map[string]struct {
		upper   []byte
		want    map[string]string
		wantErr string
	}{
		"an upper file":   {upper: layer(withFile("/manifests/a", "new")), want: map[string]string{"manifests/a": "new", "metadata/b": "old"}},
		"a whiteout":      {upper: layer(withFile("manifests/.wh.a", "")), want: map[string]string{"metadata/b": "old"}},
		"an absolute one": {upper: layer(withFile("/manifests/.wh.a", "")), want: map[string]string{"metadata/b": "old"}},
		"an opaque whiteout": {
			upper: layer(withFile("metadata/.wh..wh..opq", ""), withFile("metadata/c", "new")), want: map[string]string{"manifests/a": "old", "metadata/c": "new"},
		},
		"links within": {
			upper: layer(withLink(tar.TypeSymlink, "manifests/c", "../metadata/b"), withLink(tar.TypeLink, "manifests/d", "manifests/c")),
			want:  map[string]string{"manifests/a": "old", "manifests/c": "old", "manifests/d": "old", "metadata/b": "old"},
		},
		"a link elsewhere":            {upper: layer(withLink(tar.TypeSymlink, "manifests/c", "/etc/passwd")), wantErr: "links to no file of manifests/"},
		"a link above the root":       {upper: layer(withLink(tar.TypeSymlink, "manifests/c", "../../../x")), wantErr: "links to no file of manifests/"},
		"a link to itself":            {upper: layer(withLink(tar.TypeSymlink, "manifests/c", "c")), wantErr: "links to no file of manifests/"},
		"a path above the root":       {upper: layer(withFile("../manifests/c", "new")), wantErr: "is outside its root"},
		"too large a bundle":          {upper: layer(withFile("manifests/c", strings.Repeat("x", bundle.MaxBytes+1))), wantErr: "past the limit of 32 MiB"},
		"a path 400,000 folders deep": {upper: layer(withFile("manifests/"+strings.Repeat("a/", 400_000)+"c", "")), wantErr: "limit of 4096 bytes"},
		"a path 100 folders deep":     {upper: layer(withFile("manifests/"+strings.Repeat("a/", 100)+"c", "")), wantErr: "limit of 16 folders"},
		"a link with a long target":   {upper: layer(withLink(tar.TypeSymlink, "manifests/c", strings.Repeat("a/", 4000))), wantErr: "limit of 4096 bytes"},
		"a deep path in the base image": {
			upper: layer(withFile(strings.Repeat("a/", 100)+"c", "")), want: map[string]string{"manifests/a": "old", "metadata/b": "old"},
		},
		"a folder that the annotations name": {
			upper: layer(withFile("metadata/annotations.yaml", annotations), withFile("deploy/olm/c", "new"), withFile("deploy/other", "")),
			want:  map[string]string{"manifests/a": "old", "metadata/b": "old", "metadata/annotations.yaml": annotations, "deploy/olm/c": "new"},
		},
		"a layer that is no tar": {upper: bytes.Repeat([]byte("x"), 1024), wantErr: "invalid tar header"},
	}
	for name, tc := range tests {
		t.Run(name, func(t *testing.T) {
			fsys, err := extract(imageWith(t, base, tc.upper))
			if tc.wantErr != "" {
				require.ErrorContains(t, err, tc.wantErr)
				require.ErrorIs(t, err, ErrContent)
				return
			}
			require.NoError(t, err)
			files, err := filesOf(fsys)
			require.NoError(t, err)
			assert.Equal(t, tc.want, files)
		})
	}
}

func TestHiddenFilesCountTowardsTheLimit(t *testing.T) {
	large := layer(withFile("other", strings.Repeat("x", 8<<20)))
	layers := make([][]byte, maxUnpackedBytes/(8<<20)+1)
	for i := range layers {
		layers[i] = large
	}
	_, err := io.Copy(io.Discard, flatten(imageWith(t, layers...), folders{"manifests"}))
	require.ErrorIs(t, err, errTooLarge)
}

func newRegistry() http.Handler { return registry.New(registry.Logger(log.New(io.Discard, "", 0))) }

func mustParse(t *testing.T, reference string) Reference {
	t.Helper()
	parsed, err := Parse(reference)
	require.NoError(t, err)
	return parsed
}

func TestAnIndexIsPinned(t *testing.T) {
	server := httptest.NewServer(newRegistry())
	defer server.Close()
	repository := server.Listener.Addr().String() + "/bundles/w"
	forPlatform := func(os, content string) mutate.IndexAddendum {
		return mutate.IndexAddendum{
			Add: imageWith(t, layer(withFile("manifests/a", content))), Descriptor: v1.Descriptor{Platform: &v1.Platform{OS: os, Architecture: "s390x"}},
		}
	}
	index := mutate.AppendManifests(empty.Index, forPlatform("unknown", "attestation"), forPlatform("linux", "bundle"))
	tag := mustParse(t, repository+":1")
	require.NoError(t, remote.WriteIndex(tag.name, index))
	digest, err := index.Digest()
	require.NoError(t, err)

	for _, reference := range []Reference{tag, mustParse(t, repository+"@"+digest.String())} {
		pulled, err := reference.Pull(t.Context(), Access{}, nil)
		require.NoError(t, err)
		assert.Equal(t, repository+"@"+digest.String(), pulled.Pinned)
		files, err := filesOf(pulled.Files)
		require.NoError(t, err)
		assert.Equal(t, map[string]string{"manifests/a": "bundle"}, files)
		again, err := reference.Pull(t.Context(), Access{}, pulled)
		require.NoError(t, err)
		assert.Same(t, pulled, again)
	}
}

func TestALayerThatFailsItsDigestIsRefused(t *testing.T) {
	honest := newRegistry()
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		answer := httptest.NewRecorder()
		honest.ServeHTTP(answer, r)
		maps.Copy(w.Header(), answer.Header())
		w.WriteHeader(answer.Code)
		_, _ = w.Write(bytes.ReplaceAll(answer.Body.Bytes(), []byte("pushed"), []byte("served")))
	}))
	defer server.Close()
	reference := mustParse(t, server.Listener.Addr().String()+"/bundles/w:1")
	require.NoError(t, remote.Write(reference.name, imageWith(t, layer(withFile("manifests/a", "pushed")))))
	_, err := reference.Pull(t.Context(), Access{}, nil)
	require.ErrorContains(t, err, "checksum")
}

func TestAPrivateRegistry(t *testing.T) {
	open := newRegistry()
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if _, password, _ := r.BasicAuth(); password != "hunter2" {
			w.Header().Set("WWW-Authenticate", `Basic realm="test"`)
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		open.ServeHTTP(w, r)
	}))
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	defer server.Close()
	host := server.Listener.Addr().String()
	reference := mustParse(t, host+"/bundles/w:1")
	require.NoError(t, remote.Write(reference.name, imageWith(t, layer(withFile("manifests/a", "a"))),
		remote.WithTransport(server.Client().Transport), remote.WithAuth(&authn.Basic{Username: "u", Password: "hunter2"})))

	ca := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})
	login := func(scope, password string) string {
		return fmt.Sprintf(`%q: {"username": "u", "password": %q}`, scope, password)
	}
	config := func(logins ...string) []byte { return []byte(`{"auths": {` + strings.Join(logins, ",") + "}}") }
	t.Setenv("HOME", t.TempDir())
	t.Setenv("DOCKER_CONFIG", t.TempDir())
	require.NoError(t, os.WriteFile(filepath.Join(os.Getenv("DOCKER_CONFIG"), "config.json"), config(login(host, "hunter2")), 0o600))

	type data = map[string][]byte
	for name, tc := range map[string]struct {
		secret  data
		wantErr string
	}{
		"Docker's login":       {secret: data{"ca.crt": ca}},
		"the narrowest login":  {secret: data{"ca.crt": ca, ".dockerconfigjson": config(login(host, "old"), login("https://"+host+"/bundles", "hunter2"))}},
		"the older format":     {secret: data{"ca.crt": ca, ".dockercfg": []byte("{" + login(host, "hunter2") + "}")}},
		"a wrong password":     {data{"ca.crt": ca, ".dockerconfigjson": config(login(host, "hunter22"))}, "log in to the registry or set spec.pullSecret"},
		"another repository's": {data{"ca.crt": ca, ".dockerconfigjson": config(login(host+"/bundle", "hunter2"))}, "has no login for " + host},
		"no Docker config":     {data{".dockerconfigjson": []byte("hunter2")}, "holds no valid Docker config"},
		"an unknown CA":        {data{".dockerconfigjson": config(login(host, "hunter2"))}, "add the registry's CA"},
	} {
		t.Run(name, func(t *testing.T) {
			_, err := reference.Pull(t.Context(), Access{PullSecret: &corev1.Secret{Data: tc.secret}}, nil)
			if tc.wantErr == "" {
				require.NoError(t, err)
				return
			}
			require.ErrorContains(t, err, tc.wantErr)
			assert.NotContains(t, err.Error(), "hunter2")
		})
	}
}

func TestAPullSecretWithoutAMatchingLoginPullsAnonymously(t *testing.T) {
	t.Setenv("HOME", t.TempDir())
	t.Setenv("DOCKER_CONFIG", t.TempDir())
	server := httptest.NewTLSServer(newRegistry())
	defer server.Close()
	reference := mustParse(t, server.Listener.Addr().String()+"/bundles/w:1")
	require.NoError(t, remote.Write(reference.name, imageWith(t, layer(withFile("manifests/a", "a"))), remote.WithTransport(server.Client().Transport)))

	ca := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})
	for name, data := range map[string]map[string][]byte{
		"no Docker config":         {"ca.crt": ca},
		"an empty Docker config":   {"ca.crt": ca, ".dockerconfigjson": []byte(`{"auths": {}}`)},
		"another registry's login": {"ca.crt": ca, ".dockerconfigjson": []byte(`{"auths": {"registry.example": {"username": "u", "password": "p"}}}`)},
		"an empty older one":       {"ca.crt": ca, ".dockercfg": []byte(`{}`)},
	} {
		_, err := reference.Pull(t.Context(), Access{PullSecret: &corev1.Secret{Data: data}}, nil)
		assert.NoError(t, err, name)
	}
}

func TestScopesOfLogins(t *testing.T) {
	for key, repository := range map[string]string{"https://index.docker.io/v1/": "team/w", "docker.io": "team/w", "*.example.com": "a.example.com/team/w"} {
		parsed, err := name.NewRepository(repository)
		require.NoError(t, err)
		assert.True(t, covers(scopeOf(key), parsed), key)
		assert.False(t, covers(scopeOf("example.com"), parsed), key)
	}
}

// recorder stands in for the network.
type recorder struct{ sent int }

func (r *recorder) RoundTrip(*http.Request) (*http.Response, error) {
	r.sent++
	return nil, io.EOF
}

func TestPlainHTTPIsForLoopbackOnly(t *testing.T) {
	for url, want := range map[string]int{
		"http://127.0.0.2:5000": 1, "http://[::1]": 1, "http://localhost": 1, "https://registry.example": 1,
		"http://192.0.2.1": 0, "http://localhost.example": 0,
	} {
		network := &recorder{}
		_, err := secureTransport{network}.RoundTrip(httptest.NewRequest(http.MethodGet, url, nil)) //nolint:bodyclose // there is never a response
		require.Error(t, err)
		assert.Equal(t, want, network.sent, url)
	}
}

func FuzzExtract(f *testing.F) {
	f.Add(layer(withFile("manifests/a", "a"), withFile("metadata/b", "b")), layer(withFile("manifests/.wh.a", ""), withLink(tar.TypeSymlink, "metadata/c", "b")))
	f.Fuzz(func(t *testing.T, lower, upper []byte) {
		fsys, err := extract(imageWith(t, lower, upper))
		if err != nil {
			return
		}
		files, _ := filesOf(fsys) // a name that is both a file and a folder fails here, as it does in bundle.Read
		for path := range files {
			require.Regexp(t, "^(manifests|metadata)/", path)
		}
	})
}

func TestABusyRegistryIsAskedAgain(t *testing.T) {
	for name, tc := range map[string]struct {
		path    string
		status  int
		wantErr string
	}{
		"429 for the manifest": {path: "/manifests/", status: http.StatusTooManyRequests},
		"503 for a layer":      {path: "/blobs/", status: http.StatusServiceUnavailable},
		"404 is final":         {path: "/manifests/", status: http.StatusNotFound, wantErr: "check the repository and the tag"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			var busy atomic.Bool
			honest := newRegistry()
			server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				if strings.Contains(r.URL.Path, tc.path) && busy.Swap(false) {
					w.WriteHeader(tc.status)
					return
				}
				honest.ServeHTTP(w, r)
			}))
			defer server.Close()
			reference := mustParse(t, server.Listener.Addr().String()+"/bundles/w:1")
			require.NoError(t, remote.Write(reference.name, imageWith(t, layer(withFile("manifests/a", "a")))))
			busy.Store(true)
			_, err := reference.Pull(t.Context(), Access{PullSecret: &corev1.Secret{}}, nil)
			assert.False(t, busy.Load())
			if tc.wantErr == "" {
				require.NoError(t, err)
			} else {
				require.ErrorContains(t, err, tc.wantErr)
			}
		})
	}
}

func TestAStalledDownloadEnds(t *testing.T) {
	var stalls atomic.Bool
	honest := newRegistry()
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !stalls.Load() || !strings.Contains(r.URL.Path, "/blobs/") {
			honest.ServeHTTP(w, r)
			return
		}
		_, _ = io.WriteString(w, "manifests/a")
		_ = http.NewResponseController(w).Flush()
		<-r.Context().Done()
	}))
	defer server.Close()
	reference := mustParse(t, server.Listener.Addr().String()+"/bundles/w:1")
	require.NoError(t, remote.Write(reference.name, imageWith(t, layer(withFile("manifests/a", "a")))))
	impatient := stallTransport{server.Client().Transport, time.Second}
	p := pull{source: reference.name.Context(), read: func(img v1.Image) error {
		_, err := extract(img)
		return err
	}}
	_, err := p.through(t.Context(), impatient, reference.name, logins{})
	require.NoError(t, err)

	stalls.Store(true)
	_, err = p.through(t.Context(), impatient, reference.name, logins{})
	require.ErrorContains(t, err, "made no progress for 1s")
	assert.NotErrorIs(t, err, ErrContent, "the pull must be tried again")
}
