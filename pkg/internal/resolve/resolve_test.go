package resolve

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/psm-project/psm/pkg/internal/desired"
	"github.com/psm-project/psm/test/fixture"
)

// world is the facts, and the catalog content from which missing ones are answered.
type world struct {
	Facts
	heads     map[CatalogKey][]Bundle
	elsewhere []string
	older     Answer
	served    map[API]Serving
}

type (
	option func(*world)
	with   = []option
)

func apis(kinds string) []API {
	var list []API
	for _, kind := range kinds {
		list = append(list, API{Group: "example.com", Version: "v1", Kind: string(kind)})
	}
	return list
}

// head is a bundle named PACKAGE.vVERSION. Each letter of provides and requires is an API.
func head(name, provides, requires string, ranges ...PackageRange) Bundle {
	pkg, version, _ := strings.Cut(name, ".v")
	return Bundle{Name: name, Package: pkg, Version: version, Channel: "stable", Provides: apis(provides), Requires: apis(requires), RequiresPackages: ranges}
}

func requiring(kinds string) option { return func(w *world) { w.Requires = apis(kinds) } }
func withServing(s Serving) option  { return func(w *world) { w.served[apis("A")[0]] = s } }
func withElsewhere(w *world)        { w.elsewhere = []string{"a.v2 in the non-default channel beta"} }

func withNeighbour(name, owns string, planned bool) option {
	_, version, _ := strings.Cut(name, ".v")
	return func(w *world) {
		w.Neighbours = append(w.Neighbours, Neighbour{Name: name, Version: version, Owned: apis(owns), Planned: planned})
	}
}

func withOlder(answer Answer) option { return func(w *world) { w.older = answer } }

func withCopy(name, owns string) option {
	return func(w *world) {
		w.Neighbours = append(w.Neighbours, Neighbour{Name: name, Owned: apis(owns), Copied: true})
	}
}

func withSubscription(s Subscription) option {
	return func(w *world) { w.Subscriptions = append(w.Subscriptions, s) }
}

func withSubscriptionsForbidden(w *world) { w.SubscriptionsError = "forbidden" }

func withDependency(kind, value string) option {
	return func(w *world) {
		w.Dependencies = append(w.Dependencies, desired.Dependency{Type: kind, Value: []byte(value)})
	}
}

func withDeclaredAPI(kind string) option {
	return withDependency("olm.gvk", `{"group": "example.com", "version": "v1", "kind": "`+kind+`"}`)
}

// withCatalog adds NAMESPACE/NAME, which is global if the namespace is "olm".
func withCatalog(name string, priority int, heads ...Bundle) option {
	namespace, name, _ := strings.Cut(name, "/")
	key := CatalogKey{Namespace: namespace, Name: name}
	return func(w *world) {
		w.Catalogs, w.heads[key] = append(w.Catalogs, Catalog{Key: key, Priority: priority, Global: namespace == "olm"}), heads
	}
}

func withDeadCatalog(priority int) option {
	return func(w *world) {
		withCatalog("ns/dead", priority)(w)
		w.Unreadable[CatalogKey{Namespace: "ns", Name: "dead"}] = "refused"
	}
}

func newWorld(options ...option) *world {
	w := &world{heads: map[CatalogKey][]Bundle{}, served: map[API]Serving{}}
	w.Facts = Facts{Name: "app", Requires: apis("A"), Unreadable: map[CatalogKey]string{}}
	for _, o := range options {
		o(w)
	}
	return w
}

func (w *world) resolve() Result {
	w.Serving, w.Answers = map[API]Serving{}, map[Question]Answer{}
	for {
		result, missing := Resolve(&w.Facts)
		if missing.None() {
			return result
		}
		for _, api := range missing.Serving {
			w.Serving[api] = w.served[api]
		}
		for _, q := range missing.Questions {
			if q.Older {
				w.Answers[q] = w.older
				continue
			}
			w.Answers[q] = Answer{Elsewhere: w.elsewhere, Heads: slices.DeleteFunc(slices.Clone(w.heads[q.Catalog]), func(b Bundle) bool {
				return b.Package != q.Package && !slices.Contains(b.Provides, q.API)
			})}
		}
	}
}

