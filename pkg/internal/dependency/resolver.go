// Package dependency resolves a CSV's requirements against a live cluster.
// It fetches the facts that package resolve asks for, until resolve has a result.
package dependency

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"slices"
	"strings"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/psm-project/psm/pkg/internal/catalog"
	"github.com/psm-project/psm/pkg/internal/desired"
	"github.com/psm-project/psm/pkg/internal/resolve"
	"github.com/psm-project/psm/pkg/internal/text"
)

const (
	// DefaultTimeout keeps a resolution with one hanging catalog within five seconds.
	DefaultTimeout = 4 * time.Second

	maxErrorLength = 300
)

// Cluster is what a resolution reads from the API server.
type Cluster interface {
	Catalogs(ctx context.Context, namespace, globalNamespace string) ([]resolve.Catalog, error)
	Serves(ctx context.Context, api resolve.API) (bool, error)
	Subscriptions(ctx context.Context, namespace string) ([]resolve.Subscription, error)
}

// Resolver holds no connection and no catalog content between resolutions, so a deleted catalog leaves no trace.
// It is safe for concurrent use, and must not be copied once it is in use.
type Resolver struct {
	Cluster         Cluster
	GlobalNamespace string
	// Timeout limits each query to a catalog.
	Timeout time.Duration
	// Addresses replaces the addresses of some catalogs.
	Addresses map[resolve.CatalogKey]string

	scans scanLimiter
}

// Resolve finds providers for what a revision requires. It fails only if the catalogs cannot be listed.
func (r *Resolver) Resolve(ctx context.Context, revision *desired.Revision, neighbours []resolve.Neighbour) (resolve.Result, error) {
	facts := &resolve.Facts{
		Name: revision.CSV.Name, Requires: resolve.Required(revision.CSV), Dependencies: revision.Dependencies, Neighbours: neighbours,
		Serving: map[resolve.API]resolve.Serving{}, Answers: map[resolve.Question]resolve.Answer{}, Unreadable: map[resolve.CatalogKey]string{},
	}
	subscriptions, err := r.Cluster.Subscriptions(ctx, revision.CSV.Namespace)
	if err != nil {
		facts.SubscriptionsError = text.Line(err.Error(), maxErrorLength)
	}
	facts.Subscriptions = subscriptions
	if result, missing := resolve.Resolve(facts); missing.None() {
		return result, nil // no catalog can change the outcome
	}
	s := &session{Resolver: r, facts: facts, clients: map[resolve.CatalogKey]*catalog.Client{}}
	defer s.close()
	for {
		// List the catalogs again after the last answer, to leave out a catalog that was deleted during the query.
		if facts.Catalogs, err = r.Cluster.Catalogs(ctx, revision.CSV.Namespace, r.GlobalNamespace); err != nil {
			return resolve.Result{}, err
		}
		result, missing := resolve.Resolve(facts)
		if missing.None() {
			return result, nil
		}
		s.fetch(ctx, missing)
		if ctx.Err() != nil {
			return resolve.Result{}, ctx.Err()
		}
	}
}

// session is the connections and facts of one resolution.
type session struct {
	*Resolver
	clients map[resolve.CatalogKey]*catalog.Client
	mu      sync.Mutex
	facts   *resolve.Facts
}

func (s *session) close() {
	for _, client := range s.clients {
		client.Close()
	}
}

func (s *session) fetch(ctx context.Context, missing resolve.Missing) {
	ctx, cancel := context.WithTimeout(ctx, s.Timeout)
	defer cancel()
	var fetching sync.WaitGroup
	for api := range sets.New(missing.Serving...) {
		fetching.Go(func() {
			served, err := s.Cluster.Serves(ctx, api)
			serving := resolve.Serving{Served: served}
			if err != nil {
				serving.Error = err.Error()
			}
			s.mu.Lock()
			defer s.mu.Unlock()
			s.facts.Serving[api] = serving
		})
	}
	for q := range sets.New(missing.Questions...) {
		address := s.addressOf(q.Catalog)
		client, err := s.connect(q.Catalog, address)
		fetching.Go(func() {
			var answer resolve.Answer
			if err == nil {
				answer, err = s.ask(ctx, client, address, q)
			}
			s.mu.Lock()
			defer s.mu.Unlock()
			s.facts.Answers[q] = answer
			if err != nil {
				s.facts.Unreadable[q.Catalog] = s.explain(ctx, q.Catalog, address, err)
			}
		})
	}
	fetching.Wait()
}

