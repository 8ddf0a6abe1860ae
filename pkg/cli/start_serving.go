package cli

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/spf13/cobra"
	runtimemetrics "sigs.k8s.io/controller-runtime/pkg/metrics"

	"github.com/psm-project/psm/pkg/internal/kube"
	"github.com/psm-project/psm/pkg/internal/openshift"
	"github.com/psm-project/psm/pkg/internal/platform"
	"github.com/psm-project/psm/pkg/internal/serve"
	"github.com/psm-project/psm/pkg/internal/watch"
)

type servingOptions struct {
	listen, health, metrics, pprof string
	files                          serve.Files
}

func (o *servingOptions) bind(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVar(&o.listen, "listen", "", "address of /healthz, /readyz and /metrics (default :8443 with TLS, else :8080)")
	flags.StringVar(&o.files.Cert, "tls-cert", "", "serving certificate; with TLS, /metrics needs a bearer token")
	flags.StringVar(&o.files.Key, "tls-key", "", "key of the serving certificate")
	flags.StringVar(&o.files.ClientCA, "client-ca", "", "CA bundle for the client certificates that may read /debug/pprof/")
	flags.StringVar(&o.health, "health", "", "extra plain HTTP address for /healthz and /readyz")
	flags.StringVar(&o.metrics, "metrics", "0", "extra plain HTTP address for /metrics, without authentication; 0 is off")
	flags.StringVar(&o.pprof, "pprof", "127.0.0.1:6060", "plain HTTP address for /debug/pprof/, without authentication; 0 is off")
}

func (o *servingOptions) start(ctx context.Context, c *kube.Client, registry *prometheus.Registry) error {
	tlsConfig, err := o.tlsConfig(ctx, c)
	if err != nil {
		return err
	}
	// controller-runtime's registry has the Go runtime's and the process's metrics too.
	metrics := promhttp.HandlerFor(prometheus.Gatherers{registry, runtimemetrics.Registry},
		promhttp.HandlerOpts{ErrorHandling: promhttp.ContinueOnError})
	address, guarded := cmp.Or(o.listen, ":8080"), metrics
	if tlsConfig != nil {
		address, guarded = cmp.Or(o.listen, ":8443"), serve.WithToken(metrics, serve.ReviewWith(c))
	}
	if err := serve.Listen(ctx, address, serve.Main(guarded), tlsConfig); err != nil {
		return fmt.Errorf("%w; choose another address with --listen", err)
	}
	openMetrics := http.NewServeMux()
	openMetrics.Handle("/metrics", metrics)
	for _, extra := range []struct {
		flag, address string
		handler       http.Handler
	}{{"health", o.health, serve.Probes()}, {"metrics", o.metrics, openMetrics}, {"pprof", o.pprof, serve.Profiles()}} {
		// Releases up to 4.21 pass --health :8080, where the main server already answers the probes.
		if extra.address == "" || extra.address == "0" || (extra.address == address && tlsConfig == nil && extra.flag != "pprof") {
			continue
		}
		if err := serve.Listen(ctx, extra.address, extra.handler, nil); err != nil {
			return fmt.Errorf("%w; give --%s another address, or 0 to turn it off", err, extra.flag)
		}
	}
	return nil
}

// tlsConfig is nil without a serving pair.
func (o *servingOptions) tlsConfig(ctx context.Context, c *kube.Client) (*tls.Config, error) {
	switch {
	case o.files.Cert == "" && o.files.Key == "":
		return nil, nil
	case o.files.Cert == "" || o.files.Key == "":
		return nil, errors.New("--tls-cert and --tls-key go together; give both or neither")
	}
	profile := openshift.NewSettings(watch.NewCache(ctx, c), c, func() {}).TLS
	profile.Follow()
	config, err := serve.TLSConfig(ctx, o.files, func() platform.TLS {
		current, _ := profile.Get() // until it is known, Go's defaults from TLS 1.2 up apply
		return current
	})
	if err != nil {
		return nil, fmt.Errorf("load --tls-cert, --tls-key and --client-ca: %w", err)
	}
	return config, nil
}