func TestResolve(t *testing.T) {
	a1, z1, b1 := head("a.v1", "A", ""), head("z.v1", "A", ""), head("b.v1", "B", "")
	constrained, deprecated := a1, a1
	constrained.Constrained, deprecated.Deprecated = true, true
	served := withServing(Serving{Served: true})
	needsB := func(versions string) Bundle { return head("a.v1", "A", "", PackageRange{"b", versions}) }

	tests := map[string]struct {
		given with
		// want has REASON BUNDLE CATALOG for each dependency.
		want           []string
		says, installs string
	}{
		"one owner":           {given: with{withNeighbour("old.v1", "A", false), withCatalog("ns/c", 0, a1)}, want: []string{"Installed old.v1"}},
		"another manifest":    {given: with{withNeighbour("m.v1", "A", true)}, want: []string{"InManifests m.v1"}},
		"one CSV counts once": {given: with{withNeighbour("m.v1", "AA", true), withNeighbour("m.v1", "A", false)}, want: []string{"Installed m.v1"}},
		"several owners": {
			given: with{withNeighbour("m.v2", "A", false), withNeighbour("m.v1", "A", false)}, want: []string{"MultipleOwners"}, says: "m.v1 and m.v2",
		},
		"already served":        {given: with{served, withCatalog("ns/c", 0, a1)}, want: []string{"AlreadyServed"}},
		"discovery fails":       {given: with{withServing(Serving{Error: "503"}), withCatalog("ns/c", 0, a1)}, want: []string{"DiscoveryFailed"}},
		"no provider":           {given: with{withCatalog("ns/c", 0, b1)}, want: []string{"NoProvider"}},
		"no catalog":            {want: []string{"NoProvider"}, says: "check --global-namespace"},
		"only in other channel": {given: with{withCatalog("ns/c", 0), withElsewhere}, want: []string{"NotInDefaultChannel"}, says: "channel beta in catalog ns/c"},
		"deprecated":            {given: with{withCatalog("ns/c", 0, deprecated)}, want: []string{"NotInDefaultChannel"}, says: "deprecated"},
		"package name":          {given: with{withCatalog("ns/c", 0, z1, a1)}, want: []string{"InCatalog a.v1 ns/c"}, says: "package comes first", installs: "a"},
		"catalog name": {
			given: with{withCatalog("ns/d", 0, a1), withCatalog("ns/c", 0, z1)}, want: []string{"InCatalog z.v1 ns/c"}, says: "catalog comes first", installs: "z",
		},
		"local before global": {
			given: with{withCatalog("olm/a", 0, a1), withCatalog("ns/z", 0, z1)}, want: []string{"InCatalog z.v1 ns/z"}, says: "component's namespace", installs: "z",
		},
		"priority before local": {
			given: with{withCatalog("ns/a", 0, a1), withCatalog("olm/z", 5, z1)}, want: []string{"InCatalog z.v1 olm/z"}, says: "priority 5 against 0", installs: "z",
		},
		"own catalog before priority": {
			given: with{withCatalog("ns/high", 9, b1), withCatalog("ns/own", 0, head("a.v1", "A", "B"), head("y.v1", "B", ""))},
			want:  []string{"InCatalog a.v1 ns/own", "InCatalog y.v1 ns/own"}, says: "own catalog", installs: "y a",
		},
		"a cycle": {
			given: with{withCatalog("ns/c", 0, head("a.v1", "A", "B"), head("b.v1", "B", "A"))},
			want:  []string{"InCatalog a.v1 ns/c", "InCatalog b.v1 ns/c", "InCatalog a.v1 ns/c"}, installs: "b a",
		},
		"a gap further down holds back every branch": {
			given: with{requiring("AB"), withCatalog("ns/c", 0, head("a.v1", "A", "X"), b1)},
			want:  []string{"InCatalog a.v1 ns/c", "InCatalog b.v1 ns/c", "NoProvider"},
		},
		"a gap in the CSV holds back the rest": {given: with{requiring("AB"), withCatalog("ns/c", 0, b1)}, want: []string{"NoProvider", "InCatalog b.v1 ns/c"}},
		"a live owner holds back nothing": {
			given: with{requiring("AB"), withNeighbour("m.v1", "A", false), withCatalog("ns/c", 0, b1)},
			want:  []string{"Installed m.v1", "InCatalog b.v1 ns/c"}, installs: "b",
		},
		"OLM does not count a copy": {
			given: with{requiring("AB"), withCopy("m.v1", "A"), withCatalog("ns/c", 0, b1)}, want: []string{"Installed m.v1", "InCatalog b.v1 ns/c"},
		},
		"OLM does not count a served API": {
			given: with{requiring("AB"), served, withCatalog("ns/c", 0, b1)}, want: []string{"AlreadyServed", "InCatalog b.v1 ns/c"},
		},
		"OLM does not count a manifest": {
			given: with{requiring("AB"), withNeighbour("m.v1", "A", true), withCatalog("ns/c", 0, b1)}, want: []string{"InManifests m.v1", "InCatalog b.v1 ns/c"},
		},
		"OLM does not count a copy further down": {
			given: with{withCopy("m.v1", "B"), withCatalog("ns/c", 0, head("a.v1", "A", "B"))}, want: []string{"InCatalog a.v1 ns/c", "Installed m.v1"},
		},
		"a second owner beside a CSV": {
			given: with{withNeighbour("m.v1", "B", false), withCatalog("ns/c", 0, head("a.v1", "AB", ""))},
			want:  []string{"InCatalog a.v1 ns/c"}, says: "cannot install a.v1 beside m.v1, as both own B.v1",
		},
		"two choices that own one API": {
			given: with{requiring("AB"), withCatalog("ns/c", 0, head("a.v1", "AC", ""), head("b.v1", "BC", ""))},
			want:  []string{"InCatalog a.v1 ns/c", "InCatalog b.v1 ns/c"}, says: "cannot install b.v1 beside a.v1",
		},
		"only in an older bundle": {
			given: with{withCatalog("ns/c", 0), withOlder(Answer{Elsewhere: []string{"a.v0"}})}, want: []string{"NotInDefaultChannel"}, says: "a.v0 in catalog ns/c",
		},
		"older bundles are unknown": {
			given: with{withCatalog("ns/c", 0), withOlder(Answer{Unanswered: true})}, want: []string{"NoProvider"}, says: "ns/c could not be searched",
		},
		"a declared API": {
			given: with{withDeclaredAPI("A"), withDeclaredAPI("B"), withCatalog("ns/c", 0, a1, b1)},
			want:  []string{"InCatalog a.v1 ns/c", "InCatalog b.v1 ns/c"}, installs: "b a",
		},
		"a declared package": {
			given: with{requiring(""), withDependency("olm.package", `{"packageName": "b", "version": ">=1.0.0"}`), withCatalog("ns/c", 0, b1)},
			want:  []string{"InCatalog b.v1 ns/c"}, installs: "b",
		},
		"a copy will do for what OLM never sees": {
			given: with{withDeclaredAPI("B"), withCopy("m.v1", "B"), withCatalog("ns/c", 0, a1)}, want: []string{"InCatalog a.v1 ns/c", "Installed m.v1"}, installs: "a",
		},
		"a package in range": {
			given: with{withCatalog("ns/c", 0, needsB(">=1.0.0"), b1)}, want: []string{"InCatalog a.v1 ns/c", "InCatalog b.v1 ns/c"}, installs: "b a",
		},
		"a package out of range": {given: with{withCatalog("ns/c", 0, needsB(">1.0.0"), b1)}, want: []string{"InCatalog a.v1 ns/c", "NotInDefaultChannel"}},
		"an unreadable range":    {given: with{withCatalog("ns/c", 0, needsB("recent"), b1)}, want: []string{"InCatalog a.v1 ns/c", "UnevaluatedConstraint"}},
		"a package installed in range": {
			given: with{withNeighbour("b.v3", "", false), withSubscription(Subscription{Package: "b", InstalledCSV: "b.v3"}), withCatalog("ns/c", 0, needsB(">2.0.0"))},
			want:  []string{"InCatalog a.v1 ns/c", "Installed b.v3"}, installs: "a",
		},
		"OLM does not know the package of a CSV that was applied directly": {
			given: with{withNeighbour("b.v3", "", false), withCatalog("ns/c", 0, needsB(">2.0.0"))},
			want:  []string{"InCatalog a.v1 ns/c", "Installed b.v3"}, says: "does not count the present provider of package b",
		},
		"a package installed out of range": {
			given: with{withNeighbour("b.v1", "", false), withCatalog("ns/c", 0, needsB(">2.0.0"))}, want: []string{"InCatalog a.v1 ns/c", "VersionConflict"},
		},
		"another version is installed": {given: with{withNeighbour("a.v0", "", false), withCatalog("ns/c", 0, a1)}, want: []string{"VersionConflict"}, says: "a.v0"},
		"two versions of one package": {
			given: with{requiring("AB"), withCatalog("ns/c", 0, a1), withCatalog("ns/d", 0, head("a.v2", "B", ""))},
			want:  []string{"InCatalog a.v1 ns/c", "VersionConflict"}, says: "needs a.v2 of package a, but a.v1",
		},
		"a constraint":         {given: with{withCatalog("ns/c", 0, constrained)}, want: []string{"UnevaluatedConstraint a.v1 ns/c"}},
		"a dead catalog below": {given: with{withDeadCatalog(-1), withCatalog("ns/c", 0, a1)}, want: []string{"InCatalog a.v1 ns/c"}, says: "ns/dead", installs: "a"},
		"a dead catalog above": {given: with{withDeadCatalog(1), withCatalog("ns/c", 0, a1)}, want: []string{"InCatalog a.v1 ns/c"}, says: "ranks higher"},
		"only a dead catalog":  {given: with{withDeadCatalog(0)}, want: []string{"NoProvider"}, says: "did not answer: ns/dead"},
	}
	for name, tc := range tests {
		t.Run(name, func(t *testing.T) {
			result := newWorld(tc.given...).resolve()
			var got, installs []string
			for _, d := range result.Dependencies {
				got = append(got, strings.TrimSpace(fmt.Sprintf("%s %s %s", d.Reason, d.Bundle, d.Catalog)))
			}
			for _, install := range result.Installs {
				installs = append(installs, install.Package)
			}
			assert.Equal(t, tc.want, got)
			assert.Equal(t, tc.installs, strings.Join(installs, " "))
			assert.Contains(t, fmt.Sprint(result), tc.says)
		})
	}
}

