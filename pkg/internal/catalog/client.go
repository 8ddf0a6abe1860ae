// Package catalog puts resolve's questions to a catalog's gRPC server.
package catalog

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"regexp"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"

	"github.com/psm-project/psm/pkg/internal/catalog/registry"
	"github.com/psm-project/psm/pkg/internal/resolve"
)

const (
	// maxMessageBytes leaves room for a bundle with its CRDs inlined, which can exceed gRPC's default of 4 MiB.
	maxMessageBytes = 64 << 20
	// maxEntries bounds a stream. The most widely provided API has some hundreds.
	maxEntries = 50_000
)

// Client is a connection to one catalog. It connects on the first question.
type Client struct {
	connection *grpc.ClientConn
	registry   registry.RegistryClient
}

// Dial takes HOST:PORT, and no other kind of gRPC target: the address comes from an object that others write.
func Dial(address string) (*Client, error) {
	if _, _, err := net.SplitHostPort(address); err != nil {
		return nil, fmt.Errorf("%q is not HOST:PORT", address)
	}
	var dialer net.Dialer
	connection, err := grpc.NewClient("passthrough:///"+address,
		grpc.WithTransportCredentials(insecure.NewCredentials()), // catalogs serve plain text only
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) { return dialer.DialContext(ctx, "tcp", address) }),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(maxMessageBytes)))
	if err != nil {
		return nil, fmt.Errorf("connect to %s: %w", address, err)
	}
	return &Client{connection: connection, registry: registry.NewRegistryClient(connection)}, nil
}

// Close ends the connection.
func (c *Client) Close() { _ = c.connection.Close() }

// Ask answers one question, downloading only the bundles that could be chosen.
func (c *Client) Ask(ctx context.Context, q resolve.Question) (resolve.Answer, error) {
	var answer resolve.Answer
	var err error
	if q.Package != "" {
		answer, err = c.askPackage(ctx, q.Package)
	} else {
		answer, err = c.askAPI(ctx, &registry.GroupVersionKind{Group: q.API.Group, Version: q.API.Version, Kind: q.API.Kind})
	}
	if s, isStatus := status.FromError(err); err != nil && isStatus {
		err = fmt.Errorf("%s: %s", s.Code(), s.Message())
	}
	return answer, err
}

func (c *Client) askPackage(ctx context.Context, name string) (resolve.Answer, error) {
	pkg, err := c.registry.GetPackage(ctx, &registry.PackageQuery{Name: name})
	if err != nil {
		return resolve.Answer{}, unlessNotFound(err)
	}
	for _, channel := range pkg.GetChannels() {
		if channel.GetName() == pkg.GetDefaultChannelName() {
			head, err := c.bundle(ctx, &registry.ChannelEntry{PackageName: name, ChannelName: channel.GetName(), BundleName: channel.GetHead()})
			return resolve.Answer{Heads: []resolve.Bundle{head}}, err
		}
	}
	return resolve.Answer{}, nil
}

func (c *Client) askAPI(ctx context.Context, api *registry.GroupVersionKind) (resolve.Answer, error) {
	var answer resolve.Answer
	heads, err := collect(c.registry.GetLatestChannelEntriesThatProvide(ctx, api))
	if err != nil {
		return answer, err
	}
	packages := map[string]*registry.Package{}
	for _, entry := range heads {
		name := entry.GetPackageName()
		if packages[name] == nil {
			if packages[name], err = c.registry.GetPackage(ctx, &registry.PackageQuery{Name: name}); err != nil {
				return answer, err
			}
		}
		if entry.GetChannelName() != packages[name].GetDefaultChannelName() {
			answer.Elsewhere = append(answer.Elsewhere, fmt.Sprintf("%s in the non-default channel %s", entry.GetBundleName(), entry.GetChannelName()))
			continue
		}
		head, err := c.bundle(ctx, entry)
		if err != nil {
			return answer, err
		}
		answer.Heads = append(answer.Heads, head)
	}
	if len(heads) > 0 {
		return answer, nil
	}
	older, err := collect(c.registry.GetChannelEntriesThatProvide(ctx, api))
	for _, entry := range older {
		answer.Elsewhere = append(answer.Elsewhere, fmt.Sprintf("the older bundle %s in channel %s", entry.GetBundleName(), entry.GetChannelName()))
	}
	return answer, err
}

func (c *Client) bundle(ctx context.Context, entry *registry.ChannelEntry) (resolve.Bundle, error) {
	bundle, err := c.registry.GetBundle(ctx, &registry.BundleQuery{
		PackageName: entry.GetPackageName(), ChannelName: entry.GetChannelName(), CsvName: entry.GetBundleName(),
	})
	if err != nil {
		return resolve.Bundle{}, err
	}
	return bundleOf(bundle), nil
}

// collect reads a stream, in which a bundle is repeated for each one that it skips.
func collect(stream grpc.ServerStreamingClient[registry.ChannelEntry], err error) ([]*registry.ChannelEntry, error) {
	var entries []*registry.ChannelEntry
	seen := map[[3]string]bool{}
	for received := 0; err == nil; received++ {
		if received > maxEntries {
			return nil, fmt.Errorf("it lists more than the limit of %d providers of one API", maxEntries)
		}
		var entry *registry.ChannelEntry
		entry, err = stream.Recv()
		if key := [3]string{entry.GetPackageName(), entry.GetChannelName(), entry.GetBundleName()}; err == nil && !seen[key] {
			seen[key], entries = true, append(entries, entry)
		}
	}
	if errors.Is(err, io.EOF) {
		return entries, nil
	}
	return nil, unlessNotFound(err)
}

// notFound matches the words of both file-based and SQLite catalogs. The status alone could be any fault.
var notFound = regexp.MustCompile(`^package \S+ not found$|no (channel entries|entry) found`)

func unlessNotFound(err error) error {
	if s := status.Convert(err); s.Code() == codes.NotFound || (s.Code() == codes.Unknown && notFound.MatchString(s.Message())) {
		return nil
	}
	return err
}
