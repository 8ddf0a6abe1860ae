package desired

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/psm-project/psm/pkg/internal/drift"
	"github.com/psm-project/psm/test/fixture"
)

func object(t *testing.T, phase Phase, value string) *Object {
	o, err := NewObject(&unstructured.Unstructured{Object: map[string]any{
		"apiVersion": "v1", "kind": "Thing", "metadata": map[string]any{"name": fmt.Sprint(phase)}, "value": value,
	}}, phase)
	require.NoError(t, err)
	return o
}

func TestDigest(t *testing.T) {
	revision := func() *Revision { return bundled("a", manifest("a.v1"), object(t, PhaseOthers, "old")) }
	for name, tc := range map[string]struct {
		change  func(*Revision)
		differs bool
	}{
		"the source": {change: func(r *Revision) { r.Source, r.Bundle.Image = "other", "other" }},
		"the CSV":    {func(r *Revision) { fixture.WithImage("other")(r.CSV) }, true},
		"an object":  {func(r *Revision) { r.Bundle.Objects[0] = object(t, PhaseOthers, "new") }, true},
	} {
		changed := revision()
		tc.change(changed)
		assert.Equal(t, tc.differs, changed.Digest() != revision().Digest(), name)
	}
}

func TestEqual(t *testing.T) {
	revision := func() *Revision { return bundled("a", manifest("a.v1"), object(t, PhaseOthers, "old")) }
	hashed := revision()
	hashed.Digest()
	assert.True(t, revision().Equal(hashed), "a cached digest makes no difference")
	assert.False(t, revision().Equal(nil))
	for name, change := range map[string]func(*Revision){
		"the CSV":          func(r *Revision) { fixture.WithImage("other")(r.CSV) },
		"an object":        func(r *Revision) { r.Bundle.Objects[0] = object(t, PhaseOthers, "new") },
		"the source":       func(r *Revision) { r.Source = "other" },
		"the image":        func(r *Revision) { r.Bundle.Image = "other" },
		"the targets":      func(r *Revision) { r.Bundle.TargetNamespaces = []string{""} },
		"the dependencies": func(r *Revision) { r.Dependencies = []Dependency{{Type: "olm.package"}} },
	} {
		changed := revision()
		change(changed)
		assert.False(t, changed.Equal(hashed), name)
	}
}

func TestPackKeepsAllOfARevision(t *testing.T) {
	r := bundled("a", manifest("a.v1", numbered(2), skippingRange, fixture.WithTopology("HighlyAvailable")), object(t, PhaseCRDs, "<😀>"))
	r.FollowsTopology, r.Package, r.Bundle.TargetNamespaces = true, "package", []string{""}
	packed, err := r.Pack()
	require.NoError(t, err)
	unpacked, err := Unpack(packed)
	require.NoError(t, err)
	assert.Equal(t, r, unpacked)
	content, err := unpacked.Objects()[0].Manifest()
	require.NoError(t, err)
	assert.Equal(t, "<😀>", content.Object["value"])

	_, err = Unpack(packed[:len(packed)/2])
	assert.Error(t, err)
}

func TestIgnoreRulesForObjects(t *testing.T) {
	rules, err := ParseIgnoreRules([]string{"a:configmap/c:/data/x", "a:ClusterRole/system:a:/rules", "a:/metadata/annotations/a:~1b"})
	require.NoError(t, err)
	key := Key{Namespace: "ns", Name: "a"}
	assert.Equal(t, []drift.Pointer{{"data", "x"}}, rules.ForObject(Ref{Kind: "ConfigMap", Name: "c"}, key))
	assert.Equal(t, []drift.Pointer{{"rules"}}, rules.ForObject(Ref{Kind: "ClusterRole", Name: "system:a"}, key))
	assert.Equal(t, []drift.Pointer{{"metadata", "annotations", "a:/b"}}, rules.For(Key{Name: "a.v1"}, key))
	assert.Empty(t, rules.ForObject(Ref{Kind: "ConfigMap", Name: "c"}, Key{Name: "b"}))
}
