package kube

import (
	"context"
	"errors"
	"iter"
	"maps"
	"reflect"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// ErrNotRead is a Mirror's error until its list has succeeded or failed.
var ErrNotRead = errors.New("not read yet")

// Mirror follows the objects of one kind in one namespace, or of one
// cluster-scoped kind, and holds a small read-only value for each that matters.
type Mirror[T any] struct {
	handlers Handlers[T]

	mu     sync.RWMutex
	items  map[string]*T
	listed bool
	err    error
	// restart ends the current list and watch.
	restart context.CancelFunc
}

// Handlers are called one at a time, and must not block.
type Handlers[T any] struct {
	// Changed gets nil for a value that is new or gone. The first list does not call it.
	Changed func(before, after *T)
	// Refreshed follows every list, and every change of Err.
	Refreshed func()
}

// NewMirror returns a Mirror that is empty until Follow runs.
func NewMirror[T any](handlers Handlers[T]) *Mirror[T] {
	if handlers.Changed == nil {
		handlers.Changed = func(_, _ *T) { handlers.Refreshed() }
	}
	return &Mirror[T]{handlers: handlers, items: map[string]*T{}, err: ErrNotRead, restart: func() {}}
}

// Get returns the value for the named object, or nil.
func (m *Mirror[T]) Get(name string) *T {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return m.items[name]
}

// All yields the values in no order. The loop's body must not use the Mirror.
func (m *Mirror[T]) All() iter.Seq[*T] {
	return func(yield func(*T) bool) {
		m.mu.RLock()
		defer m.mu.RUnlock()
		maps.Values(m.items)(yield)
	}
}

// Err says why the values may be out of date, and is nil while they are followed.
func (m *Mirror[T]) Err() error {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return m.err
}

// Fault is Err without the errors that pass. While the API server is away, the last values are the best there are.
func (m *Mirror[T]) Fault() error {
	m.mu.RLock()
	defer m.mu.RUnlock()
	if !m.listed || errors.Is(m.err, ErrNotRead) || apierrors.IsForbidden(m.err) || apierrors.IsNotFound(m.err) {
		return m.err
	}
	return nil
}

// Listed reports whether the Mirror has ever been filled.
func (m *Mirror[T]) Listed() bool {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return m.listed
}

// Relist reads everything again, for when what matters has changed.
func (m *Mirror[T]) Relist() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.restart()
	if m.err == nil {
		m.err = ErrNotRead
	}
}

func (m *Mirror[T]) put(name string, after *T) {
	m.mu.Lock()
	before := m.items[name]
	if after == nil {
		delete(m.items, name)
	} else {
		m.items[name] = after
	}
	m.mu.Unlock()
	if !reflect.DeepEqual(before, after) {
		m.handlers.Changed(before, after)
	}
}

// replace takes a list, unless Relist has ended its attempt meanwhile.
func (m *Mirror[T]) replace(attempt context.Context, items map[string]*T) {
	m.mu.Lock()
	if attempt.Err() != nil {
		m.mu.Unlock()
		return
	}
	previous, first := m.items, !m.listed
	m.items, m.listed, m.err = items, true, nil
	m.mu.Unlock()
	for name, before := range previous {
		if items[name] == nil {
			m.handlers.Changed(before, nil)
		}
	}
	for name, after := range items {
		if !first && !reflect.DeepEqual(previous[name], after) {
			m.handlers.Changed(previous[name], after)
		}
	}
	m.handlers.Refreshed()
}

// setErr reports whether the Mirror went from working to failing, or back.
func (m *Mirror[T]) setErr(attempt context.Context, err error) (flipped bool) {
	m.mu.Lock()
	previous := m.err
	if attempt.Err() == nil {
		m.err = err
	}
	current := m.err
	m.mu.Unlock()
	if message(previous) == message(current) {
		return false
	}
	m.handlers.Refreshed()
	return previous == nil || current == nil || errors.Is(previous, ErrNotRead)
}

func message(err error) string {
	if err == nil {
		return ""
	}
	return err.Error()
}
