package harness

import (
	"context"
	"slices"
	"sync"
)

// Scope returns the world for what is to end before the test does, such as stand-ins whose watches a restore of etcd would leave behind.
func (w *World) Scope() (_ *World, end func()) {
	ctx, cancel := context.WithCancel(w.Context())
	s := &scope{T: w.T, ctx: ctx}
	end = sync.OnceFunc(func() {
		cancel()
		for _, cleanup := range slices.Backward(s.cleanups) {
			cleanup()
		}
	})
	w.Cleanup(end)
	scoped := *w
	scoped.T = s
	return &scoped, end
}

type scope struct {
	T
	ctx      context.Context
	cleanups []func()
}

func (s *scope) Context() context.Context { return s.ctx }
func (s *scope) Cleanup(cleanup func())   { s.cleanups = append(s.cleanups, cleanup) }
