package observe

import (
	"cmp"
	"context"
	"maps"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/psm-project/psm/pkg/internal/desired"
	"github.com/psm-project/psm/pkg/internal/health"
	"github.com/psm-project/psm/pkg/internal/watch"
)

// Warnings caches the newest Warning Event of each Suspect, even after the Event has expired.
// A small controller reads an object's past Events once, and a watch adds the later ones.
type Warnings struct {
	Unread watch.Source[Suspect]

	client   client.Reader
	queue    Queue
	informer *watch.Informer[struct{}]
	// suspects has the UIDs that each component asks about, and namespaces has their namespaces.
	suspects, namespaces watch.Interest

	mu     sync.Mutex
	newest map[types.UID]*warning
}

// Suspect is an object whose Events may explain a fault.
type Suspect struct {
	Namespace string
	UID       types.UID
}

type warning struct {
	namespace string
	event     *health.Event
	err       error
}

// NewWarnings watches a namespace's Events only while a component there has a fault.
func NewWarnings(cache *watch.Cache, c client.Reader, queue Queue) *Warnings {
	w := &Warnings{client: c, queue: queue, newest: map[types.UID]*warning{}}
	w.informer = watch.New(cache, watch.Kind[*corev1.Event, struct{}]{
		Name: "Event", List: &corev1.EventList{}, Fields: fields.OneTermEqualSelector("type", corev1.EventTypeWarning), ChangesOnly: true,
		Keep: func(e *corev1.Event, _ *struct{}) *struct{} {
			w.add(e)
			return nil
		},
	}, watch.Handlers[struct{}]{Refreshed: w.reread})
	w.namespaces.Changed, w.suspects.Changed = w.informer.Use, w.dropOthers
	return w
}

// Track sets the objects that a component asks about.
func (w *Warnings) Track(component desired.Key, suspects []types.UID) {
	var terms []string
	for _, uid := range suspects {
		terms = append(terms, string(uid))
	}
	w.suspects.Set(component, terms...)
	if len(suspects) == 0 {
		w.namespaces.Set(component)
		return
	}
	w.namespaces.Set(component, component.Namespace)
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, uid := range suspects {
		if w.newest[uid] == nil {
			w.newest[uid] = &warning{namespace: component.Namespace, err: health.ErrBeingRead}
			w.Unread.Add(Suspect{component.Namespace, uid})
		}
	}
}

// About returns the Events that have been read so far about tracked objects.
func (w *Warnings) About(namespace string, suspects []types.UID) (map[types.UID]health.Event, error) {
	found, err := map[types.UID]health.Event{}, w.informer.State(namespace).Err
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, uid := range suspects {
		known := cmp.Or(w.newest[uid], &warning{err: health.ErrBeingRead})
		err = cmp.Or(err, known.err)
		if known.event != nil {
			found[uid] = *known.event
		}
	}
	return found, err
}

// Reconcile reads the past Events of one object.
func (w *Warnings) Reconcile(ctx context.Context, suspect Suspect) (reconcile.Result, error) {
	if len(w.suspects.In(string(suspect.UID))) == 0 || !w.informer.State(suspect.Namespace).Usable() {
		return reconcile.Result{}, nil // reread follows the start of the watch
	}
	var events corev1.EventList
	err := w.client.List(ctx, &events, client.InNamespace(suspect.Namespace),
		client.MatchingFields{"type": corev1.EventTypeWarning, "involvedObject.uid": string(suspect.UID)})
	for i := range events.Items {
		w.add(&events.Items[i])
	}
	w.update(suspect.UID, func(known *warning) { known.err = err })
	return reconcile.Result{}, err
}

func (w *Warnings) add(e *corev1.Event) {
	event, explains := health.EventOf(e)
	w.update(e.InvolvedObject.UID, func(known *warning) {
		if explains && (known.event == nil || event.Supersedes(*known.event)) {
			known.event = &event
		}
	})
}

func (w *Warnings) update(uid types.UID, change func(*warning)) {
	w.mu.Lock()
	known := w.newest[uid]
	if known != nil {
		change(known)
	}
	w.mu.Unlock()
	if known != nil {
		w.queue.Add(w.suspects.In(string(uid))...)
	}
}

// reread lists past Events again, because a new watch misses those from before its start.
func (w *Warnings) reread(namespace string) {
	w.queue.AddBacklog(w.namespaces.In(namespace)...)
	w.mu.Lock()
	defer w.mu.Unlock()
	for uid, known := range w.newest {
		if known.namespace == namespace {
			w.Unread.Add(Suspect{namespace, uid})
		}
	}
}

func (w *Warnings) dropOthers(...string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	maps.DeleteFunc(w.newest, func(uid types.UID, _ *warning) bool { return len(w.suspects.In(string(uid))) == 0 })
}
