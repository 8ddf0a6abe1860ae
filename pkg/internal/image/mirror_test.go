package image

import (
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
)

type mirrorOption func(*Mirror)

func neverSource(m *Mirror) { m.NeverContactSource = true }
func onlyDigests(m *Mirror) { m.ForTags = false }
func onlyTags(m *Mirror)    { m.ForDigests = false }

func mirror(source, locations string, options ...mirrorOption) Mirror {
	m := Mirror{Source: source, Locations: strings.Fields(locations), ForTags: true, ForDigests: true}
	for _, option := range options {
		option(&m)
	}
	return m
}

func ofCluster(mirrors ...Mirror) Access { return Access{Cluster: Cluster{Mirrors: mirrors}} }

func TestLocations(t *testing.T) {
	const tag, source = "r.example/team/w:1", "r.example/team/w"
	digest := source + "@sha256:" + strings.Repeat("0", 64)
	// In want, ! marks a location that psm may not try.
	for name, tc := range map[string]struct {
		reference string
		access    Access
		want      string
	}{
		"no mirror":       {tag, ofCluster(mirror("r.example/tea", "a.example"), mirror("r.exam", "a.example")), source},
		"merged lists":    {tag, ofCluster(mirror(source, "a/x b/x"), mirror(source, "b/x c/x")), "a/x b/x c/x " + source},
		"the narrowest":   {tag, ofCluster(mirror("*.example", "a"), mirror("r.example/team", "b/copy"), mirror("r.example", "c")), "b/copy/w " + source},
		"a wildcard":      {"x.r.example:5000/team/w", ofCluster(mirror("*.example", "a"), mirror("*.r.example", "b/c")), "b/c/team/w x.r.example:5000/team/w"},
		"another port":    {"r.example:5000/team/w", ofCluster(mirror("r.example", "a")), "r.example:5000/team/w"},
		"Docker Hub":      {"busybox", ofCluster(mirror("docker.io/library", "a/hub")), "a/hub/busybox index.docker.io/library/busybox"},
		"other spelling":  {"R.Example.:443/team/w", ofCluster(mirror("r.example", "a", neverSource)), "a/team/w !R.Example.:443/team/w"},
		"only tags":       {digest, ofCluster(mirror(source, "a/x", onlyTags), mirror("r.example", "b", onlyDigests)), "b/team/w " + source},
		"never":           {digest, ofCluster(mirror(source, "a/x", onlyDigests, neverSource)), "a/x !" + source},
		"never, by tag":   {tag, ofCluster(mirror(source, "a/x", onlyDigests, neverSource)), "!" + source},
		"an exception":    {tag, ofCluster(mirror("r.example", "a", neverSource), mirror(source, "b/x")), "b/x " + source},
		"a flag is first": {tag, Access{Mirrors: []Mirror{mirror(source, "b/x")}, Cluster: ofCluster(mirror(source, "a/x")).Cluster}, "b/x a/x " + source},
		"a flag lifts no ban": {
			tag, Access{Mirrors: []Mirror{mirror(source, "b/x")}, Cluster: ofCluster(mirror("r.example", "a", neverSource)).Cluster}, "b/x !" + source,
		},
		"a blocked mirror": {tag, Access{Mirrors: []Mirror{mirror(source, "a/x b/x")}, Cluster: Cluster{Blocked: []string{"a"}}}, "!a/x b/x " + source},
	} {
		t.Run(name, func(t *testing.T) {
			reference := mustParse(t, tc.reference)
			var got []string
			for _, at := range reference.locations(tc.access) {
				assert.Equal(t, reference.name.Identifier(), at.name.Identifier())
				got = append(got, map[bool]string{true: "!"}[at.err != nil]+at.name.Context().Name())
			}
			assert.Equal(t, tc.want, strings.Join(got, " "))
		})
	}
}

func TestParseMirror(t *testing.T) {
	for flag, want := range map[string]Mirror{"*.example=a:5000/": mirror("*.example", "a:5000"), "r.example/t=a/b/c": mirror("r.example/t", "a/b/c")} {
		got, err := ParseMirror(flag)
		require.NoError(t, err)
		assert.Equal(t, want, got)
	}
	for _, flag := range []string{"", "a", "a=", "=a", "a=b=c", "oci://a=b", "a=https://b", "a/w:1=b", "a=u:p@b/c", "a=*.b", "*.a/w=b", "a=b/W", "a=b//c"} {
		_, err := ParseMirror(flag)
		require.Error(t, err, flag)
	}
}

