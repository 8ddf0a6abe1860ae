package source

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/psm-project/psm/pkg/internal/desired"
	"github.com/psm-project/psm/test/fixture"
)

// change is done to the current folder.
type change func(*testing.T)

func csv(name string, options ...fixture.Option) string {
	return fixture.YAML(fixture.New(append(options, fixture.WithName(name))...))
}

func withFile(path, content string) change {
	return func(t *testing.T) { require.NoError(t, fixture.WriteFile(path, content)) }
}

func withLink(path, target string) change {
	return func(t *testing.T) {
		require.NoError(t, os.Symlink(target, path+".new"))
		require.NoError(t, os.Rename(path+".new", path))
	}
}

func without(path string) change {
	return func(t *testing.T) { require.NoError(t, os.RemoveAll(path)) }
}

func usable(set *desired.Set) []string {
	var names []string
	for _, c := range set.Usable() {
		names = append(names, c.Key().String())
	}
	return names
}

func assertMentions(t *testing.T, want, got string) {
	t.Helper()
	if want == "" {
		assert.Empty(t, got)
	} else {
		assert.Contains(t, got, want)
	}
}

func TestLoad(t *testing.T) {
	tests := map[string]struct {
		given            []change
		paths, want      []string
		problem, warning string
	}{
		"a folder, with those below it": {
			given: []change{withFile("d/a.yaml", csv("a")), withFile("d/sub/B.YML", csv("b")), withFile("d/.c.yaml", csv("c")), withFile("d/README.md", "#")},
			want:  []string{"ns/a", "ns/b"},
		},
		"a named file may have any name": {given: []change{withFile("a.txt", csv("a"))}, paths: []string{"a.txt"}, want: []string{"ns/a"}},
		"a namespace of its own":         {given: []change{withFile("d/a.yaml", csv("a", fixture.WithNamespace("own")))}, want: []string{"own/a"}},
		"one file reached twice":         {given: []change{withFile("d/a.yaml", csv("a"))}, paths: []string{"d/", "./d/a.yaml"}, want: []string{"ns/a"}},
		"a link that loops":              {given: []change{withFile("d/a.yaml", csv("a")), withLink("d/loop", ".")}, want: []string{"ns/a"}},
		"a bundle": {
			given: []change{
				withFile("d/manifests/a.yaml", csv("a")), withFile("d/manifests/crd.yaml", "kind: CustomResourceDefinition"),
				withFile("d/manifests/svc.yaml", "kind: Service"), withFile("d/metadata/annotations.yaml", "annotations: {}"), withFile("d/tests/x.yaml", "["),
			},
			want: []string{"ns/a"}, warning: "skipped CustomResourceDefinition, Service",
		},
		"a mounted ConfigMap": {
			given: []change{withFile("d/..2026/a.yaml", csv("a")), withLink("d/..data", "..2026"), withLink("d/a.yaml", "..data/a.yaml")},
			want:  []string{"ns/a"},
		},
		"a bad file": {given: []change{withFile("d/a.yaml", csv("a")), withFile("d/b.json", "{")}, want: []string{"ns/a"}, problem: "d/b.json:1:"},
		"a missing path": {
			given: []change{withFile("d/a.yaml", csv("a"))}, paths: []string{"d", "nope"}, want: []string{"ns/a"}, problem: "nope: no such file",
		},
		"a mistyped topology label": {
			given: []change{withFile("d/a.yaml", csv("a", fixture.WithLabel("psm.topology", "true")))}, problem: "psm.topology: is \"true\"; write follow",
		},
		"two manifests for one object": {
			given: []change{withFile("d/z.yaml", csv("a")), withFile("d/a.yaml", csv("a", fixture.WithNamespace("ns"))), withFile("d/b.yaml", csv("b"))},
			want:  []string{"ns/b"}, problem: "ns/a is defined in d/a.yaml and in d/z.yaml",
		},
	}
	for name, tc := range tests {
		t.Run(name, func(t *testing.T) {
			t.Chdir(t.TempDir())
			for _, c := range tc.given {
				c(t)
			}
			if tc.paths == nil {
				tc.paths = []string{"d"}
			}
			result := NewLoader("ns", tc.paths).Load()
			assert.Equal(t, tc.want, usable(result.Set))
			assertMentions(t, tc.problem, strings.Join(result.Set.Problems(), "\n"))
			assertMentions(t, tc.warning, strings.Join(result.Warnings, "\n"))
		})
	}
}

