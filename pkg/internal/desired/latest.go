package desired

import "sync/atomic"

// Latest hands the newest of a series of read-only values from one goroutine to others.
type Latest[T any] struct {
	value   atomic.Pointer[T]
	changed chan struct{}
}

// NewLatest starts with value, which may be nil.
func NewLatest[T any](value *T) *Latest[T] {
	l := &Latest[T]{changed: make(chan struct{}, 1)}
	l.value.Store(value)
	return l
}

// Get returns the newest value.
func (l *Latest[T]) Get() *T { return l.value.Load() }

// Publish replaces the value. It never blocks.
func (l *Latest[T]) Publish(value *T) {
	l.value.Store(value)
	select {
	case l.changed <- struct{}{}:
	default:
	}
}

// Changed signals, to one reader, that the value may be new.
func (l *Latest[T]) Changed() <-chan struct{} { return l.changed }
