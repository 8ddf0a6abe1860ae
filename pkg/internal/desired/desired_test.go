package desired

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/psm-project/psm/pkg/internal/platform"
	"github.com/psm-project/psm/test/fixture"
)

func TestFind(t *testing.T) {
	known := []Key{{Namespace: "a", Name: "both"}, {Namespace: "a", Name: "one"}, {Namespace: "b", Name: "both"}}
	tests := map[string]struct{ want, wantErr string }{
		"one":    {want: "a/one"},
		"b/both": {want: "b/both"},
		"both":   {wantErr: "use one of a/both, b/both"},
		"b/one":  {wantErr: "known: a/both, a/one, b/both"},
	}
	for name, tc := range tests {
		t.Run(name, func(t *testing.T) {
			key, err := Find(name, known)
			if tc.wantErr != "" {
				require.ErrorContains(t, err, tc.wantErr)
				return
			}
			require.NoError(t, err)
			assert.Equal(t, tc.want, key.String())
		})
	}
}

func TestParseIgnoreRules(t *testing.T) {
	rules, err := ParseIgnoreRules([]string{"a/one:/spec/x", "one:/spec/y", "two:/spec/z"})
	require.NoError(t, err)
	assert.Len(t, rules.For(Key{Namespace: "a", Name: "one"}), 2)
	assert.Len(t, rules.For(Key{Namespace: "b", Name: "one"}), 1)

	for rule, want := range map[string]string{
		"/spec/x": "not NAME:POINTER", "one:/metadata/labels/*": "psm's own labels", "one:/metadata/labels/psm.managed": "psm's own labels",
	} {
		_, err := ParseIgnoreRules([]string{rule})
		assert.ErrorContains(t, err, want, rule)
	}
}

func TestBuildNeverGuesses(t *testing.T) {
	c, err := New("f", fixture.New(fixture.WithLabel("psm.topology", "follow")), "ns")
	require.NoError(t, err)
	_, err = c.Build(platform.Platform{}, nil)
	require.ErrorIs(t, err, ErrTopologyUnknown)

	c.TLSFlagsFor = &Container{}
	_, err = c.Build(platform.Platform{Topology: "SingleReplica"}, nil)
	require.ErrorIs(t, err, ErrTLSUnknown)
}

func TestSuccessor(t *testing.T) {
	component := func(name, replaces string) *Revision {
		return &Revision{CSV: fixture.New(fixture.WithName(name), fixture.WithReplaces(replaces))}
	}
	set := NewSet([]*Revision{component("v2", "v1"), component("self", "self"), component("twice", "old"), component("twice", "")}, Sources{})
	for name, want := range map[string]string{"v1": "v2", "v2": "", "self": "", "old": ""} {
		assert.Equal(t, want, set.Successor(Key{Name: name}), name)
	}
}
