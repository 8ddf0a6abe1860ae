package e2e

import (
	"crypto/tls"
	"encoding/json"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	rbacv1 "k8s.io/api/rbac/v1"

	"github.com/psm-project/psm/test/harness"
)

func awaitStatusCode(w *harness.World, want int, client *http.Client, url, token string) {
	w.Helper()
	harness.Eventually(w, func(c *assert.CollectT) {
		status, body := harness.Fetch(client, url, token)
		assert.Equal(c, want, status, "%s: %s", url, body)
	})
}

func TestPlainServing(t *testing.T) {
	w := newWorld(t)
	health, metrics, pprof := harness.FreeAddress(t), harness.FreeAddress(t), harness.FreeAddress(t)
	psm := enforceBoth(w, "--health", health, "--metrics", metrics, "--pprof", pprof, "--log-format", "json", "--log-level", "debug")
	for url, status := range map[string]int{
		psm.Address + "/healthz": 200, psm.Address + "/readyz": 200, psm.Address + "/metrics": 200, psm.Address + "/debug/pprof/heap": 403,
		health + "/healthz": 200, health + "/metrics": 404, metrics + "/metrics": 200, pprof + "/debug/pprof/heap": 200,
	} {
		awaitStatusCode(w, status, http.DefaultClient, "http://"+url, "")
	}

	second := w.Enforce("--metrics", metrics)
	assert.Equal(t, 1, second.ExitCode())
	assert.Contains(t, second.Log(), "give --metrics another address")
	psm.Stop()
	for line := range strings.Lines(psm.Log()) {
		assert.True(t, json.Valid([]byte(line)), line)
	}
}

func TestTLSServing(t *testing.T) {
	w := ownWorld(t, harness.OLM, harness.OpenShift)
	dir, certificate := t.TempDir(), harness.NewCertificate(t)
	cert, key := certificate.Write(t, dir)
	base := "https://" + enforceBoth(w, "--tls-cert", cert, "--tls-key", key, "--client-ca", cert).Address
	w.Grant("scraper", rbacv1.PolicyRule{NonResourceURLs: []string{"/metrics"}, Verbs: []string{"get"}})
	presenting := func(c harness.Certificate) func(*tls.Config) {
		return func(config *tls.Config) { config.Certificates = []tls.Certificate{c.Certificate} }
	}
	anonymous := certificate.Client()
	awaitStatusCode(w, http.StatusOK, anonymous, base+"/healthz", "")
	awaitStatusCode(w, http.StatusUnauthorized, anonymous, base+"/metrics", "")
	awaitStatusCode(w, http.StatusUnauthorized, anonymous, base+"/metrics", "forged")
	awaitStatusCode(w, http.StatusForbidden, anonymous, base+"/metrics", w.Token("bystander"))
	awaitStatusCode(w, http.StatusOK, anonymous, base+"/metrics", w.Token("scraper"))
	awaitStatusCode(w, http.StatusForbidden, anonymous, base+"/debug/pprof/heap", w.Token("scraper"))
	awaitStatusCode(w, http.StatusOK, certificate.Client(presenting(certificate)), base+"/debug/pprof/heap", "")
	response, err := anonymous.Get(base + "/healthz")
	require.NoError(t, err)
	require.NoError(t, response.Body.Close())
	assert.Equal(t, "HTTP/1.1", response.Proto)

	rotated := harness.NewCertificate(t)
	harness.Certificate{PEM: rotated.PEM, KeyPEM: certificate.KeyPEM}.Write(t, dir)
	awaitStatusCode(w, http.StatusOK, certificate.Client(), base+"/healthz", "") // half a rotation changes nothing
	rotated.Write(t, dir)
	awaitStatusCode(w, http.StatusOK, rotated.Client(presenting(rotated)), base+"/debug/pprof/heap", "")

	old := rotated.Client(func(config *tls.Config) { config.MaxVersion = tls.VersionTLS12 })
	awaitStatusCode(w, http.StatusOK, old, base+"/healthz", "")
	setTLSProfile(w, modernTLS)
	awaitStatusCode(w, 0, old, base+"/healthz", "")
	awaitStatusCode(w, http.StatusOK, rotated.Client(), base+"/healthz", "")
}