// ask ignores the failure of a query for older bundles, so that the catalog's other answers still count.
func (s *session) ask(ctx context.Context, client *catalog.Client, address string, q resolve.Question) (resolve.Answer, error) {
	if !q.Older {
		return client.Ask(ctx, q)
	}
	var answer resolve.Answer
	err := s.scans.run(ctx, address, func() (err error) {
		answer, err = client.Ask(ctx, q)
		return err
	})
	answer.Unanswered = err != nil
	return answer, nil
}

func (s *session) addressOf(key resolve.CatalogKey) string {
	if address, replaced := s.Addresses[key]; replaced {
		return address
	}
	return s.facts.Catalogs[slices.IndexFunc(s.facts.Catalogs, func(c resolve.Catalog) bool { return c.Key == key })].Address
}

func (s *session) connect(key resolve.CatalogKey, address string) (*catalog.Client, error) {
	if address == "" {
		return nil, errors.New("it is not ready: OLM has not given it an address yet")
	}
	if s.clients[key] == nil {
		client, err := catalog.Dial(address)
		if err != nil {
			return nil, err
		}
		s.clients[key] = client
	}
	return s.clients[key], nil
}

func (s *session) explain(ctx context.Context, key resolve.CatalogKey, address string, err error) string {
	message := text.Line(err.Error(), maxErrorLength)
	if deadline, limited := ctx.Deadline(); limited && !time.Now().Before(deadline) {
		message = fmt.Sprintf("no answer from %s within %s; see --catalog-timeout", address, s.Timeout)
	}
	if host, _, _ := net.SplitHostPort(address); strings.HasSuffix(host, ".svc") || strings.Contains(host, ".svc.") {
		message += fmt.Sprintf("; from outside the cluster, forward its port and pass --catalog-address %s=127.0.0.1:PORT", key)
	}
	return message
}

// scanPause is how long psm does not scan a catalog after a scan timed out. It spans two periodic resolutions.
const scanPause = 15 * time.Minute

var errScanPaused = errors.New("the catalog did not finish an earlier scan")

// scanLimiter limits scans: the queries that make a file-based catalog decode all its bundles. The catalog keeps
// working after the caller has timed out, so repeated scans would pile up. The zero value is ready for use.
type scanLimiter struct {
	mu sync.Mutex
	// running has, by address, a channel that is closed when the scan there returns.
	running     map[string]chan struct{}
	pausedUntil map[string]time.Time
}

// run calls scan once no other scan runs at the address, unless a scan failed there within scanPause.
func (l *scanLimiter) run(ctx context.Context, address string, scan func() error) error {
	for ctx.Err() == nil {
		other, err := l.acquire(address)
		if err != nil {
			return err
		}
		if other == nil {
			err := scan()
			l.release(address, err)
			return err
		}
		select {
		case <-other:
		case <-ctx.Done():
		}
	}
	return ctx.Err()
}

// acquire returns the channel of the scan to wait for, or nil if the caller may start its own.
func (l *scanLimiter) acquire(address string) (<-chan struct{}, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.running == nil {
		l.running, l.pausedUntil = map[string]chan struct{}{}, map[string]time.Time{}
	}
	maps.DeleteFunc(l.pausedUntil, func(_ string, until time.Time) bool { return time.Now().After(until) })
	if _, paused := l.pausedUntil[address]; paused {
		return nil, errScanPaused
	}
	other := l.running[address]
	if other == nil {
		l.running[address] = make(chan struct{})
	}
	return other, nil
}

func (l *scanLimiter) release(address string, outcome error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if outcome != nil {
		l.pausedUntil[address] = time.Now().Add(scanPause)
	}
	close(l.running[address])
	delete(l.running, address)
}
