package harness

import (
	"context"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/stretchr/testify/require"
	"k8s.io/client-go/rest"

	"github.com/psm-project/psm/test/fixture"
)

// Proxy stands on loopback between psm and the API server. It records each request, and can fail it.
type Proxy struct {
	// Kubeconfig is the path of one that leads here.
	Kubeconfig string
	server     *httptest.Server
	fault      atomic.Pointer[Fault]

	mu       sync.Mutex
	requests []*Request
}

// Request is one request through a Proxy.
type Request struct {
	Method, Path string
	Query        url.Values
	// Status is 0 until the API server has answered.
	Status int
	// Done is set once the answer has ended, which for a watch is long after.
	Done bool
}

func (r Request) String() string { return fmt.Sprintf("%s %s?%s", r.Method, r.Path, r.Query.Encode()) }

// Of reports whether the request is about a resource, given by its plural.
func (r Request) Of(resource string) bool {
	return slices.Contains(strings.Split(r.Path, "/"), resource)
}

// Writes reports whether the request is meant to change something.
func (r Request) Writes() bool { return r.Method != http.MethodGet && !r.Query.Has("dryRun") }

// WritesCSV reports whether the request is meant to change a CSV.
func (r Request) WritesCSV() bool { return r.Writes() && r.Of("clusterserviceversions") }

// Watches reports whether the request is a watch.
func (r Request) Watches() bool { return r.Query.Has("watch") }

// Fault returns the status to fail a request with, or 0 to pass it on. It may block to delay it.
type Fault func(context.Context, Request) int

// NewProxy passes requests on with config's credentials.
func NewProxy(t T, config *rest.Config) *Proxy {
	target, err := url.Parse(config.Host)
	require.NoError(t, err)
	transport, err := rest.TransportFor(config)
	require.NoError(t, err)
	p := &Proxy{Kubeconfig: filepath.Join(t.TempDir(), "kubeconfig")}
	p.server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		record := p.begin(r)
		defer p.end(record)
		if fault := p.fault.Load(); fault != nil && *fault != nil {
			if status := (*fault)(r.Context(), Request{Method: r.Method, Path: r.URL.Path, Query: r.URL.Query()}); status != 0 {
				refuse(w, status)
				return
			}
		}
		(&httputil.ReverseProxy{
			Rewrite: func(r *httputil.ProxyRequest) { r.SetURL(target) }, Transport: transport, ErrorLog: log.New(io.Discard, "", 0),
			ModifyResponse: func(response *http.Response) error {
				p.mu.Lock()
				defer p.mu.Unlock()
				record.Status = response.StatusCode
				return nil
			},
		}).ServeHTTP(w, r)
	}))
	t.Cleanup(func() {
		p.DropConnections()
		p.server.Close()
	})
	require.NoError(t, fixture.WriteFile(p.Kubeconfig, fmt.Sprintf(
		"{apiVersion: v1, kind: Config, current-context: c, contexts: [{name: c, context: {cluster: c}}], clusters: [{name: c, cluster: {server: %q}}]}",
		p.server.URL)))
	return p
}

func (p *Proxy) begin(r *http.Request) *Request {
	record := &Request{Method: r.Method, Path: r.URL.Path, Query: r.URL.Query()}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.requests = append(p.requests, record)
	return record
}

func (p *Proxy) end(record *Request) {
	p.mu.Lock()
	defer p.mu.Unlock()
	record.Done = true
}

func refuse(w http.ResponseWriter, status int) {
	reasons := map[int]string{403: "Forbidden", 404: "NotFound", 409: "Conflict", 429: "TooManyRequests", 500: "InternalError"}
	if status == http.StatusTooManyRequests {
		w.Header().Set("Retry-After", "1")
	}
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	fmt.Fprintf(w, `{"kind": "Status", "apiVersion": "v1", "status": "Failure", "message": "injected fault", "reason": %q, "code": %d}`,
		reasons[status], status)
}

// Inject has fault judge every request from now on. Nil ends that.
func (p *Proxy) Inject(fault Fault) { p.fault.Store(&fault) }

// Refuse fails the matching requests with a status.
func (p *Proxy) Refuse(status int, matches func(Request) bool) {
	p.Inject(func(_ context.Context, r Request) int {
		if matches(r) {
			return status
		}
		return 0
	})
}

// DropConnections ends every watch.
func (p *Proxy) DropConnections() { p.server.CloseClientConnections() }

// Requests returns the matching requests so far, in order.
func (p *Proxy) Requests(matches func(Request) bool) []Request {
	p.mu.Lock()
	defer p.mu.Unlock()
	var found []Request
	for _, r := range p.requests {
		if matches(*r) {
			found = append(found, *r)
		}
	}
	return found
}

// CSVWrites counts the attempts to change a CSV.
func (p *Proxy) CSVWrites() int { return len(p.Requests(Request.WritesCSV)) }

// Forbidden returns the requests that the API server refused for lack of rights.
func (p *Proxy) Forbidden() []Request {
	return p.Requests(func(r Request) bool { return r.Status == http.StatusForbidden })
}
