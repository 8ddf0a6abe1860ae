// Package catalogtest serves a catalog over gRPC on loopback, and answers as operator-registry does.
package catalogtest

import (
	"context"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/stats"

	"github.com/psm-project/psm/pkg/internal/catalog/registry"
)

// Bundle is one entry of a channel. The last one given for a channel is its head.
type Bundle struct {
	// Name is PACKAGE.vVERSION.
	Name    string
	Channel string
	// Default marks the package's default channel. Without it, that is the first one given.
	Default bool
	// Provides and Requires are kinds of example.com/v1.
	Provides, Requires []string
	// Padding is the size of a property that stands for inlined manifests.
	Padding int
}

func (b Bundle) pkg() string {
	name, _, _ := strings.Cut(b.Name, ".v")
	return name
}

// Server is a running catalog.
type Server struct {
	registry.UnimplementedRegistryServer
	Address string
	// Calls counts requests, and Connections those that are open.
	Calls, Connections atomic.Int64
	// Gate, while it holds a channel, keeps every request waiting until that is closed.
	Gate atomic.Pointer[chan struct{}]
	// Scans counts the requests for every provider of an API. ScanGate holds up only those, and ignores cancellation.
	Scans    atomic.Int64
	ScanGate atomic.Pointer[chan struct{}]
	// SQLite has a channel's newest provider of an API count as its latest, even if that is not the head.
	SQLite atomic.Bool

	bundles []Bundle
	server  *grpc.Server
}

// Serve runs until the test ends or Stop is called.
func Serve(t testing.TB, bundles ...Bundle) *Server {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	s := &Server{Address: listener.Addr().String(), bundles: bundles}
	s.server = grpc.NewServer(grpc.StatsHandler(counter{s}))
	registry.RegisterRegistryServer(s.server, s)
	go func() { _ = s.server.Serve(listener) }() // until Stop
	t.Cleanup(s.Stop)
	return s
}

// Stop closes the port.
func (s *Server) Stop() { s.server.Stop() }

func (s *Server) enter(ctx context.Context) {
	s.Calls.Add(1)
	if gate := s.Gate.Load(); gate != nil {
		select {
		case <-*gate:
		case <-ctx.Done():
		}
	}
}

// successors returns the bundles that come after one in its channel.
func (s *Server) successors(i int) []Bundle {
	b := s.bundles[i]
	return slices.DeleteFunc(slices.Clone(s.bundles[i+1:]), func(later Bundle) bool { return later.Channel != b.Channel || later.pkg() != b.pkg() })
}

func (s *Server) isHead(i int) bool { return len(s.successors(i)) == 0 }

// GetPackage is part of registry.RegistryServer.
func (s *Server) GetPackage(ctx context.Context, q *registry.PackageQuery) (*registry.Package, error) {
	s.enter(ctx)
	pkg := &registry.Package{Name: q.GetName()}
	for i, b := range s.bundles {
		if b.pkg() != q.GetName() {
			continue
		}
		if b.Default || pkg.DefaultChannelName == "" {
			pkg.DefaultChannelName = b.Channel
		}
		if s.isHead(i) {
			pkg.Channels = append(pkg.Channels, &registry.Channel{Name: b.Channel, Head: b.Name})
		}
	}
	if pkg.Channels == nil {
		return nil, fmt.Errorf("package %q not found", q.GetName())
	}
	return pkg, nil
}

// GetBundle is part of registry.RegistryServer.
func (s *Server) GetBundle(ctx context.Context, q *registry.BundleQuery) (*registry.Bundle, error) {
	s.enter(ctx)
	for _, b := range s.bundles {
		if b.Name == q.GetCsvName() && b.Channel == q.GetChannelName() && b.pkg() == q.GetPackageName() {
			return &registry.Bundle{
				CsvName: b.Name, PackageName: b.pkg(), ChannelName: b.Channel, Version: strings.TrimPrefix(b.Name, b.pkg()+".v"),
				ProvidedApis: apis(b.Provides), RequiredApis: apis(b.Requires),
				Properties: []*registry.TypedValue{{Type: "padding", Value: strings.Repeat(" ", b.Padding)}},
			}, nil
		}
	}
	return nil, fmt.Errorf("package %q, channel %q, bundle %q not found", q.GetPackageName(), q.GetChannelName(), q.GetCsvName())
}

// ListBundles is part of registry.RegistryServer. Each bundle replaces the bundle before it in its channel.
func (s *Server) ListBundles(_ *registry.ListBundlesRequest, stream grpc.ServerStreamingServer[registry.Bundle]) error {
	heads := map[[2]string]string{}
	for _, b := range s.bundles {
		listed, err := s.GetBundle(stream.Context(), &registry.BundleQuery{PackageName: b.pkg(), ChannelName: b.Channel, CsvName: b.Name})
		if err != nil {
			return err
		}
		channel := [2]string{b.pkg(), b.Channel}
		listed.Image, listed.Replaces, heads[channel] = "registry.example/"+b.Name, heads[channel], b.Name
		if err := stream.Send(listed); err != nil {
			return err
		}
	}
	return nil
}

func apis(kinds []string) []*registry.GroupVersionKind {
	var list []*registry.GroupVersionKind
	for _, kind := range kinds {
		list = append(list, &registry.GroupVersionKind{Group: "example.com", Version: "v1", Kind: kind})
	}
	return list
}

type entryStream = grpc.ServerStreamingServer[registry.ChannelEntry]

// GetLatestChannelEntriesThatProvide is part of registry.RegistryServer.
func (s *Server) GetLatestChannelEntriesThatProvide(api *registry.GroupVersionKind, stream entryStream) error {
	if s.SQLite.Load() {
		return s.providers(api, stream, func(i int) bool {
			return !slices.ContainsFunc(s.successors(i), func(later Bundle) bool { return slices.Contains(later.Provides, api.GetKind()) })
		})
	}
	return s.providers(api, stream, s.isHead)
}

// GetChannelEntriesThatProvide is part of registry.RegistryServer.
func (s *Server) GetChannelEntriesThatProvide(api *registry.GroupVersionKind, stream entryStream) error {
	s.Scans.Add(1)
	if gate := s.ScanGate.Load(); gate != nil {
		<-*gate
	}
	return s.providers(api, stream, func(int) bool { return true })
}

func (s *Server) providers(api *registry.GroupVersionKind, stream entryStream, counts func(int) bool) error {
	s.enter(stream.Context())
	outcome := fmt.Errorf("no channel entries found that provide group:%q version:%q kind:%q", api.GetGroup(), api.GetVersion(), api.GetKind())
	for i, b := range s.bundles {
		if api.GetGroup() == "example.com" && api.GetVersion() == "v1" && slices.Contains(b.Provides, api.GetKind()) && counts(i) {
			outcome = stream.Send(&registry.ChannelEntry{PackageName: b.pkg(), ChannelName: b.Channel, BundleName: b.Name})
		}
	}
	return outcome
}

// counter is a stats.Handler that counts connections.
type counter struct{ server *Server }

func (counter) TagRPC(ctx context.Context, _ *stats.RPCTagInfo) context.Context   { return ctx }
func (counter) TagConn(ctx context.Context, _ *stats.ConnTagInfo) context.Context { return ctx }
func (counter) HandleRPC(context.Context, stats.RPCStats)                         {}

func (c counter) HandleConn(_ context.Context, event stats.ConnStats) {
	if _, opened := event.(*stats.ConnBegin); opened {
		c.server.Connections.Add(1)
	} else {
		c.server.Connections.Add(-1)
	}
}
