// Package catalog reads a catalog from an image, a folder or a gRPC server, and puts resolve's questions to a gRPC server.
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

// Dial accepts only HOST:PORT and no other gRPC target, because the address comes from an object that others write.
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
	api := &registry.GroupVersionKind{Group: q.API.Group, Version: q.API.Version, Kind: q.API.Kind}
	switch {
	case q.Package != "":
		answer, err = c.askPackage(ctx, q.Package)
	case q.Older:
		answer, err = c.askOlder(ctx, api)
	default:
		answer, err = c.askHeads(ctx, api)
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
	entry := &registry.ChannelEntry{PackageName: name, ChannelName: pkg.GetDefaultChannelName(), BundleName: headOf(pkg, pkg.GetDefaultChannelName())}
	if entry.GetBundleName() == "" {
		return resolve.Answer{}, nil
	}
	head, err := c.bundle(ctx, entry)
	return resolve.Answer{Heads: []resolve.Bundle{head}}, err
}

func (c *Client) askHeads(ctx context.Context, api *registry.GroupVersionKind) (resolve.Answer, error) {
	var answer resolve.Answer
	latest, err := collect(c.registry.GetLatestChannelEntriesThatProvide(ctx, api))
	if err != nil {
		return answer, err
	}
	packages := map[string]*registry.Package{}
	for _, entry := range latest {
		name := entry.GetPackageName()
		if packages[name] == nil {
			if packages[name], err = c.registry.GetPackage(ctx, &registry.PackageQuery{Name: name}); err != nil {
				return answer, err
			}
		}
		switch {
		// A SQLite catalog answers with each channel's newest provider, even when the head has dropped the API.
		case entry.GetBundleName() != headOf(packages[name], entry.GetChannelName()):
			answer.Elsewhere = append(answer.Elsewhere, describeOlder(entry))
		case entry.GetChannelName() != packages[name].GetDefaultChannelName():
			answer.Elsewhere = append(answer.Elsewhere, fmt.Sprintf("%s in the non-default channel %s", entry.GetBundleName(), entry.GetChannelName()))
		default:
			head, err := c.bundle(ctx, entry)
			if err != nil {
				return answer, err
			}
			answer.Heads = append(answer.Heads, head)
		}
	}
	return answer, nil
}

func (c *Client) askOlder(ctx context.Context, api *registry.GroupVersionKind) (resolve.Answer, error) {
	var answer resolve.Answer
	entries, err := collect(c.registry.GetChannelEntriesThatProvide(ctx, api))
	for _, entry := range entries {
		answer.Elsewhere = append(answer.Elsewhere, describeOlder(entry))
	}
	return answer, err
}

func describeOlder(entry *registry.ChannelEntry) string {
	return fmt.Sprintf("the older bundle %s in channel %s", entry.GetBundleName(), entry.GetChannelName())
}

func headOf(pkg *registry.Package, channel string) string {
	for _, c := range pkg.GetChannels() {
		if c.GetName() == channel {
			return c.GetHead()
		}
	}
	return ""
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

// collect reads a stream. A catalog repeats a bundle there for each bundle that it skips.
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

// notFound matches the messages of file-based and SQLite catalogs, whose status codes do not identify the error.
var notFound = regexp.MustCompile(`^package \S+ not found$|no (channel entries|entry) found`)

func unlessNotFound(err error) error {
	if s := status.Convert(err); s.Code() == codes.NotFound || (s.Code() == codes.Unknown && notFound.MatchString(s.Message())) {
		return nil
	}
	return err
}

// bundleOf gathers requirements from all three places where catalogs of different ages put them.
func bundleOf(b *registry.Bundle) resolve.Bundle {
	bundle := resolve.Bundle{
		Name: b.GetCsvName(), Package: b.GetPackageName(), Channel: b.GetChannelName(), Version: b.GetVersion(),
		Provides: apisOf(b.GetProvidedApis()), Requires: apisOf(b.GetRequiredApis()),
	}
	for _, dependency := range b.GetDependencies() {
		bundle.Require([]byte(dependency.GetValue()))
	}
	for _, property := range b.GetProperties() {
		switch property.GetType() {
		case "olm.gvk.required", "olm.package.required":
			bundle.Require([]byte(property.GetValue()))
		case "olm.constraint", "olm.label.required":
			bundle.Constrained = true
		case "olm.deprecated":
			bundle.Deprecated = true
		}
	}
	return bundle
}

func apisOf(kinds []*registry.GroupVersionKind) []resolve.API {
	var apis []resolve.API
	for _, k := range kinds {
		apis = append(apis, resolve.API{Group: k.GetGroup(), Version: k.GetVersion(), Kind: k.GetKind()})
	}
	return apis
}
