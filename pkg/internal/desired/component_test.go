package desired

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/psm-project/psm/test/fixture"
)

func manifest(name string, options ...fixture.Option) *Revision {
	return &Revision{Source: name + ".yaml", CSV: fixture.New(append([]fixture.Option{fixture.WithName(name), fixture.WithNamespace("ns")}, options...)...)}
}

func bundled(name string, r *Revision, objects ...*Object) *Revision {
	r.Bundle = &Bundle{Name: name, Objects: objects}
	return r
}

func deploying(name string) fixture.Option {
	return func(csv *fixture.CSV) { csv.Spec.InstallStrategy.StrategySpec.DeploymentSpecs[0].Name = name }
}

func numbered(major uint64) fixture.Option {
	return func(csv *fixture.CSV) { csv.Spec.Version.Major = major }
}

func skipping(name string) fixture.Option {
	return func(csv *fixture.CSV) { csv.Spec.Skips = []string{name} }
}

var skippingRange = fixture.WithAnnotation(SkipRangeAnnotation, "<2.0.0")

func TestStem(t *testing.T) {
	for name, want := range map[string]string{
		"widget.v1.2.3-rc.1": "widget", "widget.1.2.3": "widget", "widget-v1.2": "widget", "widget-v2": "widget",
		"packageserver": "packageserver", "3scale-operator.v0.1.0": "3scale-operator", "ack-s3-controller.v1": "ack-s3-controller", "db-2.v1": "db-2",
	} {
		assert.Equal(t, want, Stem(name))
	}
}

func TestVersionsOfOneComponent(t *testing.T) {
	old := manifest("widget.v1", fixture.WithOwned("Thing"))
	for name, tc := range map[string]struct {
		other          *Revision
		related, newer bool
	}{
		"the same Deployment":            {manifest("widget.v2", numbered(2)), true, true},
		"the same API":                   {manifest("widget.v2", deploying("new"), fixture.WithOwned("Thing")), true, true},
		"an older one":                   {manifest("widget.v9", numbered(0)), true, false},
		"replaces outranks the number":   {manifest("gadget.v0", numbered(0), fixture.WithReplaces("widget.v1")), true, true},
		"skips":                          {manifest("gadget.v1", skipping("widget.v1")), true, true},
		"a range, in the same package":   {manifest("widget.v2", deploying("new"), skippingRange), true, true},
		"a range, with the same API":     {manifest("gadget.v2", fixture.WithOwned("Thing"), skippingRange), true, true},
		"a range alone":                  {manifest("gadget.v2", skippingRange), false, true},
		"the package alone":              {manifest("widget.v2", deploying("new")), false, true},
		"another package's, sharing one": {manifest("gadget.v2", fixture.WithOwned("Thing")), false, true},
	} {
		t.Run(name, func(t *testing.T) {
			a, b := tc.other.Version(), old.Version()
			assert.Equal(t, []bool{tc.related, tc.related}, []bool{a.Related(b), b.Related(a)})
			assert.Equal(t, []bool{tc.newer, !tc.newer}, []bool{a.Newer(b), b.Newer(a)})
			components := Gather(NewSet([]*Revision{old, tc.other}, Sources{}), nil)
			require.Equal(t, tc.related, len(components.Keys()) == 1, "Gather's index agrees with Related")
			if tc.related {
				assert.Equal(t, tc.newer, components.Component(components.Keys()[0]).Newest() == tc.other)
			}
		})
	}
}

func TestGatherNames(t *testing.T) {
	type revisions = []*Revision
	known := []Known{{Key: Key{Namespace: "ns", Name: "first"}, CSVs: []string{"first.v1", "second.v2"}}}
	for name, tc := range map[string]struct {
		revisions revisions
		want      map[string]string
	}{
		"the name before the version": {revisions{manifest("widget.v1")}, map[string]string{"widget": "widget.v1"}},
		"a recorded CSV":              {revisions{manifest("second.v2")}, map[string]string{"first": "second.v2"}},
		"the successor of one":        {revisions{manifest("third.v3", fixture.WithReplaces("second.v2"))}, map[string]string{"first": "third.v3"}},
		"a bundle comes first": {
			revisions{manifest("widget.v1"), bundled("widget", manifest("zed.v1"))}, map[string]string{"widget": "zed.v1", "widget.v1": "widget.v1"},
		},
		"a recorded CSV keeps its name": {
			revisions{manifest("first.v0", deploying("other")), manifest("first.v1")}, map[string]string{"first": "first.v1", "first.v0": "first.v0"},
		},
		"a cycle of edges": {
			revisions{manifest("a.v1", fixture.WithReplaces("a.v2")), manifest("a.v2", fixture.WithReplaces("a.v1"))}, map[string]string{"a": "a.v2"},
		},
	} {
		components, got := Gather(NewSet(tc.revisions, Sources{}), known), map[string]string{}
		for _, key := range components.Keys() {
			newest := components.Component(key).Newest()
			got[key.Name] = newest.CSV.Name
			of, _ := components.Of(newest.Key())
			assert.Equal(t, key, of, name)
		}
		assert.Equal(t, tc.want, got, name)
	}
}

func TestGatherNotesOverlapsAndMoves(t *testing.T) {
	owned, before, unloaded := fixture.WithOwned("Thing"), Key{Namespace: "before", Name: "a"}, Key{Namespace: "ns", Name: "c"}
	fetch := &Fetch{Spec: Spec{Key: unloaded, Origin: "c.yaml"}, Pending: true}
	set := NewSet([]*Revision{manifest("a.v1", owned), manifest("b.v1", owned)}, Sources{Fetches: []*Fetch{fetch}})
	components := Gather(set, []Known{{Key: before, Source: "a.v1.yaml"}})
	to := Key{Namespace: "ns", Name: "a"}
	require.Equal(t, to.Namespace, components.Offer(Known{Key: before}).MovedTo)
	assert.Equal(t, "before", components.Component(to).MovedFrom)
	assert.Contains(t, components.Component(to).Overlap, "CRD things.example.com is owned by a.v1, b.v1")
	assert.Equal(t, &Component{Key: unloaded, Unloaded: "c.yaml"}, components.Component(unloaded))
}

func TestOneCRDAtSeveralVersionsIsNoOverlap(t *testing.T) {
	set := NewSet([]*Revision{manifest("a.v1", fixture.WithOwned("Thing"), fixture.WithOwned("Other"), fixture.WithOwned("Thing"))}, Sources{})
	assert.Empty(t, Gather(set, nil).Component(Key{Namespace: "ns", Name: "a"}).Overlap)
}