func TestBlockedRegistries(t *testing.T) {
	s := newSite(t, false)
	known, err := mustParse(t, s.pinned()).Pull(t.Context(), Access{Cluster: Cluster{Allowed: []string{s.host + "/team"}}}, nil)
	require.NoError(t, err)
	s.takeRequests()
	for _, cluster := range []Cluster{{Blocked: []string{s.host}}, {Allowed: []string{s.host + "/other"}}} {
		_, err := mustParse(t, s.pinned()).Pull(t.Context(), Access{Cluster: cluster}, known)
		assert.Equal(t, ReasonRegistryBlocked, ReasonOf(err))
	}
	assert.Empty(t, s.takeRequests())
}

func TestPullingThroughMirrors(t *testing.T) {
	ours := newSigner(t)
	source, unsigned, down := newSite(t, false), newSite(t, false), newSite(t, false)
	first, second := newSite(t, false, withPayload(ours, "", "")), newSite(t, false, withPayload(ours, "", ""))
	down.Close()
	through := func(known *Image, locations ...string) (*Image, error) {
		access := signedByAll(ours)
		access.Cluster = ofCluster(mirror(source.host, strings.Join(locations, " "), neverSource)).Cluster
		return source.tag.Pull(t.Context(), access, known)
	}
	pulled, err := through(nil, down.host, first.host+"/empty", unsigned.host, first.host)
	require.NoError(t, err)
	assert.Equal(t, source.pinned(), pulled.Pinned)
	again, err := through(pulled, second.host)
	require.NoError(t, err)
	assert.Same(t, pulled, again)

	for want, locations := range map[string][]string{
		ReasonRegistryBlocked: nil, ReasonPullRefused: {first.host + "/empty"}, ReasonRegistryUnreachable: {first.host + "/empty", down.host},
		ReasonSignatureMissing: {down.host, unsigned.host},
	} {
		_, err := through(nil, locations...)
		assert.Equal(t, want, ReasonOf(err))
		assert.Equal(t, want != ReasonRegistryUnreachable, errors.Is(err, ErrRefused), want)
		for _, location := range append(locations, "NeverContactSource") {
			require.ErrorContains(t, err, location)
		}
	}
	assert.Empty(t, source.takeRequests())
}

func secretFor(host, fields string) *corev1.Secret {
	return &corev1.Secret{Data: map[string][]byte{corev1.DockerConfigJsonKey: fmt.Appendf(nil, `{"auths": {%q: {%s}}}`, host, fields)}}
}

const aLogin = `"username": "u", "password": "hunter2"`

// withLogin asks for a login in the given way, and then lets next answer.
func withLogin(challenge string, next func(http.ResponseWriter, *http.Request) bool) siteOption {
	return withAnswer(func(w http.ResponseWriter, r *http.Request) bool {
		switch {
		case next != nil && (r.Header.Get("Authorization") != "" || r.Method == http.MethodPost) && next(w, r):
		case r.Header.Get("Authorization") == "":
			w.Header().Set("WWW-Authenticate", strings.Replace(challenge, "HOST", r.Host, 1))
			w.WriteHeader(http.StatusUnauthorized)
		case r.URL.Path == "/token":
			_, _ = io.WriteString(w, `{"token": "t"}`)
		default:
			return false
		}
		return true
	})
}

const basic, bearer = `Basic realm="test"`, `Bearer realm="http://HOST/token"`

func TestALoginGoesOnlyToItsHost(t *testing.T) {
	t.Setenv("HOME", t.TempDir())
	t.Setenv("DOCKER_CONFIG", t.TempDir())
	for _, challenge := range []string{basic, bearer} {
		storage, private := newSite(t, false), newSite(t, false, withLogin(challenge, nil))
		source := newSite(t, false, withLogin(challenge, func(w http.ResponseWriter, r *http.Request) bool {
			redirects := strings.Contains(r.URL.Path, "/blobs/") || r.Method == http.MethodPost
			if redirects {
				http.Redirect(w, r, storage.URL+r.URL.Path, http.StatusTemporaryRedirect)
			}
			return redirects
		}))
		login, mirrors := secretFor(source.host, aLogin), []Mirror{mirror(source.host, private.host)}
		for _, access := range []Access{{PullSecret: login, Mirrors: mirrors}, {Cluster: Cluster{PullSecret: login, Mirrors: mirrors}}} {
			_, err := source.tag.Pull(t.Context(), access, nil)
			require.NoError(t, err)
			for _, other := range []*site{storage, private} {
				asked := other.takeRequests()
				require.NotEmpty(t, asked)
				for _, request := range asked {
					assert.Empty(t, request.Header.Get("Authorization"), request.URL)
				}
			}
		}
		if challenge == bearer {
			_, err := source.tag.Pull(t.Context(), Access{PullSecret: secretFor(source.host, `"identitytoken": "hunter2"`)}, nil)
			require.ErrorContains(t, err, "redirect")
			assert.Empty(t, storage.takeRequests())
		}
	}
}

