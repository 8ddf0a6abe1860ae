package engine

import (
	"maps"
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/types"

	"github.com/psm-project/psm/pkg/internal/desired"
	"github.com/psm-project/psm/pkg/internal/health"
	"github.com/psm-project/psm/pkg/internal/state"
)

// board has a card for each CSV that has a manifest, or had one and still exists.
type board struct {
	mu    sync.RWMutex
	cards map[desired.Key]*card
}

// card is what the loops know of one component. A slice in it is replaced, never changed, so a copy is safe to read.
type card struct {
	// record is the part that is stored.
	record       state.Component
	finding      finding
	dependencies health.Verdict
	// assessed is set once the conditions come from this process alone.
	assessed bool

	repairs, writeErrors int
	// memory belongs to the enforcer, whose queue never has two workers on one key.
	memory *memory
}

// finding is the outcome of an enforcer's pass.
type finding struct {
	sync  health.Verdict
	pause *state.Pause
	rival string
	// uid and generation identify the CSV that the pass ended with.
	uid        types.UID
	generation int64
}

// enforcing reports whether the instance is acting for the component.
func (f finding) enforcing() bool {
	return f.sync != (health.Verdict{}) && f.pause == nil && f.sync.Reason.Enforced() && f.sync.Reason != health.ManifestClash
}

func newBoard() *board { return &board{cards: map[desired.Key]*card{}} }

func (b *board) restore(instances []*state.Instance) {
	for _, instance := range instances {
		for _, record := range instance.Components {
			b.add(record.Key())
			b.update(record.Key(), func(c *card) { c.record = record })
		}
	}
}

func (b *board) add(key desired.Key) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.cards[key] == nil {
		b.cards[key] = &card{record: state.Component{Namespace: key.Namespace, Name: key.Name}, memory: &memory{}}
	}
}

// removeUnless asks keep under the lock, so that a manifest that comes back at that moment does not lose its card.
func (b *board) removeUnless(key desired.Key, keep func() bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if !keep() {
		delete(b.cards, key)
	}
}

func (b *board) get(key desired.Key) (card, bool) {
	b.mu.RLock()
	defer b.mu.RUnlock()
	if c := b.cards[key]; c != nil {
		return *c, true
	}
	return card{}, false
}

func (b *board) has(key desired.Key) bool {
	_, found := b.get(key)
	return found
}

// update does nothing if the card is gone.
func (b *board) update(key desired.Key, change func(*card)) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if c := b.cards[key]; c != nil {
		change(c)
	}
}

// keys lists the cards of one namespace, or all if it is empty, in order.
func (b *board) keys(namespace string) []desired.Key {
	b.mu.RLock()
	keys := slices.Collect(maps.Keys(b.cards))
	b.mu.RUnlock()
	keys = slices.DeleteFunc(keys, func(key desired.Key) bool { return namespace != "" && key.Namespace != namespace })
	slices.SortFunc(keys, desired.CompareKeys)
	return keys
}

// all returns copies of the cards, in order.
func (b *board) all() []card {
	var cards []card
	for _, key := range b.keys("") {
		if c, found := b.get(key); found {
			cards = append(cards, c)
		}
	}
	return cards
}