func TestReload(t *testing.T) {
	both := []string{"ns/a", "ns/b"}
	tests := map[string]struct {
		changes []change
		want    []string
		// doubt is why b must not be retired.
		doubt string
	}{
		"a new file":           {changes: []change{withFile("d/c.yaml", csv("c"))}, want: []string{"ns/a", "ns/b", "ns/c"}},
		"a removed file":       {changes: []change{without("d/b.yaml")}, want: []string{"ns/a"}},
		"a new version":        {changes: []change{withFile("d/b.yaml", csv("b2"))}, want: []string{"ns/a", "ns/b2"}},
		"an emptied file":      {changes: []change{withFile("d/b.yaml", "")}, want: both, doubt: "d/b.yaml cannot be read"},
		"a broken file":        {changes: []change{withFile("d/b.yaml", "a: b: c")}, want: both, doubt: "d/b.yaml cannot be read"},
		"a file with no CSV":   {changes: []change{withFile("d/b.yaml", "kind: Service")}, want: both, doubt: "d/b.yaml cannot be read"},
		"a dangling link":      {changes: []change{withLink("d/b.yaml", "nowhere")}, want: both, doubt: "d/b.yaml cannot be read"},
		"a missing folder":     {changes: []change{without("d")}, want: both, doubt: "d cannot be read"},
		"an empty folder":      {changes: []change{without("d/a.yaml"), without("d/b.yaml")}, doubt: "d is empty"},
		"an emptied ConfigMap": {changes: []change{without("d/a.yaml"), without("d/b.yaml"), withLink("d/..data", ".")}, doubt: "no manifest is left"},
		"another file is broken": {
			changes: []change{without("d/b.yaml"), withFile("d/a.yaml", "")}, want: []string{"ns/a"}, doubt: "d/a.yaml cannot be read",
		},
	}
	for name, tc := range tests {
		t.Run(name, func(t *testing.T) {
			t.Chdir(t.TempDir())
			withFile("d/a.yaml", csv("a"))(t)
			withFile("d/b.yaml", csv("b"))(t)
			loader := NewLoader("ns", []string{"d"})
			loader.Load()
			for _, c := range tc.changes {
				c(t)
			}
			_, loaded := loader.Poll()
			require.False(t, loaded, "a file was read before it held still")
			result, loaded := loader.Poll()
			require.True(t, loaded)
			assert.Equal(t, tc.want, usable(result.Set))
			assertMentions(t, tc.doubt, result.Set.Doubt(filepath.Join("d", "b.yaml")))
			_, loaded = loader.Poll()
			assert.False(t, loaded, "nothing changed")
		})
	}
}

func TestReloadFollowsAConfigMapSwap(t *testing.T) {
	t.Chdir(t.TempDir())
	for _, c := range []change{
		withFile("d/..1/a.yaml", csv("a")), withFile("d/..2/a.yaml", csv("b")), withLink("d/..data", "..1"), withLink("d/a.yaml", "..data/a.yaml"),
	} {
		c(t)
	}
	loader := NewLoader("ns", []string{"d"})
	assert.Equal(t, []string{"ns/a"}, usable(loader.Load().Set))
	withLink("d/..data", "..2")(t)
	loader.Poll()
	result, loaded := loader.Poll()
	require.True(t, loaded)
	assert.Equal(t, []string{"ns/b"}, usable(result.Set))
}
