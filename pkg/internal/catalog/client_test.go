package catalog

import (
	"encoding/hex"
	"encoding/json"
	"net"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/psm-project/psm/pkg/internal/catalog/catalogtest"
	"github.com/psm-project/psm/pkg/internal/catalog/registry"
	"github.com/psm-project/psm/pkg/internal/resolve"
	"github.com/psm-project/psm/test/fixture"
)

func api(kind string) resolve.API {
	return resolve.API{Group: "example.com", Version: "v1", Kind: kind}
}

func dial(t *testing.T, address string) *Client {
	client, err := Dial(address)
	require.NoError(t, err)
	t.Cleanup(client.Close)
	return client
}

func TestAsk(t *testing.T) {
	client := dial(t, catalogtest.Serve(t,
		catalogtest.Bundle{Name: "certs.v4.0.0", Channel: "beta", Provides: []string{"Certificate", "Preview"}},
		catalogtest.Bundle{Name: "certs.v2.0.0", Channel: "v3", Provides: []string{"Certificate", "Legacy"}},
		catalogtest.Bundle{Name: "certs.v3.0.0", Channel: "v3", Default: true, Provides: []string{"Certificate"}, Padding: 6 << 20},
	).Address)
	head := []resolve.Bundle{{Name: "certs.v3.0.0", Package: "certs", Channel: "v3", Version: "3.0.0", Provides: []resolve.API{api("Certificate")}}}
	beta := []string{"certs.v4.0.0 in the non-default channel beta"}
	tests := map[string]struct {
		question resolve.Question
		want     resolve.Answer
	}{
		"a default channel that is not the first": {resolve.Question{API: api("Certificate")}, resolve.Answer{Heads: head, Elsewhere: beta}},
		"only another channel":                    {resolve.Question{API: api("Preview")}, resolve.Answer{Elsewhere: beta}},
		"no head":                                 {resolve.Question{API: api("Legacy")}, resolve.Answer{}},
		"only an older bundle": {
			resolve.Question{API: api("Legacy"), Older: true}, resolve.Answer{Elsewhere: []string{"the older bundle certs.v2.0.0 in channel v3"}},
		},
		"an unknown API":     {resolve.Question{API: api("Nothing")}, resolve.Answer{}},
		"a package":          {resolve.Question{Package: "certs"}, resolve.Answer{Heads: head}},
		"an unknown package": {resolve.Question{Package: "nothing"}, resolve.Answer{}},
	}
	for name, tc := range tests {
		t.Run(name, func(t *testing.T) {
			answer, err := client.Ask(t.Context(), tc.question)
			require.NoError(t, err)
			assert.Equal(t, tc.want, answer)
		})
	}
}

func TestLatestProviderOfASQLiteCatalogIsNoHead(t *testing.T) {
	server := catalogtest.Serve(t,
		catalogtest.Bundle{Name: "queue.v1.0.0", Channel: "stable", Provides: []string{"Queue"}},
		catalogtest.Bundle{Name: "queue.v2.0.0", Channel: "stable"},
	)
	server.SQLite.Store(true)
	answer, err := dial(t, server.Address).Ask(t.Context(), resolve.Question{API: api("Queue")})
	require.NoError(t, err)
	assert.Equal(t, resolve.Answer{Elsewhere: []string{"the older bundle queue.v1.0.0 in channel stable"}}, answer)
}

func TestOnlyNotFoundIsNoFault(t *testing.T) {
	for message, fault := range map[string]bool{
		`package "p" not found`: false, "package p not found": false, "no channel entries found that provide g v k": false,
		"database is locked": true, "open cache/p.json: file not found": true,
	} {
		assert.Equal(t, fault, unlessNotFound(status.Error(codes.Unknown, message)) != nil, message)
	}
}

func TestDialTakesOnlyHostAndPort(t *testing.T) {
	_, err := Dial("catalog")
	require.ErrorContains(t, err, "not HOST:PORT")
}

func TestBundleOf(t *testing.T) {
	typed := func(kind, value string) []*registry.TypedValue {
		return []*registry.TypedValue{{Type: kind, Value: value}}
	}
	needsCerts := resolve.Bundle{RequiresPackages: []resolve.PackageRange{{Package: "certs", Range: ">1.0.0"}}}
	tests := map[string]struct {
		bundle *registry.Bundle
		want   resolve.Bundle
	}{
		"a package, in both places": {&registry.Bundle{
			Dependencies: typed("olm.package", `{"packageName": "certs", "version": ">1.0.0"}`),
			Properties:   typed("olm.package.required", `{"packageName": "certs", "versionRange": ">1.0.0"}`),
		}, needsCerts},
		"an API": {
			&registry.Bundle{Dependencies: typed("olm.gvk", `{"group": "example.com", "version": "v1", "kind": "A"}`)},
			resolve.Bundle{Requires: []resolve.API{api("A")}},
		},
		"its own package":          {&registry.Bundle{Properties: typed("olm.package", `{"packageName": "self"}`)}, resolve.Bundle{}},
		"a constraint":             {&registry.Bundle{Properties: typed("olm.constraint", "{}")}, resolve.Bundle{Constrained: true}},
		"an unreadable dependency": {&registry.Bundle{Dependencies: typed("olm.gvk", "{")}, resolve.Bundle{Constrained: true}},
		"deprecated":               {&registry.Bundle{Properties: typed("olm.deprecated", "{}")}, resolve.Bundle{Deprecated: true}},
	}
	for name, tc := range tests {
		t.Run(name, func(t *testing.T) { assert.Equal(t, tc.want, bundleOf(tc.bundle)) })
	}
}

