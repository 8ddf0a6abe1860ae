package dependency

import (
	"context"
	"errors"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/psm-project/psm/pkg/internal/catalog/catalogtest"
	"github.com/psm-project/psm/pkg/internal/desired"
	"github.com/psm-project/psm/pkg/internal/resolve"
	"github.com/psm-project/psm/test/fixture"
)

// catalogsOnly is a cluster that serves no API and forbids listing Subscriptions.
type catalogsOnly []*catalogtest.Server

func (c catalogsOnly) Catalogs(context.Context, string, string) ([]resolve.Catalog, error) {
	var catalogs []resolve.Catalog
	for _, server := range c {
		catalogs = append(catalogs, resolve.Catalog{Key: resolve.CatalogKey{Namespace: "olm", Name: server.Address}, Address: server.Address})
	}
	return catalogs, nil
}

func (catalogsOnly) Serves(context.Context, resolve.API) (bool, error) { return false, nil }

func (catalogsOnly) Subscriptions(context.Context, string) ([]resolve.Subscription, error) {
	return nil, errors.New("forbidden")
}

var cacheBundle = catalogtest.Bundle{Name: "cache.v1.0.0", Channel: "stable", Provides: []string{"Cache"}}

func TestNoCatalogIsScannedForAnAPIThatOneOffers(t *testing.T) {
	unrelated := catalogtest.Serve(t)
	r := &Resolver{Cluster: catalogsOnly{unrelated, catalogtest.Serve(t, cacheBundle)}, Timeout: time.Minute}
	result, err := r.Resolve(t.Context(), &desired.Revision{CSV: fixture.New(fixture.WithRequired("Cache"))}, nil)
	require.NoError(t, err)
	assert.Len(t, result.Installs, 1, "unreadable Subscriptions cost only a detail")
	assert.False(t, result.Passing())
	assert.Zero(t, unrelated.Scans.Load())
}

func TestASlowScanVoidsNoAnswerAndIsNotRepeated(t *testing.T) {
	server, gate := catalogtest.Serve(t, cacheBundle), make(chan struct{})
	server.ScanGate.Store(&gate)
	defer close(gate)
	r := &Resolver{Cluster: catalogsOnly{server}, Timeout: DefaultTimeout}
	revision := &desired.Revision{CSV: fixture.New(fixture.WithRequired("Cache"), fixture.WithRequired("Disk"), fixture.WithRequired("Queue"))}
	for range 3 {
		result, err := r.Resolve(t.Context(), revision, nil)
		require.NoError(t, err)
		assert.Equal(t, "cache.v1.0.0", result.Dependencies[0].Bundle)
		assert.Equal(t, resolve.NoProvider, result.Dependencies[1].Reason)
		assert.Contains(t, result.Dependencies[1].Message, "could not be searched")
		assert.False(t, result.Passing())
	}
	assert.EqualValues(t, 1, server.Scans.Load())
}

// The sleeps advance synctest's clock, and take no time.
func TestScanLimiter(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var limiter scanLimiter
		scan := func(address string, outcome error) error {
			return limiter.run(t.Context(), address, func() error {
				time.Sleep(time.Second)
				return outcome
			})
		}
		began := time.Now()
		var scans sync.WaitGroup
		for _, address := range []string{"a", "a", "a", "b"} {
			scans.Go(func() { assert.NoError(t, scan(address, nil)) })
		}
		scans.Wait()
		assert.Equal(t, 3*time.Second, time.Since(began), "one at a time at each address")

		require.ErrorIs(t, scan("a", context.DeadlineExceeded), context.DeadlineExceeded)
		require.ErrorIs(t, scan("a", nil), errScanPaused)
		require.NoError(t, scan("b", nil))
		time.Sleep(scanPause)
		require.NoError(t, scan("a", nil))
	})
}

func TestInClusterAddressSuggestsAPortForward(t *testing.T) {
	s := &session{Resolver: &Resolver{}}
	key := resolve.CatalogKey{Namespace: "olm", Name: "community"}
	for address, suggested := range map[string]bool{
		"community.olm.svc:50051": true, "community.olm.svc.cluster.local:50051": true, "127.0.0.1:50051": false,
	} {
		want := "refused"
		if suggested {
			want += "; from outside the cluster, forward its port and pass --catalog-address olm/community=127.0.0.1:PORT"
		}
		assert.Equal(t, want, s.explain(t.Context(), key, address, errors.New("refused")))
	}
}