func TestWarnings(t *testing.T) {
	owner, offered := withNeighbour("m.v1", "A", false), withCatalog("ns/c", 0, head("a.v1", "A", ""))
	failing := func(name string) option {
		return withSubscription(Subscription{Name: name, ResolutionFailed: "constraints not\nsatisfiable"})
	}
	tests := map[string]struct {
		given with
		// want has a part of each warning.
		want    []string
		passing bool
	}{
		"a live owner":             {given: with{owner, withSubscription(Subscription{Name: "s"})}},
		"a manifest will be live":  {given: with{withNeighbour("m.v1", "A", true)}},
		"a copy":                   {given: with{withCopy("m.v1", "A")}, want: []string{"provider of A.v1.example.com: once this namespace has a Subscription"}},
		"a served API":             {given: with{withServing(Serving{Served: true}), withSubscription(Subscription{})}, want: []string{"as this namespace has"}},
		"no provider":              {want: []string{"whole namespace while nothing provides A.v1.example.com"}},
		"no provider, OLM unaware": {given: with{owner, withDeclaredAPI("B")}},
		"a declared constraint":    {given: with{owner, withDependency("olm.constraint", `{"cel": {}}`)}, want: []string{"does not evaluate"}},
		"a damaged dependency":     {given: with{owner, withDependency("olm.gvk", `7`)}, want: []string{"does not evaluate"}},
		"OLM's failure, once": {
			given: with{owner, failing("y"), failing("x")}, want: []string{"ResolutionFailed on Subscription x, y: constraints not satisfiable"},
		},
		"forbidden, with nothing at stake": {given: with{owner, withSubscriptionsForbidden}},
		"forbidden, with an install ahead": {given: with{offered, withSubscriptionsForbidden}, want: []string{"resolution fails: forbidden"}},
		"a dead catalog":                   {given: with{offered, withDeadCatalog(0)}, want: []string{"ns/dead cannot be read: refused"}, passing: true},
	}
	for name, tc := range tests {
		t.Run(name, func(t *testing.T) {
			result := newWorld(tc.given...).resolve()
			require.Len(t, result.Warnings, len(tc.want))
			for i, want := range tc.want {
				assert.Contains(t, result.Warnings[i], want)
			}
			assert.Equal(t, tc.passing, result.Passing())
		})
	}
}

