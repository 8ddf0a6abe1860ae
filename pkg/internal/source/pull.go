package source

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/psm-project/psm/pkg/internal/image"
)

const firstRetry, longestRetry = time.Second, time.Minute

// pullKey identifies what specs share a pull of.
type pullKey struct {
	source string
	access accessKey
	// catalog and release are set for a bundle that is pulled once for each content of its catalog.
	catalog, release string
}

// fetchFunc returns known itself if the source has not changed.
type fetchFunc[T any] func(ctx context.Context, known *T) (*T, error)

// pull keeps one bundle or catalog up to date. Only state is shared with its goroutine.
type pull[T any] struct {
	fetch fetchFunc[T]
	// period is how often the source is checked for a change. It is zero for a source that cannot change.
	period  time.Duration
	created time.Time
	// state is nil until the first attempt has ended.
	state atomic.Pointer[pullState[T]]
	// done and cancel belong to the goroutine's context, and are nil until the goroutine starts.
	done          <-chan struct{}
	cancel        context.CancelFunc
	runningPeriod time.Duration
	// reported is the last state whose error was given as a warning.
	reported *pullState[T]
}

// pullState has both a value and an error when the source could not be checked again.
type pullState[T any] struct {
	value *T
	err   error
}

func isTransient(err error) bool {
	return err != nil && !errors.Is(err, image.ErrContent) && !errors.Is(err, image.ErrReference)
}

// pulls has the pulls that the last load wanted. The zero value is ready.
type pulls[T any] struct{ active, wanted map[pullKey]*pull[T] }

// want keeps a pull until the next load, and returns its state. The shortest period that any spec wants applies.
func (ps *pulls[T]) want(key pullKey, period time.Duration, fetch fetchFunc[T]) *pullState[T] {
	if ps.wanted == nil {
		ps.wanted = map[pullKey]*pull[T]{}
	}
	if ps.wanted[key] == nil {
		ps.wanted[key] = cmp.Or(ps.active[key], &pull[T]{fetch: fetch, created: time.Now()})
		ps.wanted[key].period = period
	}
	p := ps.wanted[key]
	p.period = min(p.period, period)
	return p.state.Load()
}

// endLoad stops the pulls that the load has not wanted, or has wanted with another period.
func (ps *pulls[T]) endLoad() {
	for key, p := range ps.active {
		if p.isRunning() && (ps.wanted[key] == nil || p.period != p.runningPeriod) {
			p.cancel()
		}
	}
	ps.active, ps.wanted = ps.wanted, nil
}

func (ps *pulls[T]) start(ctx context.Context, changed func()) {
	for _, p := range ps.active {
		if !p.isRunning() {
			pullCtx, cancel := context.WithCancel(ctx)
			p.done, p.cancel, p.runningPeriod = pullCtx.Done(), cancel, p.period
			go p.run(pullCtx, p.period, changed)
		}
	}
}

func (p *pull[T]) isRunning() bool {
	select {
	case <-p.done:
		return false
	default:
		return p.done != nil
	}
}

func (p *pull[T]) run(ctx context.Context, period time.Duration, changed func()) {
	for retry := firstRetry; ; {
		previous := cmp.Or(p.state.Load(), &pullState[T]{})
		if previous.value != nil && period == 0 {
			return
		}
		next := &pullState[T]{}
		next.value, next.err = p.fetch(ctx, previous.value)
		if ctx.Err() != nil {
			return
		}
		wait := cmp.Or(period, tagPeriod)
		if isTransient(next.err) {
			next.value, wait, retry = previous.value, min(retry, max(wait, firstRetry)), min(2*retry, longestRetry)
		} else {
			retry = firstRetry
		}
		if next.value != previous.value || fmt.Sprint(next.err) != fmt.Sprint(previous.err) {
			p.state.Store(next)
			changed()
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(wait):
		}
	}
}
