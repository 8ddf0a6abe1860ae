package watch

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/go-logr/logr"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	apiwatch "k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

const (
	// probePeriod is how often psm asks for an API that the cluster does not serve.
	probePeriod = 8 * time.Second
	// optionalPeriod is how often it asks for an optional kind that it may not watch.
	optionalPeriod = time.Minute
	// healthyWatch is how long a watch must last for its end to start the backoff anew.
	healthyWatch = 10 * time.Second
)

// reconnect is short, because nothing is repaired until the watch is back.
var reconnect = wait.Backoff{Duration: 100 * time.Millisecond, Factor: 2, Jitter: 0.2, Steps: 10, Cap: 4 * time.Second}

// errInterrupted ends a Reflector whose watch broke off. The server may since have been restored
// from a backup, and it answers a watch from a resourceVersion in its future with silence.
var errInterrupted = errors.New("the watch was interrupted")

// follow runs client-go's Reflector again and again until the stream is stopped.
func (m *Informer[T]) follow(s *stream) {
	defer m.cache.track(s)()
	blindness := time.AfterFunc(s.blindAfter, func() {
		if s.ctx.Err() == nil && s.state(true).Phase == Unreadable {
			m.refreshed(s)
		}
	})
	defer blindness.Stop()
	s.markDown()
	quiet := m.cache.log().V(1) // client-go remarks on every ordinary end of a watch
	for backoff := reconnect; s.ctx.Err() == nil; {
		started, f := time.Now(), &follower[T]{informer: m, stream: s}
		lw := cache.ToListWatcherWithWatchListSemantics(&cache.ListWatch{ListWithContextFunc: f.list, WatchFuncWithContext: f.watch}, f)
		reflector := cache.NewReflectorWithOptions(lw, nil, f, cache.ReflectorOptions{Name: s.kind, Logger: &quiet, Backoff: new(reconnect)})
		err := reflector.ListAndWatchWithContext(logr.NewContext(s.ctx, quiet))
		if s.markDown() {
			blindness.Reset(s.blindAfter)
		}
		if time.Since(started) > healthyWatch {
			backoff = reconnect
		}
		delay := backoff.Step()
		switch {
		case m.refusesSharing(s, err):
			m.narrow(s)
		case apierrors.IsNotFound(err):
			delay = probePeriod
		case apierrors.IsForbidden(err) && s.optional:
			delay = optionalPeriod
		}
		select {
		case <-s.ctx.Done():
		case <-time.After(delay):
		}
	}
}

// refusesSharing reports whether err forbids a watch that stood in for several, and remembers that.
func (m *Informer[T]) refusesSharing(s *stream, err error) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	refused := apierrors.IsForbidden(err) && s.scope == "" && !m.wanted[""]
	m.sharingRefused = m.sharingRefused || refused
	return refused
}

// follower lends an Informer to one run of a Reflector.
type follower[T any] struct {
	informer *Informer[T]
	stream   *stream
	// expires is when the server ends the open watch by itself.
	expires time.Time
}

// list hands the Reflector no items, which it would hold all at once.
func (f *follower[T]) list(ctx context.Context, _ metav1.ListOptions) (runtime.Object, error) {
	err := f.informer.relist(ctx, f.stream)
	return &metav1.List{ListMeta: metav1.ListMeta{ResourceVersion: f.stream.position()}}, err
}

func (f *follower[T]) watch(ctx context.Context, options metav1.ListOptions) (apiwatch.Interface, error) {
	if time.Now().Before(f.expires) {
		return nil, errInterrupted
	}
	const margin = 2 * time.Second
	f.expires = time.Now().Add(time.Duration(ptr.Deref(options.TimeoutSeconds, 0))*time.Second - margin)
	selection := f.informer.selection(f.stream)
	selection.Raw = &options
	w, err := f.informer.cache.client.Watch(ctx, f.informer.newList(), &selection)
	if !apierrors.IsResourceExpired(err) && !apierrors.IsGone(err) && !f.informer.refusesSharing(f.stream, err) {
		f.informer.report(f.stream, err)
	}
	return w, err
}

// IsWatchListSemanticsUnSupported keeps the Reflector from streaming the list into a store of its own.
func (*follower[T]) IsWatchListSemanticsUnSupported() bool { return true }

// Replace, Resync, Add, Update and Delete are cache.ReflectorStore.
func (*follower[T]) Replace([]any, string) error { return nil }
func (*follower[T]) Resync() error               { return nil }
func (f *follower[T]) Add(object any) error      { return f.put(apiwatch.Added, object) }
func (f *follower[T]) Update(object any) error   { return f.put(apiwatch.Modified, object) }
func (f *follower[T]) Delete(object any) error   { return f.put(apiwatch.Deleted, object) }

func (f *follower[T]) put(event apiwatch.EventType, payload any) error {
	object, ok := payload.(client.Object)
	if !ok {
		return fmt.Errorf("the watch of %s sent a %T", f.stream.kind, payload)
	}
	m, key, version := f.informer, client.ObjectKeyFromObject(object), object.GetResourceVersion()
	// Observe takes an object that is absent at the stream's position for deleted, so that may pass only a version that is stored.
	if event == apiwatch.Deleted {
		f.stream.advance(version)
	} else {
		defer f.stream.advance(version)
	}
	next := item[T]{version: version}
	if event != apiwatch.Deleted {
		if !m.keeps(key.Namespace) || m.versionOf(key) == version {
			return nil
		}
		next.value = m.kind.Keep(object, m.Get(key))
	}
	m.update(key, next, func(held item[T]) bool {
		observed := event != apiwatch.Deleted && held.version == version // while Keep ran
		return f.stream.ctx.Err() == nil && m.holds(key.Namespace) && !observed && !older(version, held.version)
	})
	return nil
}

// versionOf spares reducing an object again when the watch brings a write that Observe has taken.
func (m *Informer[T]) versionOf(key client.ObjectKey) string {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return m.items[key.Namespace][key.Name].version
}

func (m *Informer[T]) keeps(namespace string) bool {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return m.holds(namespace)
}

// report records the outcome of a request, and logs the beginning and the end of a fault.
func (m *Informer[T]) report(s *stream, err error) {
	if s.ctx.Err() != nil {
		return
	}
	before, after := s.setErr(err)
	if fmt.Sprint(before) == fmt.Sprint(after) {
		return
	}
	m.refreshed(s)
	switch log := m.cache.log().WithValues("kind", s.kind, "namespace", s.scope); {
	case after == nil:
		log.Info("Watching again")
	case before != nil:
	case apierrors.IsNotFound(after):
		log.Info("The cluster does not serve this API; checking for it regularly")
	case apierrors.IsForbidden(after) && s.optional:
		log.Info("Going on without a kind that psm may not list and watch; grant that for what rests on it")
	default:
		log.Error(after, "Cannot watch; retrying")
	}
}

func (m *Informer[T]) refreshed(s *stream) {
	for _, namespace := range m.namespacesOf(s) {
		m.handlers.Refreshed(namespace)
	}
}