type recordedCall struct {
	Method, Request, Message string
	Status                   codes.Code
	Replies                  []string
}

// replay serves what operator-registry answered, to requests that are the recorded ones byte for byte. It also reports the missing packages as not found.
func replay(t *testing.T, path string, missing ...string) string {
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	var calls []recordedCall
	require.NoError(t, json.Unmarshal(data, &calls))
	for _, name := range missing {
		request, err := proto.Marshal(&registry.PackageQuery{Name: name})
		require.NoError(t, err)
		calls = append(calls, recordedCall{Method: registry.Registry_GetPackage_FullMethodName, Request: hex.EncodeToString(request), Status: codes.NotFound})
	}
	// An Empty keeps every field as unknown bytes, and so carries any message unchanged.
	server := grpc.NewServer(grpc.UnknownServiceHandler(func(_ any, stream grpc.ServerStream) error {
		var message emptypb.Empty
		if err := stream.RecvMsg(&message); err != nil {
			return err
		}
		method, _ := grpc.MethodFromServerStream(stream)
		for _, call := range calls {
			if call.Method != method || call.Request != hex.EncodeToString(message.ProtoReflect().GetUnknown()) {
				continue
			}
			for _, reply := range call.Replies {
				raw, err := hex.DecodeString(reply)
				assert.NoError(t, err)
				assert.NoError(t, proto.Unmarshal(raw, &message))
				assert.NoError(t, stream.SendMsg(&message))
			}
			return status.Error(call.Status, call.Message)
		}
		return status.Error(codes.Unimplemented, "not recorded")
	}))
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	return listener.Addr().String()
}

// The same questions go to the test server, and to a recording of the real one where there is one.
func TestTheTestServerAnswersAsTheRealOne(t *testing.T) {
	addresses := []string{catalogtest.Serve(t,
		catalogtest.Bundle{Name: "database.v1.1.0", Channel: "stable", Provides: []string{"Database"}},
		catalogtest.Bundle{Name: "database.v2.0.0-beta.1", Channel: "beta", Provides: []string{"Database"}},
		catalogtest.Bundle{Name: "queue.v1.0.0", Channel: "stable", Provides: []string{"Queue"}},
		catalogtest.Bundle{Name: "queue.v2.0.0", Channel: "stable"},
	).Address}
	for _, path := range fixture.Shared("registry/calls.json") {
		addresses = append(addresses, replay(t, path))
	}
	for _, address := range addresses {
		client, ctx := dial(t, address), t.Context()
		for question, want := range map[resolve.Question]resolve.Answer{
			{API: api("Nothing")}: {}, {Package: "nothing"}: {}, {API: api("Queue")}: {},
			{API: api("Queue"), Older: true}: {Elsewhere: []string{"the older bundle queue.v1.0.0 in channel stable"}},
		} {
			answer, err := client.Ask(ctx, question)
			require.NoError(t, err)
			assert.Equal(t, want, answer)
		}
		pkg, err := client.registry.GetPackage(ctx, &registry.PackageQuery{Name: "database"})
		require.NoError(t, err)
		assert.Equal(t, "stable", pkg.GetDefaultChannelName())
		database := &registry.GroupVersionKind{Group: "example.com", Version: "v1", Kind: "Database"}
		heads, err := collect(client.registry.GetLatestChannelEntriesThatProvide(ctx, database))
		require.NoError(t, err)
		require.Len(t, heads, 2)
		assert.ElementsMatch(t, []string{"database.v1.1.0", "database.v2.0.0-beta.1"}, []string{heads[0].GetBundleName(), heads[1].GetBundleName()})
		bundle, err := client.bundle(ctx, &registry.ChannelEntry{PackageName: "queue", ChannelName: "stable", BundleName: "queue.v2.0.0"})
		require.NoError(t, err)
		assert.Equal(t, []string{"queue.v2.0.0", "queue", "stable", "2.0.0"}, []string{bundle.Name, bundle.Package, bundle.Channel, bundle.Version})
	}
}
