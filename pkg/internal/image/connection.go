package image

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"maps"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	corev1 "k8s.io/api/core/v1"
)

// loginFor picks the most specific of a pull secret's entries, as the kubelet does. It returns nil, for an anonymous pull, if no entry matches.
func loginFor(repository name.Repository, pullSecret *corev1.Secret) (remote.Option, error) {
	if pullSecret == nil {
		return remote.WithAuthFromKeychain(authn.DefaultKeychain), nil
	}
	var config struct {
		Auths map[string]authn.AuthConfig `json:"auths"`
	}
	var err error
	switch current, legacy := pullSecret.Data[corev1.DockerConfigJsonKey], pullSecret.Data[corev1.DockerConfigKey]; {
	case current != nil:
		err = json.Unmarshal(current, &config)
	case legacy != nil:
		err = json.Unmarshal(legacy, &config.Auths)
	}
	if err != nil { // its text can quote the login
		return nil, fmt.Errorf("the Secret %s holds no valid Docker config; create it with kubectl create secret docker-registry", pullSecret.Name)
	}
	// A docker-registry Secret must have a Docker config, so the config is empty in a Secret that only carries a CA.
	if len(config.Auths) == 0 && len(pullSecret.Data[caKey]) > 0 {
		return remote.WithAuthFromKeychain(authn.DefaultKeychain), nil
	}
	best, bestScope := "", ""
	for _, key := range slices.Sorted(maps.Keys(config.Auths)) {
		if scope := scopeOf(key); covers(scope, repository) && len(scope) > len(bestScope) {
			best, bestScope = key, scope
		}
	}
	if bestScope == "" {
		return nil, nil
	}
	return remote.WithAuth(authn.FromConfig(config.Auths[best])), nil
}

// scopeOf turns a key such as https://index.docker.io/v1/ into HOST/ or HOST/PATH/.
func scopeOf(key string) string {
	host, below, _ := strings.Cut(strings.TrimPrefix(strings.TrimPrefix(key, "https://"), "http://"), "/")
	if host == "docker.io" {
		host = name.DefaultRegistry
	}
	if slices.Contains([]string{"v1", "v2"}, strings.Trim(below, "/")) {
		below = ""
	}
	return path.Join(host, below) + "/"
}

// covers reports whether a scope includes a repository. The host may be a pattern such as *.example.com.
func covers(scope string, repository name.Repository) bool {
	host, below, _ := strings.Cut(scope, "/")
	sameHost := slices.EqualFunc(strings.Split(host, "."), strings.Split(repository.RegistryStr(), "."), func(pattern, part string) bool {
		matches, _ := path.Match(pattern, part)
		return matches || pattern == part
	})
	return sameHost && strings.HasPrefix(repository.RepositoryStr()+"/", below)
}

const caKey = "ca.crt"

func newTransport(pullSecret *corev1.Secret) (*http.Transport, error) {
	transport := &http.Transport{
		Proxy:                 http.ProxyFromEnvironment,
		DialContext:           (&net.Dialer{Timeout: 10 * time.Second}).DialContext,
		TLSHandshakeTimeout:   10 * time.Second,
		ResponseHeaderTimeout: stallTimeout,
		ForceAttemptHTTP2:     true,
	}
	if pullSecret == nil || len(pullSecret.Data[caKey]) == 0 {
		return transport, nil
	}
	roots, err := x509.SystemCertPool()
	if err != nil {
		roots = x509.NewCertPool()
	}
	if !roots.AppendCertsFromPEM(pullSecret.Data[caKey]) {
		return nil, fmt.Errorf("the key %s of Secret %s has no PEM certificate; correct it or remove it", caKey, pullSecret.Name)
	}
	transport.TLSClientConfig = &tls.Config{RootCAs: roots}
	return transport, nil
}

// secureTransport refuses plain HTTP except to loopback. go-containerregistry allows it for any private address,
// but whoever can change a bundle in transit can become cluster admin.
type secureTransport struct{ next http.RoundTripper }

func (t secureTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	if request.URL.Scheme != "https" && !isLoopback(request.URL.Hostname()) {
		if request.Body != nil {
			_ = request.Body.Close() // as a RoundTripper must
		}
		return nil, fmt.Errorf("plain HTTP is for loopback only, so %s must serve HTTPS", request.URL.Host)
	}
	return t.next.RoundTrip(request)
}

func isLoopback(host string) bool {
	address, err := netip.ParseAddr(host)
	return host == "localhost" || (err == nil && address.IsLoopback())
}

func hostOf(registry string) string { return (&url.URL{Host: registry}).Hostname() }
