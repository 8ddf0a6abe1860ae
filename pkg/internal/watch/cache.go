// Package watch caches API objects, and feeds their changes to controllers.
//
// controller-runtime's cache is fixed at start, and stops the manager when a kind is missing or forbidden.
// An Informer can change namespaces, caches a small value for each object, and reports errors in its State.
package watch

import (
	"context"
	"sync"
	"time"

	"github.com/go-logr/logr"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// BlindAfter is how long psm trusts the last values of a failing watch.
const BlindAfter = time.Minute

// Cache is what the Informers of one process share.
type Cache struct {
	client client.WithWatch
	ctx    context.Context
	// snapshot makes each Informer list once, inside Use, and never watch.
	snapshot   bool
	blindAfter time.Duration

	mu      sync.Mutex
	streams map[*stream]bool
}

// NewCache returns a Cache whose Informers watch until ctx ends. The Informers then keep their last values.
func NewCache(ctx context.Context, c client.WithWatch) *Cache {
	return &Cache{client: c, ctx: ctx, blindAfter: BlindAfter, streams: map[*stream]bool{}}
}

// NewSnapshot returns a Cache for a command that looks once. Its caller needs no right to watch.
func NewSnapshot(ctx context.Context, c client.WithWatch) *Cache {
	cache := NewCache(ctx, c)
	cache.snapshot = true
	return cache
}

// Blind counts, by kind, the watches that have been failing for BlindAfter. Every kind that is watched has an entry.
func (c *Cache) Blind() map[string]int {
	c.mu.Lock()
	defer c.mu.Unlock()
	blind := map[string]int{}
	for s := range c.streams {
		blind[s.kind] += 0
		if s.blind() {
			blind[s.kind]++
		}
	}
	return blind
}

func (c *Cache) track(s *stream) (untrack func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.streams[s] = true
	return func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		delete(c.streams, s)
	}
}

func (c *Cache) log() logr.Logger { return logr.FromContextOrDiscard(c.ctx) }
