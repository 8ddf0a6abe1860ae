package channel_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/psm-project/psm/pkg/internal/channel"
	"github.com/psm-project/psm/test/fixture"
)

// randomWalk is a channel whose edges may point down, at the entry itself or at an absent release.
type randomWalk struct {
	channel *channel.Channel
	from    *channel.Release
	within  channel.Range
	// edges is the test's own account of which entry may follow which name.
	edges map[[2]string]bool
}

func drawWalk(t *rapid.T) randomWalk {
	// The numbers are in ascending order, and the last two names share a version.
	numbers := []string{"0.9.0", "1.0.0-rc.1", "1.0.0", "1.1.0", "1.2.0", "1.10.0", "2.0.0", "2.1.0", "3.0.0", "3.0.0"}
	index, name := rapid.IntRange(0, len(numbers)-1), func(i int) string { return fmt.Sprintf("w.%d", i) }
	release := func(i int) *channel.Release {
		version, err := channel.ParseVersion(numbers[i], "")
		require.NoError(t, err)
		return &channel.Release{Package: "w", Name: name(i), Version: version}
	}
	within, err := channel.ParseRange(rapid.SampledFrom([]string{"", "", "<2", ">=1.1 <3", "~1.2", "1.0.0 || >=2.1"}).Draw(t, "range"))
	require.NoError(t, err)
	w := randomWalk{&channel.Channel{Name: "stable"}, release(index.Draw(t, "from")), within, map[[2]string]bool{}}
	for _, i := range rapid.SliceOfDistinct(index, rapid.ID).Draw(t, "entries") {
		e := &channel.Entry{Release: release(i), Replaces: name(index.Draw(t, "replaces"))}
		e.Deprecation = rapid.SampledFrom([]string{"", "", "old"}).Draw(t, "deprecation")
		follows := []string{e.Replaces}
		for _, skipped := range rapid.SliceOfN(index, 0, 2).Draw(t, "skips") {
			e.Skips, follows = append(e.Skips, name(skipped)), append(follows, name(skipped))
		}
		if low := index.Draw(t, "low"); rapid.Bool().Draw(t, "has a skipRange") {
			high := min(low+2, len(numbers)-2)
			e.SkipRange = ">=" + numbers[low] + " <" + numbers[high]
			for ; low < high; low++ {
				follows = append(follows, name(low))
			}
		}
		for _, older := range follows {
			w.edges[[2]string{older, e.Name}] = true
		}
		w.channel.Entries = append(w.channel.Entries, e)
	}
	return w
}

func TestEveryWalkGoesUpAlongEdgesUntilNoneIsLeft(t *testing.T) {
	fixture.Property(t, func(t *rapid.T) {
		w := drawWalk(t)
		steps, stop := w.channel.Walk(w.from, w.within)
		require.NotEmpty(t, stop)
		last := w.from
		for _, step := range steps {
			require.True(t, w.edges[[2]string{last.Name, step.Name}], "no edge leads from %s to %s", last.Name, step.Name)
			require.Positive(t, step.Version.Compare(last.Version))
			require.False(t, w.within.Contains(last.Version) && !w.within.Contains(step.Version), "%s leaves the range", step.Version)
			last = step.Release
		}
		require.True(t, len(steps) == 0 || w.within.Contains(last.Version), "the walk ends outside the range")
		for _, e := range w.channel.Entries {
			require.False(t, w.edges[[2]string{last.Name, e.Name}] && e.Version.Compare(last.Version) > 0 && w.within.Contains(e.Version), "%s is left", e.Name)
		}
	})
}

func TestAWalkIgnoresTheOrderOfEntries(t *testing.T) {
	fixture.Property(t, func(t *rapid.T) {
		w := drawWalk(t)
		shuffled := &channel.Channel{Name: w.channel.Name, Entries: rapid.Permutation(w.channel.Entries).Draw(t, "order")}
		want, wantStop := w.channel.Walk(w.from, w.within)
		got, stop := shuffled.Walk(w.from, w.within)
		require.True(t, slices.Equal(want, got), "the steps differ")
		require.Equal(t, wantStop, stop)
		require.True(t, slices.Equal(w.channel.Installable(w.within), shuffled.Installable(w.within)), "the first install differs")
	})
}
