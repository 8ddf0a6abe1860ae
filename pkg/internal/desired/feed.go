package desired

import "sync/atomic"

// Feed hands the newest Set from whoever reads the manifests to whoever enforces them.
type Feed struct {
	set     atomic.Pointer[Set]
	changed chan struct{}
}

// NewFeed starts with set.
func NewFeed(set *Set) *Feed {
	f := &Feed{changed: make(chan struct{}, 1)}
	f.set.Store(set)
	return f
}

// Current returns the newest Set.
func (f *Feed) Current() *Set { return f.set.Load() }

// Publish replaces the Set. It never blocks.
func (f *Feed) Publish(set *Set) {
	f.set.Store(set)
	select {
	case f.changed <- struct{}{}:
	default:
	}
}

// Changed signals, to one reader, that Current may be new.
func (f *Feed) Changed() <-chan struct{} { return f.changed }
