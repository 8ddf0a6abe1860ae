package kube

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"time"

	"github.com/go-logr/logr"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
)

const (
	// probePeriod is how often psm asks for an API that the cluster does not serve.
	probePeriod = 8 * time.Second
	// A watch that lasted this long was healthy, and its end starts the backoff anew.
	healthyWatch = 10 * time.Second
)

// reconnect is short, because nothing is repaired until the watch is back.
var reconnect = wait.Backoff{Duration: 100 * time.Millisecond, Factor: 2, Jitter: 0.2, Steps: 10, Cap: 4 * time.Second}

// Source is something to mirror. A Query is one.
type Source[P metav1.Object] interface {
	List(ctx context.Context, visit func(P)) (resourceVersion string, err error)
	Watch(ctx context.Context, options metav1.ListOptions) (watch.Interface, error)
}

// Follow keeps m up to date until ctx ends. keep reduces an object to the
// value that is held, or to nil if it does not matter. what names the objects in the log.
func Follow[P metav1.Object, T any](ctx context.Context, m *Mirror[T], what string, source Source[P], keep func(P) *T) {
	backoff := reconnect
	for ctx.Err() == nil {
		attempt, cancel := context.WithCancel(ctx)
		m.mu.Lock()
		m.restart = cancel
		m.mu.Unlock()

		started := time.Now()
		f := &follower[P, T]{attempt: attempt, mirror: m, what: what, source: source, keep: keep}
		err := f.run()
		if time.Since(started) > healthyWatch {
			backoff = reconnect
		}
		if apierrors.IsNotFound(err) {
			Sleep(attempt, probePeriod)
		} else {
			Sleep(attempt, backoff.Step())
		}
		cancel()
	}
}

// follower lends one Mirror to client-go's Reflector, which knows the list and watch protocol.
type follower[P metav1.Object, T any] struct {
	attempt context.Context
	mirror  *Mirror[T]
	what    string
	source  Source[P]
	keep    func(P) *T
	listed  map[string]*T
}

func (f *follower[P, T]) run() error {
	logger := quiet(f.attempt)
	lw := cache.ToListWatcherWithWatchListSemantics(&cache.ListWatch{ListWithContextFunc: f.list, WatchFuncWithContext: f.watch}, f)
	reflector := cache.NewReflectorWithOptions(lw, nil, f, cache.ReflectorOptions{Name: f.what, Logger: &logger, Backoff: new(reconnect)})
	return reflector.ListAndWatchWithContext(logr.NewContext(f.attempt, logger))
}

// list hands the Reflector no items, which it would hold all at once. Replace picks up what was kept of them.
func (f *follower[P, T]) list(ctx context.Context, _ metav1.ListOptions) (runtime.Object, error) {
	f.listed = map[string]*T{}
	version, err := f.source.List(ctx, func(object P) {
		if value := f.keep(object); value != nil {
			f.listed[object.GetName()] = value
		}
	})
	if err != nil {
		f.report(err)
	}
	return &metav1.List{ListMeta: metav1.ListMeta{ResourceVersion: version}}, err
}

func (f *follower[P, T]) watch(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
	w, err := f.source.Watch(ctx, options)
	if !apierrors.IsResourceExpired(err) && !apierrors.IsGone(err) {
		f.report(err)
	}
	return w, err
}

func (f *follower[P, T]) report(err error) {
	// The URL has a random timeout in it, which would make every retry look like a new fault.
	if transport, ok := errors.AsType[*url.Error](err); ok {
		err = transport.Err
	}
	if !f.mirror.setErr(f.attempt, err) {
		return
	}
	switch log := logr.FromContextOrDiscard(f.attempt); {
	case err == nil:
		log.Info("Watching again", "objects", f.what)
	case apierrors.IsNotFound(err):
		log.Info("The cluster does not serve this API; checking for it regularly", "objects", f.what)
	default:
		log.Error(err, "Cannot watch; retrying", "objects", f.what)
	}
}

// IsWatchListSemanticsUnSupported keeps the Reflector from streaming the list into a store of its own.
func (f *follower[P, T]) IsWatchListSemanticsUnSupported() bool { return true }

// Replace, Add, Update, Delete and Resync are cache.ReflectorStore.
func (f *follower[P, T]) Replace([]any, string) error {
	f.mirror.replace(f.attempt, f.listed)
	return nil
}

func (f *follower[P, T]) Add(object any) error    { return f.put(object, f.keep) }
func (f *follower[P, T]) Update(object any) error { return f.put(object, f.keep) }
func (f *follower[P, T]) Delete(object any) error { return f.put(object, func(P) *T { return nil }) }
func (f *follower[P, T]) Resync() error           { return nil }

func (f *follower[P, T]) put(object any, keep func(P) *T) error {
	typed, ok := object.(P)
	if !ok {
		return fmt.Errorf("the watch of %s sent a %T", f.what, object)
	}
	f.mirror.put(typed.GetName(), keep(typed))
	return nil
}

// quiet leaves client-go's remarks on ordinary watch endings to the debug level.
func quiet(ctx context.Context) logr.Logger { return logr.FromContextOrDiscard(ctx).V(1) }
