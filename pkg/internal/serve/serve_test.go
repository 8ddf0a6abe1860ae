package serve_test

import (
	"crypto/tls"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"

	"github.com/psm-project/psm/pkg/internal/kube/kubetest"
	"github.com/psm-project/psm/pkg/internal/platform"
	"github.com/psm-project/psm/pkg/internal/serve"
	"github.com/psm-project/psm/test/fixture"
	"github.com/psm-project/psm/test/harness"
)

func TestMain(m *testing.M) { kubetest.Main(m) }

var metrics = http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})

func TestMetricsNeedATokenWithTheRight(t *testing.T) {
	w := kubetest.New(t)
	token := func(name string) string {
		account, request := &corev1.ServiceAccount{ObjectMeta: w.Meta(name)}, &authenticationv1.TokenRequest{}
		w.Create(account)
		require.NoError(t, w.Cluster.SubResource("token").Create(t.Context(), account, request))
		return "Bearer " + request.Status.Token
	}
	scraper, other := token("scraper"), token("other")
	w.Grant("scraper", rbacv1.PolicyRule{NonResourceURLs: []string{"/metrics"}, Verbs: []string{"get"}})
	handler := serve.WithToken(metrics, serve.ReviewWith(w.Client))
	get := func(path, authorization string) int {
		request, response := httptest.NewRequest(http.MethodGet, path, nil), httptest.NewRecorder()
		request.Header.Set("Authorization", authorization)
		handler.ServeHTTP(response, request)
		return response.Code
	}
	w.Proxy.Refuse(http.StatusInternalServerError, kubetest.Any)
	assert.Equal(t, http.StatusServiceUnavailable, get("/metrics", scraper))
	w.Proxy.Inject(nil)
	for authorization, want := range map[string]int{"": 401, "Bearer wrong": 401, other: 403, scraper: 200} {
		assert.Equal(t, want, get("/metrics", authorization))
	}
	assert.Equal(t, http.StatusForbidden, get("/other", scraper))
	reviews := w.Writes()
	assert.Equal(t, http.StatusOK, get("/metrics", scraper))
	assert.Equal(t, reviews, w.Writes(), "a review is remembered")
}

func TestTLSFollowsItsFilesAndTheProfile(t *testing.T) {
	first, second, admin := harness.NewCertificate(t), harness.NewCertificate(t), harness.NewCertificate(t)
	var files serve.Files
	var profile atomic.Pointer[platform.TLS]
	profile.Store(&platform.TLS{})
	dir, address := t.TempDir(), harness.FreeAddress(t)
	files.Cert, files.Key = first.Write(t, dir)
	files.ClientCA, _ = admin.Write(t, t.TempDir())
	config, err := serve.TLSConfig(t.Context(), files, func() platform.TLS { return *profile.Load() })
	require.NoError(t, err)
	require.NoError(t, serve.Listen(t.Context(), address, serve.Main(metrics), config))
	require.ErrorContains(t, serve.Listen(t.Context(), address, metrics, nil), "cannot listen on "+address)
	// get returns 0 for a failed handshake.
	get := func(trusted harness.Certificate, path string, options ...func(*tls.Config)) int {
		response, err := trusted.Client(options...).Get("https://" + address + path)
		if err != nil {
			return 0
		}
		defer response.Body.Close()
		assert.Equal(t, 1, response.ProtoMajor)
		return response.StatusCode
	}
	asAdmin := func(c *tls.Config) { c.Certificates = []tls.Certificate{admin.Certificate} }
	tls12 := func(c *tls.Config) { c.MaxVersion = tls.VersionTLS12 }
	assert.Equal(t, http.StatusForbidden, get(first, "/debug/pprof/"))
	assert.Equal(t, http.StatusOK, get(first, "/debug/pprof/", asAdmin))

	require.NoError(t, fixture.WriteFile(files.Cert, string(second.PEM)))
	assert.Equal(t, http.StatusOK, get(first, "/healthz"), "half a rotation changes nothing")
	second.Write(t, dir)
	assert.Equal(t, http.StatusOK, get(second, "/readyz", tls12))
	profile.Store(&platform.TLS{MinVersion: "VersionTLS13"})
	assert.Zero(t, get(second, "/metrics", tls12))
	assert.Equal(t, http.StatusOK, get(second, "/metrics"))
}

func TestUnusableFilesAreRefusedAtTheStart(t *testing.T) {
	dir := t.TempDir()
	cert, key := harness.NewCertificate(t).Write(t, dir)
	empty := filepath.Join(dir, "empty")
	require.NoError(t, fixture.WriteFile(empty, ""))
	for want, files := range map[string]serve.Files{
		"no such file":             {Cert: filepath.Join(dir, "absent"), Key: key},
		"not a certificate":        {Cert: empty, Key: empty},
		"holds no PEM certificate": {Cert: cert, Key: key, ClientCA: empty},
	} {
		_, err := serve.TLSConfig(t.Context(), files, nil)
		assert.ErrorContains(t, err, want)
	}
}
