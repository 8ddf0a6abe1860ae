package cluster

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/psm-project/psm/pkg/internal/desired"
	"github.com/psm-project/psm/pkg/internal/health"
	"github.com/psm-project/psm/pkg/internal/kube"
	"github.com/psm-project/psm/pkg/internal/work"
)

const onlyWarnings = "type=" + corev1.EventTypeWarning

// warnings holds the newest telling Event about each object that is under
// suspicion, and no other. An object's past Events are read once, when it comes
// under suspicion, and a watch adds the later ones. Expiry removes nothing.
type warnings struct {
	cluster   *Cluster
	namespace string
	changed   func(...desired.Key)
	unread    *work.Queue[types.UID]
	watch     *kube.Mirror[Exists]

	mu       sync.Mutex
	trails   map[types.UID]*trail
	suspects map[desired.Key][]types.UID
}

type trail struct {
	newest *health.Event
	err    error
	// askers are the components that suspect the object.
	askers map[desired.Key]bool
}

// fromNow is a Source that lists nothing.
type fromNow struct {
	kube.Query[corev1.Event, *corev1.Event]
}

func (s fromNow) List(ctx context.Context, _ func(*corev1.Event)) (string, error) { return s.Now(ctx) }

func (c *Cluster) watchWarnings(ctx context.Context, namespace string, changed func(...desired.Key)) *warnings {
	w := &warnings{
		cluster: c, namespace: namespace, changed: changed, unread: work.NewQueue[types.UID](""),
		trails: map[types.UID]*trail{}, suspects: map[desired.Key][]types.UID{},
	}
	w.watch = kube.NewMirror(kube.Handlers[Exists]{Refreshed: w.rereadAll})
	source := fromNow{kube.Select[corev1.Event](c.api, events, kube.Scope{Namespace: namespace, Fields: onlyWarnings})}
	go kube.Follow(ctx, w.watch, "Events in "+namespace, source, func(e *corev1.Event) *Exists {
		w.add(e)
		return nil
	})
	go w.unread.Run(ctx, 1, w.read)
	return w
}

// about sets a component's suspects, and returns what is known of them so far.
func (w *warnings) about(key desired.Key, suspects []types.UID) (map[types.UID]health.Event, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, uid := range w.suspects[key] {
		if t := w.trails[uid]; t != nil && !slices.Contains(suspects, uid) {
			if delete(t.askers, key); len(t.askers) == 0 {
				delete(w.trails, uid)
			}
		}
	}
	if w.suspects[key] = suspects; len(suspects) == 0 {
		delete(w.suspects, key)
	}
	found, err := map[types.UID]health.Event{}, w.watch.Err()
	for _, uid := range suspects {
		if w.trails[uid] == nil {
			w.trails[uid] = &trail{err: kube.ErrNotRead, askers: map[desired.Key]bool{}}
			w.unread.Add(uid)
		}
		t := w.trails[uid]
		t.askers[key], err = true, cmp.Or(err, t.err)
		if t.newest != nil {
			found[uid] = *t.newest
		}
	}
	return found, err
}

func (w *warnings) add(e *corev1.Event) {
	event, explains := health.EventOf(e)
	w.update(e.InvolvedObject.UID, func(t *trail) {
		if explains && (t.newest == nil || event.Supersedes(*t.newest)) {
			t.newest = &event
		}
	})
}

func (w *warnings) update(uid types.UID, change func(*trail)) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if t := w.trails[uid]; t != nil {
		change(t)
		w.changed(slices.Collect(maps.Keys(t.askers))...)
	}
}

// rereadAll closes the gap that a new watch leaves.
func (w *warnings) rereadAll() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.unread.Add(slices.Collect(maps.Keys(w.trails))...)
}

func (w *warnings) read(ctx context.Context, uid types.UID) (time.Duration, error) {
	w.mu.Lock()
	suspected := w.trails[uid] != nil
	w.mu.Unlock()
	if !suspected || errors.Is(w.watch.Err(), kube.ErrNotRead) {
		return 0, nil // rereadAll follows the start of the watch
	}
	scope := kube.Scope{Namespace: w.namespace, Fields: onlyWarnings + ",involvedObject.uid=" + string(uid)}
	_, err := kube.Select[corev1.Event](w.cluster.api, events, scope).List(ctx, w.add)
	w.update(uid, func(t *trail) { t.err = err })
	return 0, err
}
