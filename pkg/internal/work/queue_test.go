package work

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
)

// turnsFor runs one worker for a while on synctest's clock, and returns the keys that it was given.
func turnsFor(t *testing.T, length time.Duration, handle func(q *Queue[string], key string) (time.Duration, error), backlog ...string) (keys []string) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), length)
		defer cancel()
		q := NewQueue[string]("")
		q.AddBacklog(backlog...)
		q.Run(ctx, 1, func(_ context.Context, key string) (time.Duration, error) {
			keys = append(keys, key)
			return handle(q, key)
		})
	})
	return keys
}

func TestAChangeGoesAheadOfTheBacklog(t *testing.T) {
	keys := turnsFor(t, time.Second, func(q *Queue[string], key string) (time.Duration, error) {
		if key == "a" {
			q.Add("d", "new")
			synctest.Wait()
		}
		return 0, nil
	}, "a", "b", "c", "d")
	assert.Equal(t, []string{"a", "d", "new", "b", "c"}, keys)
}

func TestRetriesBackOffUpToTheCap(t *testing.T) {
	var times []time.Time
	turnsFor(t, 5*time.Minute, func(*Queue[string], string) (time.Duration, error) {
		times = append(times, time.Now())
		return 0, errors.New("refused")
	}, "a")
	assert.Equal(t, firstRetry, times[1].Sub(times[0]))
	assert.Equal(t, 30*time.Second, times[len(times)-1].Sub(times[len(times)-2]))
}

func TestAPanicCostsTheOthersNothingAndIsRetried(t *testing.T) {
	panicked := false
	keys := turnsFor(t, time.Second, func(*Queue[string], string) (time.Duration, error) {
		if !panicked {
			panicked = true
			panic("a bug")
		}
		return 0, nil
	}, "a", "b")
	assert.Equal(t, []string{"a", "b", "a"}, keys)
}

func TestAHandlerGetsTheTurnThatItAsksFor(t *testing.T) {
	keys := turnsFor(t, 150*time.Second, func(*Queue[string], string) (time.Duration, error) { return time.Minute, nil }, "a")
	assert.Len(t, keys, 3)
}
