package harness

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"net"
	"net/http"
	"path/filepath"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/psm-project/psm/test/fixture"
)

// Certificate is self-signed, and good for a server on loopback and for a client.
type Certificate struct {
	tls.Certificate
	PEM, KeyPEM []byte
}

// NewCertificate makes one with a new key.
func NewCertificate(t T) Certificate {
	c, err := issueCertificate()
	require.NoError(t, err)
	return c
}

// issueCertificate makes a Certificate that is also good for the host names.
func issueCertificate(hosts ...string) (Certificate, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return Certificate{}, err
	}
	template := &x509.Certificate{
		NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(time.Hour), IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}, DNSNames: hosts,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		return Certificate{}, err
	}
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	if err != nil {
		return Certificate{}, err
	}
	c := Certificate{
		PEM:    pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}),
		KeyPEM: pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER}),
	}
	c.Certificate, err = tls.X509KeyPair(c.PEM, c.KeyPEM)
	return c, err
}

// Write stores it as a mounted TLS Secret would have it, and returns the two paths.
func (c Certificate) Write(t T, dir string) (cert, key string) {
	cert, key = filepath.Join(dir, "tls.crt"), filepath.Join(dir, "tls.key")
	require.NoError(t, fixture.WriteFile(cert, string(c.PEM)))
	require.NoError(t, fixture.WriteFile(key, string(c.KeyPEM)))
	return cert, key
}

// Client trusts only this certificate.
func (c Certificate) Client(options ...func(*tls.Config)) *http.Client {
	config := &tls.Config{RootCAs: x509.NewCertPool(), MinVersion: tls.VersionTLS12}
	config.RootCAs.AddCert(c.Leaf)
	for _, option := range options {
		option(config)
	}
	return &http.Client{Transport: &http.Transport{TLSClientConfig: config, ForceAttemptHTTP2: true}}
}

// ServerConfig serves this certificate.
func (c Certificate) ServerConfig() *tls.Config {
	return &tls.Config{Certificates: []tls.Certificate{c.Certificate}, MinVersion: tls.VersionTLS12}
}
