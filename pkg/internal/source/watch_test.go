package source

import (
	"context"
	"io"
	"net"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/fsnotify/fsnotify"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/psm-project/psm/pkg/internal/bundle"
	"github.com/psm-project/psm/test/fixture"
)

const patience = 20 * time.Second

// watch runs Watch until the test ends, and returns a function that waits for a result.
func watch(t *testing.T, loader *Loader) (await func(func(Result) bool) Result) {
	results := make(chan Result, 100)
	var running sync.WaitGroup
	running.Go(func() { loader.Watch(t.Context(), func(r Result) { results <- r }) })
	t.Cleanup(running.Wait)
	return func(wanted func(Result) bool) Result {
		t.Helper()
		for timeout := time.After(patience); ; {
			select {
			case result := <-results:
				if wanted(result) {
					return result
				}
			case <-timeout:
				require.FailNow(t, "no such result")
			}
		}
	}
}

func has(name string) func(Result) bool {
	return func(r Result) bool { return slices.Contains(usable(r.Set), name) }
}

func TestChangesAreNotified(t *testing.T) {
	inPlace := func(path string) change {
		return func(t *testing.T) { require.NoError(t, os.WriteFile(path, []byte(csv("b")), 0o600)) }
	}
	tests := map[string]struct {
		given  []change
		path   string
		change change
	}{
		"a file in a subfolder": {[]change{withFile("d/sub/a.yaml", csv("a"))}, "d", inPlace("d/sub/a.yaml")},
		"a named file":          {[]change{withFile("d/a.txt", csv("a"))}, "d/a.txt", inPlace("d/a.txt")},
		"the target of a link":  {[]change{withFile("e/a", csv("a")), withFolder("d"), withLink("d/a.yaml", "../e/a")}, "d", inPlace("e/a")},
		"a missing folder":      {nil, "d/sub", withFolder("d")},
		"a link above":          {[]change{withFolder("1/d"), withFolder("2/d"), withLink("now", "1")}, "now/d", withLink("now", "2")},
		"a ConfigMap's key": {
			[]change{withFile("d/..1/a.yaml", csv("a")), withFile("d/..2/a.yaml", csv("b")), withLink("d/..data", "..1"), withLink("d/a.yaml", "..data/a.yaml")},
			"d/a.yaml", withLink("d/..data", "..2"),
		},
		"a bundle's link":     {[]change{withBundle("w", "w"), withDocument("d/w.yaml", "w", "source: ../w")}, "d", withBundle("w", "w")},
		"a bundle's manifest": {[]change{withBundle("w", "w"), withDocument("d/w.yaml", "w", "source: ../w")}, "d", inPlace("w/manifests/csv.yaml")},
	}
	for name, tc := range tests {
		t.Run(name, func(t *testing.T) {
			given(t, tc.given...)
			loader := NewLoader("ns", []string{tc.path})
			loader.Load()
			notifier := newNotifier()
			defer notifier.close()
			require.True(t, notifier.watch(loader.loaded.places))
			require.False(t, notifier.watch(loader.loaded.places), "nothing is new")
			tc.change(t)
			for event, timeout := (fsnotify.Event{}), time.After(patience); !loader.loaded.places.isAffectedBy(event); {
				select {
				case event = <-notifier.events:
				case <-timeout:
					require.FailNow(t, "no notification")
				}
			}
		})
	}
}

func TestALogBesideTheManifestsCausesNoScan(t *testing.T) {
	given(t, withFile("d/a.yaml", csv("a")))
	places := scanPaths([]string{"d"}, 0).places
	assert.True(t, places.isAffectedBy(fsnotify.Event{Name: places.follow("d") + "/a.yaml", Op: fsnotify.Write}))
	assert.False(t, places.isAffectedBy(fsnotify.Event{Name: places.follow("d") + "/other.log", Op: fsnotify.Write}))
}

func TestASilentRegistryDelaysNothing(t *testing.T) {
	silent, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer silent.Close()
	given(t, withFile("d/a.yaml", csv("a")), withDocument("d/w.yaml", "w", "source: oci://"+silent.Addr().String()+"/bundles/w:1"))
	loader := NewLoader("ns", []string{"d"})
	set := loader.Load().Set
	assert.Equal(t, []string{"ns/a"}, usable(set))
	assert.Equal(t, "Bundle w in d/w.yaml is still being read", offerOf(set, "team", "w").Pending)
	assert.False(t, set.Unreachable())
	assert.Empty(t, set.SourcesIncomplete("d/b.yaml"))

	await := watch(t, loader)
	withFile("d/b.yaml", csv("b"))(t)
	assert.True(t, await(has("ns/b")).Set.AnyPending())
}

func TestATagIsFollowedThroughFailures(t *testing.T) {
	registry := fixture.NewRegistry(t)
	source := strings.Replace(fixture.NewBundle("w").Push(t, registry, "other"), ":other", ":stable", 1)
	loader := NewLoader("ns", nil)
	loader.tagPeriod = 10 * time.Millisecond
	loader.AddBundle(source, bundle.Options{})
	set := loader.LoadAll(t.Context()).Set
	assert.True(t, set.Unreachable())
	assert.Contains(t, strings.Join(set.Problems(), "\n"), "check the repository and the tag")

	await := watch(t, loader)
	fixture.NewBundle("w").Push(t, registry, "stable")
	first := await(has("ns/w.v1.0.0")).Set.All()[0]
	assert.Equal(t, source, first.Source)
	assert.Regexp(t, `/bundles/w@sha256:[0-9a-f]{64}$`, first.Bundle.Image)

	fixture.NewBundle("w", fixture.WithoutManifest("csv")).Push(t, registry, "stable")
	set = await(func(r Result) bool { return offerOf(r.Set, "ns", "w").Fault != "" }).Set
	assert.Same(t, first, set.Get(first.Key()))
	assert.False(t, set.Unreachable())

	fixture.NewBundle("w", fixture.WithVersion("2.0.0")).Push(t, registry, "stable")
	second := await(has("ns/w.v2.0.0")).Set.All()[0]
	assert.NotEqual(t, first.Bundle.Image, second.Bundle.Image)

	registry.Close()
	result := await(func(r Result) bool { return len(r.Warnings) > 0 })
	assert.Contains(t, result.Warnings[0].Text, "stays at "+second.Bundle.Image)
	assert.Same(t, second, result.Set.Get(second.Key()))
	assert.Empty(t, result.Set.Problems())
}

func TestThePullSecretIsInTheBundlesNamespace(t *testing.T) {
	source := fixture.NewBundle("w").Push(t, fixture.NewRegistry(t), "1")
	given(t, withDocument("w.yaml", "w", "pullSecret: login, source: "+source))
	loader := NewLoader("ns", []string{"w.yaml"})
	loader.Secret = func(context.Context, string, string) (*corev1.Secret, error) { return nil, os.ErrPermission }
	assert.Contains(t, offerOf(loader.LoadAll(t.Context()).Set, "team", "w").Fault, "cannot read the pull secret team/login: permission denied")
}

func TestStandardInput(t *testing.T) {
	loader := NewLoader("ns", nil)
	loader.AddStdin(strings.NewReader(csv("a")))
	assert.Equal(t, []string{"ns/a"}, usable(loader.LoadAll(t.Context()).Set))

	endless, writer := io.Pipe()
	defer writer.Close()
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	loader = NewLoader("ns", nil)
	loader.AddStdin(endless)
	assert.Equal(t, []string{"standard input: was not read to its end: context canceled"}, loader.LoadAll(ctx).Set.Problems())
}
