package store_test

import (
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/psm-project/psm/pkg/internal/desired"
	"github.com/psm-project/psm/pkg/internal/state"
	"github.com/psm-project/psm/pkg/internal/store"
	"github.com/psm-project/psm/test/harness"
)

func (w *world) pause(name string, left time.Duration) (*state.Pause, error) {
	pause := &state.Pause{ID: name, Namespace: w.Namespace, Name: name, Until: time.Now().Add(left)}
	return store.SetPause(w.Context(), w.Client, w.Namespace, []desired.Key{w.Key(name)}, pause)
}

func TestPausesSetAtOnceAllHold(t *testing.T) {
	w := newWorld(t)
	names := []string{"a", "b", "c", "d"}
	var writers sync.WaitGroup
	for _, name := range names {
		writers.Go(func() {
			_, err := w.pause(name, time.Hour)
			assert.NoError(t, err)
		})
	}
	writers.Wait()
	for _, name := range names {
		harness.Until(t, func() bool { return w.Pauses.Of(w.Key(name), time.Now()) != nil }, "%s is not paused", name)
	}

	woken := w.wokenAll.Load()
	previous, err := store.SetPause(t.Context(), w.Client, w.Namespace, []desired.Key{w.Key("a"), w.Key("other")}, nil)
	require.NoError(t, err)
	assert.Equal(t, "a", previous.ID)
	harness.Until(t, func() bool { return w.Pauses.Of(w.Key("a"), time.Now()) == nil && w.wokenAll.Load() > woken }, "a is not resumed")
}

func TestPausesAreKeptTidy(t *testing.T) {
	w := newWorld(t)
	awaitKeys := func(want int) (next time.Duration) {
		harness.Until(t, func() bool {
			result, err := w.Pauses.Reconcile(t.Context(), struct{}{})
			next = result.RequeueAfter
			return err == nil && len(w.configMap(state.PausesName).Data) == want
		}, "the ConfigMap does not get %d keys", want)
		return next
	}
	awaitKeys(1)
	_, err := w.pause("holds", time.Hour)
	require.NoError(t, err)
	_, err = w.pause("ended", -time.Minute)
	require.NoError(t, err)
	assert.InDelta(t, 1, awaitKeys(2).Hours(), 0.1)
}
