package reconciler

import (
	"sync"
	"time"

	"github.com/psm-project/psm/pkg/internal/desired"
	"github.com/psm-project/psm/pkg/internal/health"
	"github.com/psm-project/psm/pkg/internal/rollout"
)

// memory is what one Reconcile of a component leaves for the next. Losing it costs a few requests, or starts a delay anew.
type memory struct {
	// condition is the last on InSync that this process has reached.
	condition health.Condition
	conflicts backoff
	// observed has Enforced.Applied for each CSV of an observing instance, which stores no records.
	observed map[string]string

	// contents has the revisions in use, by digest, and saved is the one that is being seen to be stored.
	contents map[string]*desired.Revision
	saved    string
	refusal  refusal
	obstacle obstacle

	csvs    map[string]*csvMemory
	objects map[desired.Ref]*objectMemory
	claims  map[string]*claim
	// copyReadAt is the last live read of a copy, of which no watch tells.
	copyReadAt time.Time

	// health is that of the revision with the digest healthOf.
	health      rollout.Health
	healthOf    string
	activeSince time.Time
	wasHeld     bool
	prompts     promptMemory
	// retiring has since when nothing has spoken against deleting each CSV, and the inventory under the empty name.
	retiring map[string]time.Time
}

type memories struct {
	mu    sync.Mutex
	byKey map[desired.Key]*memory
}

// of needs no lock on its result, as a controller gives a key to one worker at a time.
func (m *memories) of(key desired.Key) *memory {
	m.mu.Lock()
	defer m.mu.Unlock()
	return entryOf(&m.byKey, key)
}

func (m *memories) forget(key desired.Key) {
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.byKey, key)
}

// entryOf adds the entry, and the map, if missing.
func entryOf[K comparable, V any](entries *map[K]*V, key K) *V {
	if *entries == nil {
		*entries = map[K]*V{}
	}
	if (*entries)[key] == nil {
		(*entries)[key] = new(V)
	}
	return (*entries)[key]
}

// backoff is a delay that doubles. The zero value is ready.
type backoff time.Duration

func (b *backoff) next(first, longest time.Duration) time.Duration {
	*b = backoff(min(max(2*time.Duration(*b), first), longest))
	return time.Duration(*b)
}