func TestNeedsAny(t *testing.T) {
	assert.False(t, NeedsAny(&desired.Revision{CSV: fixture.New()}))
	assert.True(t, NeedsAny(&desired.Revision{CSV: fixture.New(fixture.WithRequired("A"))}))
	assert.True(t, NeedsAny(&desired.Revision{CSV: fixture.New(), Dependencies: []desired.Dependency{{Type: "olm.gvk"}}}))
}

func TestInputOrderNeverMatters(t *testing.T) {
	fixture.Property(t, func(t *rapid.T) {
		kinds := rapid.StringMatching("[A-E]{0,3}")
		options := with{requiring(kinds.Draw(t, "required")), withNeighbour("n.v1", kinds.Draw(t, "owned"), false), withNeighbour("n.v1", "", true)}
		for _, catalog := range []string{"ns/a", "ns/b", "olm/a"} {
			var heads []Bundle
			for _, pkg := range []string{"p", "q", "r"} {
				heads = append(heads, head(pkg+rapid.StringMatching(`\.v[12]`).Draw(t, "version"), kinds.Draw(t, "provides"), kinds.Draw(t, "requires")))
			}
			options = append(options, withCatalog(catalog, rapid.IntRange(0, 1).Draw(t, "priority"), heads...))
		}
		want := newWorld(options...).resolve()

		shuffled := newWorld(rapid.Permutation(options).Draw(t, "options")...)
		shuffled.Requires = rapid.Permutation(shuffled.Requires).Draw(t, "requires")
		for _, catalog := range shuffled.Catalogs {
			shuffled.heads[catalog.Key] = rapid.Permutation(shuffled.heads[catalog.Key]).Draw(t, "heads")
		}
		require.Equal(t, want, shuffled.resolve())
	})
}
