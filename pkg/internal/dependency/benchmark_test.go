package dependency_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/psm-project/psm/pkg/internal/catalog/catalogtest"
	"github.com/psm-project/psm/pkg/internal/dependency"
	"github.com/psm-project/psm/pkg/internal/desired"
	"github.com/psm-project/psm/pkg/internal/kube"
	"github.com/psm-project/psm/test/fixture"
	"github.com/psm-project/psm/test/harness"
)

// BenchmarkResolve follows a chain of three packages through 5 catalogs of 500, each of which offers all three.
func BenchmarkResolve(b *testing.B) {
	var bundles []catalogtest.Bundle
	for i := range 500 {
		bundle := catalogtest.Bundle{Name: fmt.Sprintf("package-%d.v1.0.0", i), Channel: "stable", Provides: []string{fmt.Sprint("Kind", i)}, Padding: 50_000}
		if i < 2 {
			bundle.Requires = []string{fmt.Sprint("Kind", i+1)}
		}
		bundles = append(bundles, bundle)
	}
	w := harness.NewWorld(b, shared)
	var servers []*catalogtest.Server
	for i := range 5 {
		servers = append(servers, catalogtest.Serve(b, bundles...))
		createCatalog(w, fmt.Sprint("catalog-", i), servers[i].Address, 0)
	}
	c, err := kube.New(w.Cluster.Config)
	require.NoError(b, err)
	component, err := desired.New("benchmark", fixture.New(fixture.WithRequired("Kind0")), w.Namespace)
	require.NoError(b, err)
	resolver := dependency.Resolver{Cluster: dependency.NewCluster(c), Timeout: dependency.DefaultTimeout}
	for b.Loop() {
		result, err := resolver.Resolve(b.Context(), component, nil)
		require.NoError(b, err)
		require.Len(b, result.Installs, 3)
	}
	var calls int64
	for _, server := range servers {
		calls += server.Calls.Load()
	}
	b.ReportMetric(float64(calls)/float64(b.N), "calls/op")
}
