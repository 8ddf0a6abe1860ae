package catalog

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"

	"github.com/psm-project/psm/pkg/internal/catalog/registry"
	"github.com/psm-project/psm/pkg/internal/channel"
	"github.com/psm-project/psm/pkg/internal/desired"
	"github.com/psm-project/psm/pkg/internal/image"
	"github.com/psm-project/psm/pkg/internal/resolve"
	"github.com/psm-project/psm/test/fixture"
)

const community = "catalogsource://olm/community"

// listingServer streams its bundles in another order each time, and then ends with err.
type listingServer struct {
	registry.UnimplementedRegistryServer
	bundles []*registry.Bundle
	err     error
}

func (s *listingServer) ListBundles(_ *registry.ListBundlesRequest, stream grpc.ServerStreamingServer[registry.Bundle]) error {
	for _, i := range rand.Perm(len(s.bundles)) {
		if err := stream.Send(s.bundles[i]); err != nil {
			return err
		}
	}
	return s.err
}

func (s *listingServer) GetPackage(_ context.Context, q *registry.PackageQuery) (*registry.Package, error) {
	if q.GetName() == "lost" {
		return nil, fmt.Errorf("package %q not found", q.GetName())
	}
	return &registry.Package{Name: q.GetName(), DefaultChannelName: "stable", Deprecation: &registry.Deprecation{Message: "use x"},
		Channels: []*registry.Channel{{Name: "stable", Deprecation: &registry.Deprecation{Message: "use fast"}}}}, nil
}

func readerAt(address string) Reader {
	return Reader{Address: func(_ context.Context, key desired.Key) (string, error) {
		if key != (desired.Key{Namespace: "olm", Name: "community"}) {
			return "", errors.New("no such CatalogSource")
		}
		return address, nil
	}}
}

func (s *listingServer) serve(t *testing.T) Reader {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	server := grpc.NewServer()
	registry.RegisterRegistryServer(server, s)
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	return readerAt(listener.Addr().String())
}

func listed(packageName, number string, options ...func(*registry.Bundle)) *registry.Bundle {
	b := &registry.Bundle{PackageName: packageName, CsvName: packageName + ".v" + number, Version: number, ChannelName: "stable", Image: "i"}
	for _, change := range options {
		change(b)
	}
	return b
}

func TestReadingAServer(t *testing.T) {
	head := func(b *registry.Bundle) {
		b.Replaces, b.Skips, b.SkipRange, b.Deprecation = "w.v1.0.0", []string{"w.v0.9.0"}, "<1.0.0", &registry.Deprecation{Message: "leaks"}
		b.Properties = []*registry.TypedValue{{Type: "olm.package", Value: `{"packageName": "w", "version": "1.1.0", "release": "2"}`}}
		b.Dependencies = []*registry.TypedValue{{Type: "olm.package", Value: `{"packageName": "certs", "version": ">1.0.0"}`}}
	}
	bundles := []*registry.Bundle{
		listed("w", "1.0.0"), listed("w", "1.1.0", head), listed("w", "1.1.0", head, func(b *registry.Bundle) { b.ChannelName = "fast" }),
		listed("broken", "1.0.0"), listed("broken", "two"), listed("lost", "1.0.0"),
	}
	reader := (&listingServer{bundles: bundles}).serve(t)
	c := mustRead(t, reader, community, nil)
	want := &channel.Entry{Replaces: "w.v1.0.0", Skips: []string{"w.v0.9.0"}, SkipRange: "<1.0.0", Release: &channel.Release{
		Package: "w", Name: "w.v1.1.0", Version: version("1.1.0", "2"), Image: "i", Deprecation: "leaks",
		RequiresPackages: []resolve.PackageRange{{Package: "certs", Range: ">1.0.0"}},
	}}
	p, stable, err := c.Find("w", "")
	require.NoError(t, err)
	assert.Equal(t, []string{"use x", "use fast"}, []string{p.Deprecation, stable.Deprecation})
	assert.Equal(t, want, stable.Entries[1])
	assert.Equal(t, []*channel.Entry{want}, p.Channels["fast"].Entries)
	assert.Contains(t, c.Packages["broken"].Fault, `"two" is no version`)
	assert.Contains(t, c.Packages["lost"].Fault, "not found")

	assert.Same(t, c, mustRead(t, reader, community, c))
	assert.NotEqual(t, c.Digest, mustRead(t, (&listingServer{bundles: bundles[1:]}).serve(t), community, c).Digest)

	_, err = (&listingServer{bundles: bundles, err: errors.New("disk failed")}).serve(t).Read(t.Context(), community, c)
	require.ErrorContains(t, err, "disk failed; check the catalog's pod")
	require.NotErrorIs(t, err, image.ErrContent)
}

func TestAServersInlinedBundleEqualsThatOfAFolder(t *testing.T) {
	reader := (&listingServer{bundles: []*registry.Bundle{
		listed("w", "1.1.0", func(b *registry.Bundle) { b.Image, b.Objects = "", manifestsOfABundle() }),
	}}).serve(t)
	c := mustRead(t, reader, community, nil)
	got, err := reader.Bundle(t.Context(), community, c, c.Packages["w"].Releases["w.v1.1.0"])
	require.NoError(t, err)
	want, err := reader.Bundle(t.Context(), writeFolder(t, inlinedCatalog()), c, c.Packages["w"].Releases["w.v1.1.0"])
	require.NoError(t, err)
	assert.Equal(t, want, got)
}

func TestTheRealServersAnswersGiveWhatItsFolderHas(t *testing.T) {
	recordings := fixture.Shared("registry/calls.json")
	if len(recordings) == 0 {
		t.Skip("there is no recording of operator-registry here")
	}
	served := mustRead(t, readerAt(replay(t, recordings[0], "certs", "queue")), community, nil)
	assert.Equal(t, mustRead(t, Reader{}, filepath.Join(filepath.Dir(recordings[0]), "catalog"), nil).Packages["database"], served.Packages["database"])
}
