package image

import (
	"cmp"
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
	"golang.org/x/net/http/httpproxy"
	corev1 "k8s.io/api/core/v1"
)

// loginFor tries the pull secret, or else Docker's login, and then the cluster's pull secret. advice is for a pull that is then refused.
func loginFor(repository name.Repository, access Access) (_ authn.Keychain, advice string, _ error) {
	own, err := loginsOf(access.PullSecret)
	if err != nil {
		return nil, "", err
	}
	// A damaged Secret of the cluster must not stop the pulls that need no login.
	shared, err := loginsOf(access.Cluster.PullSecret)
	advice = "log in to the registry or set spec.pullSecret"
	if err != nil {
		advice += "; in openshift-config, " + err.Error()
	}
	// A docker-registry Secret must have a Docker config, so the config is empty in a Secret that only carries a CA.
	if access.PullSecret == nil || (len(own) == 0 && len(access.PullSecret.Data[caKey]) > 0) {
		return authn.NewMultiKeychain(authn.DefaultKeychain, shared), advice, nil
	}
	if own.keyFor(repository) == "" {
		advice = fmt.Sprintf("add a login: the Secret %s has no login for %s", access.PullSecret.Name, repository)
	}
	return authn.NewMultiKeychain(own, shared), advice, nil
}

// logins are the entries of a pull secret.
type logins map[string]authn.AuthConfig

func loginsOf(pullSecret *corev1.Secret) (logins, error) {
	if pullSecret == nil {
		return nil, nil
	}
	var config struct {
		Auths logins `json:"auths"`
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
	return config.Auths, nil
}

// keyFor picks the most specific entry, as the kubelet does. It returns "" if no entry matches.
func (l logins) keyFor(repository name.Repository) string {
	best, bestScope := "", ""
	for _, key := range slices.Sorted(maps.Keys(l)) {
		if scope := scopeOf(key); covers(scope, repository) && len(scope) > len(bestScope) {
			best, bestScope = key, scope
		}
	}
	return best
}

// Resolve makes logins an authn.Keychain.
func (l logins) Resolve(resource authn.Resource) (authn.Authenticator, error) {
	repository, _ := resource.(name.Repository)
	if key := l.keyFor(repository); key != "" {
		return authn.FromConfig(l[key]), nil
	}
	return authn.Anonymous, nil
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

func caOf(secret *corev1.Secret) string {
	if secret == nil {
		return ""
	}
	return string(secret.Data[caKey])
}

func newTransport(registry string, access Access) (*http.Transport, error) {
	transport := &http.Transport{
		Proxy:                 http.ProxyFromEnvironment,
		DialContext:           (&net.Dialer{Timeout: 10 * time.Second}).DialContext,
		TLSHandshakeTimeout:   10 * time.Second,
		ResponseHeaderTimeout: stallTimeout,
		ForceAttemptHTTP2:     true,
	}
	if own := httpproxy.FromEnvironment(); access.Cluster.Proxy != nil && own.HTTPSProxy == "" {
		transport.Proxy = func(request *http.Request) (*url.URL, error) { return access.Cluster.Proxy(request.URL) }
	}
	own, shared := caOf(access.PullSecret), []string{caOf(access.DefaultSecret), access.Cluster.CAs[canonical(registry)], access.Cluster.ProxyCAs}
	if own == "" && cmp.Or(shared...) == "" {
		return transport, nil
	}
	roots, err := x509.SystemCertPool()
	if err != nil {
		roots = x509.NewCertPool()
	}
	for _, certificates := range shared {
		roots.AppendCertsFromPEM([]byte(certificates)) // a damaged CA fails only the pulls that need it
	}
	if own != "" && !roots.AppendCertsFromPEM([]byte(own)) {
		return nil, fmt.Errorf("the key %s of Secret %s has no PEM certificate; correct it or remove it", caKey, access.PullSecret.Name)
	}
	transport.TLSClientConfig = &tls.Config{RootCAs: roots}
	return transport, nil
}

// secureTransport refuses plain HTTP except to loopback. go-containerregistry allows it for any private address,
// but whoever can change a bundle in transit can become cluster admin.
type secureTransport struct{ next http.RoundTripper }

func (t secureTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	var err error
	switch redirect := request.Response; {
	case request.URL.Scheme != "https" && !isLoopback(request.URL.Hostname()):
		err = fmt.Errorf("plain HTTP is for loopback only, so %s must serve HTTPS", request.URL.Host)
	// go-containerregistry keeps a login in a header from other hosts, but not the login in the body of a request for a token.
	case redirect != nil && request.Method == http.MethodPost && redirect.Request.URL.Host != request.URL.Host:
		err = fmt.Errorf("%s redirects a login to %s, and psm sends a login to no other host", redirect.Request.URL.Host, request.URL.Host)
	default:
		return t.next.RoundTrip(request)
	}
	if request.Body != nil {
		_ = request.Body.Close() // as a RoundTripper must
	}
	return nil, err
}

func isLoopback(host string) bool {
	address, err := netip.ParseAddr(host)
	return host == "localhost" || (err == nil && address.IsLoopback())
}

func hostOf(registry string) string { return (&url.URL{Host: registry}).Hostname() }
