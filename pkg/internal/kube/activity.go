package kube

import (
	"sync/atomic"
	"time"
)

// Lull is the pause in writes that lets a repair reach those who watch the object before the API server gets more to do.
const Lull = 25 * time.Millisecond

const (
	// backlogWrites is how many writes at once show a backlog.
	backlogWrites = 3
	// backlogMemory bridges the moments in which all workers happen to be between two writes.
	backlogMemory = 4 * Lull
)

// Activity tracks the writes that enforce something, so that Events and status can stay out of their way. The zero value is ready.
type Activity struct {
	running               atomic.Int32
	lastDone, lastBacklog atomic.Int64
}

// Begin marks a write as under way, until the returned function is called.
func (a *Activity) Begin() (done func()) {
	if a.running.Add(1) >= backlogWrites {
		a.lastBacklog.Store(time.Now().UnixNano())
	}
	return func() {
		a.lastDone.Store(time.Now().UnixNano())
		a.running.Add(-1)
	}
}

// Defers reports whether a report that has been waiting since then should wait for another Lull.
// It gives way to a trickle of writes for a second, and to a backlog for as long as patience.
func (a *Activity) Defers(since time.Time, patience time.Duration) bool {
	within := func(moment *atomic.Int64, d time.Duration) bool {
		return time.Since(time.Unix(0, moment.Load())).Abs() < d
	}
	running, waited := a.running.Load(), time.Since(since)
	busy := running > 0 || within(&a.lastDone, Lull)
	backlog := running >= backlogWrites || within(&a.lastBacklog, backlogMemory)
	return waited < patience && (backlog || (busy && waited < time.Second))
}
