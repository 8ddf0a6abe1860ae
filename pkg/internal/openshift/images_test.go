package openshift_test

import (
	"bytes"
	"encoding/base64"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	"github.com/psm-project/psm/pkg/internal/image"
	"github.com/psm-project/psm/pkg/internal/kube/kubetest"
	"github.com/psm-project/psm/pkg/internal/openshift"
	"github.com/psm-project/psm/test/harness"
)

func create(w *kubetest.World, t *testing.T, format string, args ...any) *unstructured.Unstructured {
	t.Helper()
	object := &unstructured.Unstructured{Object: map[string]any{"apiVersion": "config.openshift.io/v1"}}
	require.NoError(t, yaml.Unmarshal(fmt.Appendf(nil, "{"+format+"}", args...), &object.Object))
	w.Ensure(object)
	return object
}

func TestImages(t *testing.T) {
	w := kubetest.New(t)
	public, err := os.ReadFile("../signature/testdata/p256.pub")
	require.NoError(t, err)
	key := base64.StdEncoding.EncodeToString(public)
	ca := base64.StdEncoding.EncodeToString(bytes.ReplaceAll(public, []byte("PUBLIC KEY"), []byte("CERTIFICATE")))
	for _, namespace := range []string{"openshift-config", "openshift-config-managed"} {
		create(w, t, "apiVersion: v1, kind: Namespace, metadata: {name: %s}", namespace)
	}
	create(w, t, "apiVersion: v1, kind: Secret, metadata: {namespace: openshift-config, name: pull-secret}, stringData: {a: login}")
	create(w, t, "apiVersion: v1, kind: ConfigMap, metadata: {namespace: openshift-config, name: cas}, data: {m.example..5000: ca}")
	create(w, t, "apiVersion: v1, kind: ConfigMap, metadata: {namespace: openshift-config-managed, name: trusted-ca-bundle}, data: {ca-bundle.crt: all}")
	create(w, t, "kind: Image, metadata: {name: cluster}, spec: {additionalTrustedCA: {name: cas}, registrySources: {blockedRegistries: [b.example]}}")
	proxy := create(w, t, "kind: Proxy, metadata: {name: cluster}, spec: {trustedCA: {name: own}}")
	w.PatchStatus(proxy, `{"httpsProxy": "http://proxy.example:3128", "noProxy": ".inside.example"}`)
	create(w, t, `kind: ImageDigestMirrorSet, metadata: {name: a},
		spec: {imageDigestMirrors: [{source: r.example, mirrors: [m.example/d], mirrorSourcePolicy: NeverContactSource}]}`)
	create(w, t, "kind: ImageTagMirrorSet, metadata: {name: a}, spec: {imageTagMirrors: [{source: r.example, mirrors: [m.example/t]}]}")
	const withKey = "rootOfTrust: {policyType: PublicKey, publicKey: {keyData: %[1]s}}"
	policies := map[string]struct {
		spec, unsupported string
		identity          image.Identity
	}{
		"plain":      {spec: withKey},
		"repository": {spec: withKey + ", signedIdentity: {matchPolicy: MatchRepository}", identity: image.Identity{AnyTag: true}},
		"exact": {
			spec:     withKey + ", signedIdentity: {matchPolicy: ExactRepository, exactRepository: {repository: a.example/w}}",
			identity: image.Identity{Repository: "a.example/w"},
		},
		"remap": {
			spec:     withKey + ", signedIdentity: {matchPolicy: RemapIdentity, remapIdentity: {prefix: r.example, signedPrefix: a.example}}",
			identity: image.Identity{Prefix: "r.example", SignedPrefix: "a.example"},
		},
		"rekor": {spec: "rootOfTrust: {policyType: PublicKey, publicKey: {keyData: %[1]s, rekorKeyData: %[1]s}}", unsupported: "rekorKeyData"},
		"keyless": {unsupported: "FulcioCAWithRekor", spec: `rootOfTrust: {policyType: FulcioCAWithRekor,
			fulcioCAWithRekor: {fulcioCAData: %[3]s, rekorKeyData: %[1]s, fulcioSubject: {oidcIssuer: "https://i.example", signedEmail: a@i.example}}}`},
	}
	for name, policy := range policies {
		create(w, t, "kind: ClusterImagePolicy, metadata: {name: %[2]s}, spec: {scopes: [r.example/%[2]s], policy: {"+policy.spec+"}}", key, name, ca)
	}

	images := openshift.NewImages(w.Client, true)
	require.Empty(t, w.Proxy.Requests(func(r harness.Request) bool { return r.Of("imagedigestmirrorsets") }))
	cluster, err := images.Get(t.Context())
	require.NoError(t, err)
	assert.Equal(t, []image.Mirror{
		{Source: "r.example", Locations: []string{"m.example/d"}, ForDigests: true, NeverContactSource: true},
		{Source: "r.example", Locations: []string{"m.example/t"}, ForTags: true},
	}, cluster.Mirrors)
	assert.Equal(t, []string{"b.example"}, cluster.Blocked)
	assert.Equal(t, map[string]string{"m.example:5000": "ca"}, cluster.CAs)
	assert.Equal(t, "all", cluster.ProxyCAs)
	assert.Equal(t, "login", string(cluster.PullSecret.Data["a"]))
	for host, proxied := range map[string]bool{"r.example": true, "m.inside.example": false} {
		through, err := cluster.Proxy(&url.URL{Scheme: "https", Host: host})
		require.NoError(t, err)
		assert.Equal(t, proxied, through != nil, host)
	}
	require.Len(t, cluster.Policies, len(policies))
	for _, got := range cluster.Policies {
		want := policies[got.Name]
		assert.Equal(t, "r.example/"+got.Name, got.Scope)
		assert.Equal(t, want.identity, got.Identity)
		assert.Contains(t, got.Unsupported, want.unsupported)
		assert.Equal(t, want.unsupported == "", got.Unsupported == "" && len(got.Keys) == 1, got.Name)
	}
	asked := len(w.Proxy.Requests(kubetest.Any))
	_, err = images.Get(t.Context())
	require.NoError(t, err)
	assert.Len(t, w.Proxy.Requests(kubetest.Any), asked, "a fresh reading is shared")

	for _, resource := range []string{"clusterimagepolicies", "imagedigestmirrorsets", "images", ""} {
		for _, status := range []int{http.StatusNotFound, http.StatusForbidden, http.StatusInternalServerError} {
			w.Proxy.Refuse(status, func(r harness.Request) bool { return resource == "" || r.Of(resource) })
			_, err := openshift.NewImages(w.Client, true).Get(t.Context())
			assert.Equal(t, status == http.StatusInternalServerError, err != nil, "%d for %q at first: %v", status, resource, err)
			images.Expire()
			_, err = images.Get(t.Context())
			require.Error(t, err, "%d for %q hides a known restriction", status, resource)
		}
	}
	w.Proxy.Refuse(http.StatusForbidden, func(r harness.Request) bool { return r.Of("secrets") || r.Of("configmaps") || r.Of("proxies") })
	images.Expire()
	cluster, err = images.Get(t.Context())
	require.NoError(t, err)
	assert.Len(t, cluster.Policies, len(policies))
}
