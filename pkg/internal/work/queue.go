// Package work runs a function over a queue of keys, with priorities and capped retries.
package work

import (
	"context"
	"fmt"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/controller/priorityqueue"
)

const (
	firstRetry = 5 * time.Millisecond
	// longestRetry bounds how long psm stays behind once a fault has passed.
	longestRetry = 30 * time.Second

	priorityChange  = 0
	priorityBacklog = -100
)

// Handler works on one key. It asks for another turn after a delay, or with an
// error, after a backoff. It reports its own errors, as only it knows which are news.
type Handler[K comparable] func(ctx context.Context, key K) (again time.Duration, err error)

// Queue holds each key once, and gives it to one worker at a time.
type Queue[K comparable] struct {
	queue    priorityqueue.PriorityQueue[K]
	busy     atomic.Int32
	lastDone atomic.Int64
}

// NewQueue returns a queue that takes keys at once. Run must be called to release it.
func NewQueue[K comparable](name string) *Queue[K] {
	return &Queue[K]{queue: priorityqueue.New(name, func(o *priorityqueue.Opts[K]) {
		o.RateLimiter = workqueue.NewTypedItemExponentialFailureRateLimiter[K](firstRetry, longestRetry)
	})}
}

// Add queues keys because something about them changed.
func (q *Queue[K]) Add(keys ...K) { q.add(priorityChange, keys) }

// AddBacklog queues keys behind every change.
func (q *Queue[K]) AddBacklog(keys ...K) { q.add(priorityBacklog, keys) }

func (q *Queue[K]) add(priority int, keys []K) {
	if len(keys) > 0 {
		q.queue.AddWithOpts(priorityqueue.AddOpts{Priority: &priority}, keys...)
	}
}

// Waiting counts the keys that are due.
func (q *Queue[K]) Waiting() int { return q.queue.Len() }

// IdleFor reports whether no key has been worked on for d.
func (q *Queue[K]) IdleFor(d time.Duration) bool {
	return q.busy.Load() == 0 && time.Since(time.Unix(0, q.lastDone.Load())).Abs() >= d
}

// Run works until ctx ends, and returns when every worker has.
func (q *Queue[K]) Run(ctx context.Context, workers int, handle Handler[K]) {
	var running sync.WaitGroup
	for range workers {
		running.Go(func() {
			for {
				key, priority, shutDown := q.queue.GetWithPriority()
				if shutDown || ctx.Err() != nil {
					return
				}
				q.turn(ctx, key, priority, handle)
			}
		})
	}
	<-ctx.Done()
	q.queue.ShutDown()
	running.Wait()
}

func (q *Queue[K]) turn(ctx context.Context, key K, priority int, handle Handler[K]) {
	q.busy.Add(1)
	defer func() {
		q.lastDone.Store(time.Now().UnixNano())
		q.busy.Add(-1)
		q.queue.Done(key)
	}()
	again, err := survive(ctx, key, handle)
	if err != nil {
		q.queue.AddWithOpts(priorityqueue.AddOpts{RateLimited: true, Priority: &priority}, key)
		return
	}
	q.queue.Forget(key)
	if again > 0 {
		q.queue.AddWithOpts(priorityqueue.AddOpts{After: again, Priority: &priority}, key)
	}
}

// survive keeps a bug that one object triggers from stopping the work on all others.
func survive[K comparable](ctx context.Context, key K, handle Handler[K]) (again time.Duration, err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("panic: %v", cause)
			logr.FromContextOrDiscard(ctx).Error(err, "This is a bug in psm; please report it", "key", key, "stack", string(debug.Stack()))
		}
	}()
	return handle(ctx, key)
}

// Sooner returns the shorter of two delays, where zero or less means never.
func Sooner(a, b time.Duration) time.Duration {
	if a <= 0 || (b > 0 && b < a) {
		return max(b, 0)
	}
	return a
}
