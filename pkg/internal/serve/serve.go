// Package serve has psm's HTTP endpoints: probes, metrics and profiles.
package serve

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/http/pprof"
	"time"

	"github.com/go-logr/logr"
)

// Listen binds address, so that a failure shows at once, and serves in the background until ctx ends. tlsConfig may be nil.
func Listen(ctx context.Context, address string, handler http.Handler, tlsConfig *tls.Config) error {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", address)
	if err != nil {
		return fmt.Errorf("cannot listen on %s: %w", address, err)
	}
	if tlsConfig != nil {
		listener = tls.NewListener(listener, tlsConfig)
	}
	log := logr.FromContextOrDiscard(ctx)
	server := &http.Server{
		Handler: handler, ReadHeaderTimeout: 10 * time.Second, IdleTimeout: 90 * time.Second,
		BaseContext: func(net.Listener) context.Context { return ctx },
		ErrorLog:    slog.NewLogLogger(logr.ToSlogHandler(log), slog.LevelDebug), // port scanners' failed handshakes
	}
	context.AfterFunc(ctx, func() { _ = server.Close() })
	go func() {
		if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			log.Error(err, "Stopped serving", "address", address)
		}
	}()
	return nil
}

// Probes answers /healthz and /readyz. Both say only that the process serves:
// a standby is ready, and restarting psm does nothing for an absent API server.
func Probes() *http.ServeMux {
	mux := http.NewServeMux()
	for _, path := range []string{"/healthz", "/healthz/ping", "/readyz", "/readyz/ping"} {
		mux.HandleFunc(path, func(http.ResponseWriter, *http.Request) {})
	}
	return mux
}

// Profiles answers /debug/pprof/ for anyone.
func Profiles() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("/debug/pprof/", pprof.Index)
	mux.HandleFunc("/debug/pprof/cmdline", pprof.Cmdline)
	mux.HandleFunc("/debug/pprof/profile", pprof.Profile)
	mux.HandleFunc("/debug/pprof/symbol", pprof.Symbol)
	mux.HandleFunc("/debug/pprof/trace", pprof.Trace)
	return mux
}

// Main is the handler of the server that always runs. Profiles need a verified client certificate.
func Main(metrics http.Handler) http.Handler {
	mux, profiles := Probes(), Profiles()
	mux.Handle("/metrics", metrics)
	mux.HandleFunc("/debug/pprof/", func(w http.ResponseWriter, r *http.Request) {
		if r.TLS == nil || len(r.TLS.VerifiedChains) == 0 {
			http.Error(w, "profiles need a client certificate that --client-ca verifies", http.StatusForbidden)
			return
		}
		profiles.ServeHTTP(w, r)
	})
	return mux
}