// go-containerregistry itself refuses such a redirect only to a private address.
func TestARequestForATokenIsNotRedirectedToAnotherHost(t *testing.T) {
	for target, want := range map[string]int{"https://r.example/other": 1, "https://other.example/token": 0} {
		request, network := httptest.NewRequest(http.MethodPost, target, nil), &recorder{}
		request.Response = &http.Response{Request: httptest.NewRequest(http.MethodPost, "https://r.example/token", nil)}
		_, err := secureTransport{network}.RoundTrip(request) //nolint:bodyclose // there is never a response
		require.Error(t, err)
		assert.Equal(t, want, network.sent, target)
	}
}

func TestAnUnchangedTagCostsThreeRequests(t *testing.T) {
	ours := newSigner(t)
	s := newSite(t, false, withPayload(ours, "", ""), withLogin(bearer, nil))
	access := signedByAll(ours)
	access.PullSecret = secretFor(s.host, aLogin)
	known, err := s.tag.Pull(t.Context(), access, nil)
	require.NoError(t, err)
	s.takeRequests()
	_, err = s.tag.Pull(t.Context(), access, known)
	require.NoError(t, err)
	assert.Len(t, s.takeRequests(), 3)
}

func TestSharedCAs(t *testing.T) {
	server := httptest.NewUnstartedServer(newRegistry())
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	defer server.Close()
	host := server.Listener.Addr().String()
	reference := mustParse(t, host+"/team/w:1")
	require.NoError(t, remote.Write(reference.name, imageWith(t, layer(withFile("manifests/a", "a"))), remote.WithTransport(server.Client().Transport)))
	ca := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})
	damaged := &corev1.Secret{Data: map[string][]byte{corev1.DockerConfigJsonKey: []byte("{")}}
	for name, tc := range map[string]struct {
		access Access
		want   string
	}{
		"the default Secret's":    {access: Access{DefaultSecret: &corev1.Secret{Data: map[string][]byte{caKey: ca}}}},
		"the registry's":          {access: Access{Cluster: Cluster{CAs: map[string]string{host: string(ca)}}}},
		"the proxy's":             {access: Access{Cluster: Cluster{ProxyCAs: string(ca)}}},
		"beside damaged settings": {access: Access{Cluster: Cluster{CAs: map[string]string{host: string(ca)}, ProxyCAs: "x", PullSecret: damaged}}},
		"another registry's":      {Access{Cluster: Cluster{CAs: map[string]string{"r.example": string(ca)}}}, ReasonPullRefused},
	} {
		tc.access.PullSecret = secretFor(host, aLogin)
		_, err := reference.Pull(t.Context(), tc.access, nil)
		assert.Equal(t, tc.want, ReasonOf(err), name)
		assert.Equal(t, tc.want == "", err == nil, name)
	}
}

func TestTheClustersProxyIsUsed(t *testing.T) {
	t.Setenv("HTTPS_PROXY", "")
	t.Setenv("https_proxy", "")
	source := newSite(t, false)
	proxy := newSite(t, false, withAnswer(func(w http.ResponseWriter, r *http.Request) bool {
		if r.Method == http.MethodConnect {
			w.WriteHeader(http.StatusForbidden)
		}
		return r.Method == http.MethodConnect
	}))
	through := func(*url.URL) (*url.URL, error) { return url.Parse(proxy.URL) }
	_, err := source.tag.Pull(t.Context(), Access{Cluster: Cluster{Proxy: through}}, nil)
	require.NoError(t, err)
	assert.Empty(t, source.takeRequests())
}
