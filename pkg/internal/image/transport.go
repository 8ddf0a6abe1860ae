package image

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"time"

	corev1 "k8s.io/api/core/v1"
)

const caKey = "ca.crt"

func newTransport(pullSecret *corev1.Secret) (*http.Transport, error) {
	transport := &http.Transport{
		Proxy:                 http.ProxyFromEnvironment,
		DialContext:           (&net.Dialer{Timeout: 10 * time.Second}).DialContext,
		TLSHandshakeTimeout:   10 * time.Second,
		ResponseHeaderTimeout: 30 * time.Second,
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
