package drift

import (
	"encoding/json"
	"testing"

	jsonpatch "github.com/evanphx/json-patch/v5"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/psm-project/psm/test/fixture"
)

func anyCSV(t *rapid.T) *fixture.CSV {
	word := rapid.SampledFrom([]string{"a", "b", "c/d", "e~f"})
	option := rapid.Custom(func(t *rapid.T) fixture.Option {
		key, value := word.Draw(t, "key"), word.Draw(t, "value")
		return rapid.SampledFrom([]fixture.Option{
			fixture.WithLabel(key, value), fixture.WithAnnotation(key, value), fixture.WithEnv(key, value), fixture.WithImage(value),
			fixture.WithReplaces(value), fixture.WithReplicas(0), withArgs(key, value), withMemory("1Gi"), withSidecarFirst,
			withOwner("psm", "metadata", "labels", key), withOwner("olm", "metadata", "labels", key),
		}).Draw(t, "option")
	})
	return fixture.New(rapid.SliceOfN(option, 0, 10).Draw(t, "options")...)
}

func TestForcingIsIdempotentAndKeepsWhatIsForeign(t *testing.T) {
	fixture.Property(t, func(t *rapid.T) {
		live, desired := anyCSV(t), anyCSV(t)
		fixture.WithLabel("foreign", "x")(live)
		withOwner("olm", "metadata", "labels", "foreign")(live)
		live.Finalizers, live.Status.Phase = []string{"hold"}, "Succeeded"
		before, desiredBefore := live.DeepCopy(), desired.DeepCopy()

		Force(live, desired)
		once := live.DeepCopy()
		Force(live, desired)
		require.Equal(t, once, live)
		require.True(t, liveOf(t, live).Matches(desired))
		require.Equal(t, "x", live.Labels["foreign"])
		require.Equal(t, before.Finalizers, live.Finalizers)
		require.Equal(t, before.Status, live.Status)
		for key := range before.Annotations {
			require.Contains(t, live.Annotations, key)
		}

		fixture.Container(live).Ports, live.Labels["a"], live.Annotations["a"] = nil, "changed", "changed"
		require.Equal(t, desiredBefore, desired, "the live CSV shares memory with the desired one")
	})
}

func TestThePatchUndoesTheDrift(t *testing.T) {
	fixture.Property(t, func(t *rapid.T) {
		live, desired := liveOf(t, anyCSV(t)), anyCSV(t)
		report, err := live.Compare(live.Forced(desired))
		require.NoError(t, err)
		require.Equal(t, live.Matches(desired), len(report.Changes) == 0)
		operations, err := live.Patch(report.After)
		require.NoError(t, err)

		encode := func(value any) []byte {
			data, err := json.Marshal(value)
			require.NoError(t, err)
			return data
		}
		patch, err := jsonpatch.DecodePatch(encode(operations))
		require.NoError(t, err)
		patched, err := patch.Apply(encode(report.Before))
		require.NoError(t, err)
		require.JSONEq(t, string(encode(report.After)), string(patched))
	})
}
