package serve

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"os"
	"slices"
	"sync"

	"github.com/go-logr/logr"

	"github.com/psm-project/psm/pkg/internal/platform"
)

// Files are the paths of a serving pair and, optionally, of the bundle that verifies clients.
type Files struct{ Cert, Key, ClientCA string }

// TLSConfig reads the files and the cluster's profile at each handshake.
// While the files are unusable, as during a rotation, it serves their last good content.
func TLSConfig(ctx context.Context, files Files, profile func() platform.TLS) (*tls.Config, error) {
	r := &reloader{files: files}
	if _, err := r.current(); err != nil {
		return nil, err
	}
	return &tls.Config{MinVersion: tls.VersionTLS12, GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) {
		config, err := r.current()
		if err != nil {
			logr.FromContextOrDiscard(ctx).Error(err, "Serving with the last good certificate")
		}
		profile().Apply(config)
		return config, nil
	}}, nil
}

type reloader struct {
	files Files

	mu      sync.Mutex
	content [][]byte
	config  *tls.Config
}

// current returns a copy of the last good configuration. It reports each unusable content once.
func (r *reloader) current() (*tls.Config, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	content := make([][]byte, 3)
	var err error
	for i, path := range []string{r.files.Cert, r.files.Key, r.files.ClientCA} {
		if path != "" && err == nil {
			content[i], err = os.ReadFile(path)
		}
	}
	if slices.EqualFunc(content, r.content, bytes.Equal) {
		return r.config.Clone(), nil
	}
	if r.content = content; err == nil {
		err = r.load(content[0], content[1], content[2])
	}
	return r.config.Clone(), err
}

func (r *reloader) load(cert, key, clientCA []byte) error {
	pair, err := tls.X509KeyPair(cert, key)
	if err != nil {
		return fmt.Errorf("%s and %s are not a certificate and its key: %w", r.files.Cert, r.files.Key, err)
	}
	// HTTP/2 stays off: a few probes and scrapes gain nothing from it, and it has been a way to exhaust servers.
	config := &tls.Config{Certificates: []tls.Certificate{pair}, MinVersion: tls.VersionTLS12, NextProtos: []string{"http/1.1"}}
	if r.files.ClientCA != "" {
		config.ClientAuth, config.ClientCAs = tls.VerifyClientCertIfGiven, x509.NewCertPool()
		if !config.ClientCAs.AppendCertsFromPEM(clientCA) {
			return fmt.Errorf("%s holds no PEM certificate", r.files.ClientCA)
		}
	}
	r.config = config
	return nil
}
