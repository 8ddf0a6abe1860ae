package watch_test

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/psm-project/psm/pkg/internal/kube/kubetest"
	"github.com/psm-project/psm/pkg/internal/watch"
	"github.com/psm-project/psm/test/harness"
)

func TestMain(m *testing.M) { kubetest.Main(m) }

type kind = watch.Kind[*corev1.ConfigMap, string]

type option func(*kind)

func selected(k *kind)    { k.Labels = watch.Selector("watched") }
func optional(k *kind)    { k.Optional = true }
func changesOnly(k *kind) { k.ChangesOnly = true }

// world caches the key "value" of ConfigMaps, and notes what the handlers hear.
type world struct {
	*kubetest.World
	*watch.Informer[string]
	cache *watch.Cache
	stop  context.CancelFunc

	mu      sync.Mutex
	changes []string
	phases  []watch.Phase
}

func newWorld(t *testing.T, options ...option) *world {
	t.Parallel()
	return newWorldOf(t, watch.NewCache, options...)
}

func newWorldOf(t *testing.T, newCache func(context.Context, client.WithWatch) *watch.Cache, options ...option) *world {
	w := &world{World: kubetest.New(t)}
	ctx, stop := context.WithCancel(t.Context())
	w.cache, w.stop = newCache(ctx, w.Client), stop
	k := kind{Name: "ConfigMap", List: &corev1.ConfigMapList{}, Index: func(value *string) []string { return strings.Fields(*value) }}
	k.Keep = func(cm *corev1.ConfigMap, _ *string) *string {
		if value, found := cm.Data["value"]; found {
			return &value
		}
		return nil
	}
	for _, option := range options {
		option(&k)
	}
	w.Informer = watch.New(w.cache, k, watch.Handlers[string]{
		Changed: func(before, after *string) {
			w.mu.Lock()
			defer w.mu.Unlock()
			w.changes = append(w.changes, ptr.Deref(before, "")+">"+ptr.Deref(after, ""))
		},
		Refreshed: func(namespace string) {
			w.mu.Lock()
			defer w.mu.Unlock()
			w.phases = append(w.phases, w.State(namespace).Phase)
		},
	})
	return w
}

func (w *world) put(namespace, name, value string) *corev1.ConfigMap {
	cm := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name}, Data: map[string]string{"value": value}}
	if err := w.Cluster.Update(w.Context(), cm); err != nil {
		w.Create(cm)
	}
	return cm
}

// namespaces makes that many, each with a ConfigMap whose value is the namespace.
func (w *world) namespaces(count int) (names []string) {
	for i := range count {
		name := fmt.Sprint(w.Namespace, "-", i)
		w.Create(&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}})
		w.put(name, "a", name)
		names = append(names, name)
	}
	return names
}

func values(held []*string) string {
	var all []string
	for _, value := range held {
		all = append(all, *value)
	}
	return strings.Join(all, ",")
}

func (w *world) awaitValues(namespace, want string) {
	w.Helper()
	harness.Eventually(w, func(c *assert.CollectT) {
		assert.Equal(c, watch.Current, w.State(namespace).Phase)
		assert.Equal(c, want, values(w.In(namespace)))
	})
}

func (w *world) awaitChanges(want ...string) {
	w.Helper()
	harness.Eventually(w, func(c *assert.CollectT) {
		w.mu.Lock()
		defer w.mu.Unlock()
		assert.ElementsMatch(c, want, w.changes)
	})
}

// awaitPhase waits for the handler to have heard of it, since nothing else would wake a controller.
func (w *world) awaitPhase(want watch.Phase) watch.State {
	w.Helper()
	harness.Until(w, func() bool {
		w.mu.Lock()
		defer w.mu.Unlock()
		return len(w.phases) > 0 && w.phases[len(w.phases)-1] == want
	}, "the handler does not hear of phase %d", want)
	return w.State(w.Namespace)
}

// holdWatches keeps every watch from reaching the server. open counts those that their client has not ended.
func (w *world) holdWatches() (open *atomic.Int32) {
	open = &atomic.Int32{}
	w.Proxy.Inject(func(ctx context.Context, r harness.Request) int {
		if r.Watches() {
			open.Add(1)
			defer open.Add(-1)
			<-ctx.Done()
		}
		return 0
	})
	return open
}

func clusterWide(r harness.Request) bool { return !r.Of("namespaces") }

func TestMirrorFollowsChanges(t *testing.T) {
	w := newWorld(t)
	a := w.put(w.Namespace, "a", "red")
	w.Create(&corev1.ConfigMap{ObjectMeta: w.Meta("irrelevant")})
	assert.Equal(t, watch.State{Phase: watch.Pending}, w.State(w.Namespace))
	w.Use(w.Namespace)
	w.awaitValues(w.Namespace, "red")

	w.put(w.Namespace, "b", "red blue")
	w.awaitChanges(">red blue")
	assert.Equal(t, "red,red blue", values(w.Lookup("blue", "red")))

	w.Patch(a, `{"data": {"other": "a change that is not kept"}}`)
	w.put(w.Namespace, "b", "green")
	w.Delete(a)
	w.awaitChanges(">red blue", "red blue>green", "red>")
	assert.Empty(t, w.Lookup("blue", "red"))
	assert.Equal(t, map[string]int{"ConfigMap": 0}, w.cache.Blind())
}

func TestWatchesEndWithTheNeedForThem(t *testing.T) {
	w := newWorld(t)
	names, open := w.namespaces(2), w.holdWatches()
	for _, wanted := range [][]string{names, names[1:], nil, names[:1]} {
		w.Use(wanted...)
		harness.Until(t, func() bool { return int(open.Load()) == len(wanted) }, "there is not one watch for each of %v", wanted)
		for _, name := range names {
			if slices.Contains(wanted, name) {
				w.awaitValues(name, name)
			} else {
				assert.Empty(t, w.Lookup(name))
				assert.Equal(t, watch.Pending, w.State(name).Phase)
			}
		}
	}
	w.stop()
	harness.Until(t, func() bool { return open.Load() == 0 && len(w.cache.Blind()) == 0 }, "a watch outlives the cache")
	assert.Equal(t, names[0], values(w.In(names[0])))
}

func TestManyNamespacesShareOneWatch(t *testing.T) {
	w := newWorld(t)
	names := w.namespaces(6)
	w.Use(names[:5]...)
	w.awaitValues(names[4], names[4])
	w.put(names[5], "a", "unwanted")
	w.put(names[0], "a", "wanted")
	w.awaitChanges(names[0] + ">wanted")
	assert.Empty(t, w.In(names[5]))
	assert.Len(t, w.Proxy.Requests(kubetest.Any), 2, "one list and one watch")

	w.Use(names...)
	w.awaitValues(names[5], "unwanted")

	w.Use(names[0])
	w.put(names[0], "a", "narrow")
	w.awaitChanges(names[0]+">wanted", "wanted>narrow")
	assert.Empty(t, w.In(names[1]))
}

func TestForbiddenSharedWatchFallsBack(t *testing.T) {
	for name, refused := range map[string]func(harness.Request) bool{
		"list and watch": clusterWide,
		"only the watch": func(r harness.Request) bool { return clusterWide(r) && r.Watches() },
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			names := w.namespaces(5)
			w.Proxy.Refuse(http.StatusForbidden, refused)
			w.Use(names...)
			for _, name := range names {
				w.put(name, "a", "new")
				w.awaitValues(name, "new")
			}
			harness.Until(t, func() bool { return len(w.Proxy.Requests(harness.Request.Watches)) >= len(names) }, "a namespace has no watch")
			w.mu.Lock()
			defer w.mu.Unlock()
			assert.NotContains(t, w.phases, watch.Unreadable, "a refusal that the fallback makes up for is no fault")
		})
	}
}

func TestOwnObjectsAreKnownBeforeTheirNamespaceIsWanted(t *testing.T) {
	w := newWorld(t, func(k *kind) { k.OwnObjects, k.Labels = true, watch.Selector("own") })
	other := w.namespaces(1)[0]
	w.Patch(w.put(other, "a", "own"), `{"metadata": {"labels": {"own": "yes"}}}`)
	w.Use(w.Namespace)
	w.awaitValues(w.Namespace, "")
	w.Use(w.Namespace, other)
	assert.Equal(t, watch.Current, w.State(other).Phase)
	assert.Equal(t, "own", values(w.In(other)))
}

func TestChangesOnlySkipsWhatExists(t *testing.T) {
	w := newWorld(t, changesOnly)
	w.put(w.Namespace, "a", "old")
	w.Use(w.Namespace)
	w.awaitPhase(watch.Current)
	w.put(w.Namespace, "b", "new")
	w.awaitValues(w.Namespace, "new")
}

func TestSnapshotListsOnceAndNeverWatches(t *testing.T) {
	w := newWorldOf(t, watch.NewSnapshot)
	names := w.namespaces(5)
	w.Proxy.Refuse(http.StatusForbidden, func(r harness.Request) bool { return clusterWide(r) || r.Of(names[0]) })
	w.Use(names...)
	assert.True(t, apierrors.IsForbidden(w.State(names[0]).Fault()))
	for _, name := range names[1:] {
		assert.True(t, w.State(name).Usable())
		assert.Equal(t, name, values(w.In(name)))
	}
	assert.Empty(t, w.Proxy.Requests(harness.Request.Watches))
}

func TestFirstListFails(t *testing.T) {
	for name, test := range map[string]struct {
		status  int
		options []option
		phase   watch.Phase
		blind   int
	}{
		"not served":                {status: http.StatusNotFound, phase: watch.NotServed},
		"forbidden":                 {status: http.StatusForbidden, phase: watch.Unreadable, blind: 1},
		"forbidden, of an optional": {status: http.StatusForbidden, options: []option{optional}, phase: watch.Unreadable},
		"broken, of an optional":    {status: http.StatusInternalServerError, options: []option{optional}, phase: watch.Unreadable, blind: 1},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, test.options...)
			w.cache.SetBlindAfter(time.Nanosecond)
			w.Proxy.Refuse(test.status, kubetest.Any)
			w.Use(w.Namespace)
			harness.Eventually(t, func(c *assert.CollectT) { assert.ErrorContains(c, w.State(w.Namespace).Fault(), "injected fault") })
			assert.False(t, w.awaitPhase(test.phase).Usable())
			assert.Equal(t, map[string]int{"ConfigMap": test.blind}, w.cache.Blind())
		})
	}
}

func TestLastingFaultIsBlindness(t *testing.T) {
	for name, test := range map[string]struct {
		fault harness.Fault
		cause string
	}{
		"errors":  {func(context.Context, harness.Request) int { return http.StatusInternalServerError }, "injected fault"},
		"silence": {func(ctx context.Context, _ harness.Request) int { <-ctx.Done(); return 0 }, "does not answer"},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			w.cache.SetBlindAfter(time.Second)
			w.Use(w.Namespace)
			w.awaitPhase(watch.Current)
			w.put(w.Namespace, "a", "before")
			w.awaitValues(w.Namespace, "before")

			w.Proxy.Inject(test.fault)
			w.Proxy.DropConnections()
			require.ErrorContains(t, w.awaitPhase(watch.Unreadable).Fault(), test.cause)
			assert.Equal(t, map[string]int{"ConfigMap": 1}, w.cache.Blind())

			w.put(w.Namespace, "a", "after")
			w.Proxy.Inject(nil)
			w.Proxy.DropConnections()
			w.awaitPhase(watch.Current)
			w.awaitChanges(">before", "before>after")
			assert.Equal(t, map[string]int{"ConfigMap": 0}, w.cache.Blind())
		})
	}
}

func TestBriefFaultKeepsTheValuesUsable(t *testing.T) {
	w := newWorld(t)
	w.Use(w.Namespace)
	w.awaitPhase(watch.Current)
	a := w.put(w.Namespace, "a", "kept")
	w.awaitChanges(">kept")
	w.Proxy.Refuse(http.StatusInternalServerError, kubetest.Any)
	w.Proxy.DropConnections()
	require.NoError(t, w.awaitPhase(watch.Retrying).Fault())
	w.Delete(a)
	assert.Equal(t, "kept", values(w.In(w.Namespace)))
	w.Proxy.Inject(nil)
	w.awaitChanges(">kept", "kept>")
}

func TestResourceVersionsGoBack(t *testing.T) {
	w := newWorld(t)
	w.Use(w.Namespace)
	w.awaitPhase(watch.Current)
	lost := w.put(w.Namespace, "a", "restored")
	w.awaitChanges(">restored")
	// After a restore of etcd, the informer holds a version that the server has never reached.
	lost.ResourceVersion, lost.Data["value"] = "999999999", "lost"
	w.Observe(lost)
	require.Equal(t, "lost", values(w.In(w.Namespace)))

	w.Proxy.DropConnections()
	w.awaitValues(w.Namespace, "restored")
	w.put(w.Namespace, "a", "later")
	w.awaitValues(w.Namespace, "later")
}

func TestObserveNeverGoesBack(t *testing.T) {
	w := newWorld(t)
	deleted := w.put(w.Namespace, "deleted", "deleted")
	w.Delete(deleted)
	w.holdWatches()
	w.Observe(w.put(w.Namespace, "a", "unwanted"))
	assert.Empty(t, w.In(w.Namespace))
	w.Use(w.Namespace)
	w.awaitValues(w.Namespace, "unwanted")

	first, second := w.put(w.Namespace, "a", "first"), w.put(w.Namespace, "a", "second")
	for _, answer := range []*corev1.ConfigMap{second, first, deleted, w.put(w.Namespace, "b", "new")} {
		w.Observe(answer)
	}
	assert.Equal(t, "second,new", values(w.In(w.Namespace)))
	w.awaitChanges("unwanted>second", ">new")
}

func TestRefreshReadsOutsideTheSelector(t *testing.T) {
	w := newWorld(t, selected)
	inside, outside := w.put(w.Namespace, "a", "inside"), w.put(w.Namespace, "b", "outside")
	w.Patch(inside, `{"metadata": {"labels": {"watched": "yes"}}}`)
	w.holdWatches()
	w.Use(w.Namespace)
	w.awaitValues(w.Namespace, "inside")
	require.NoError(t, w.Refresh(t.Context(), w.Key("b")))
	assert.Equal(t, "inside,outside", values(w.In(w.Namespace)))

	w.Delete(inside, outside)
	require.NoError(t, w.Refresh(t.Context(), w.Key("a")))
	require.NoError(t, w.Refresh(t.Context(), w.Key("b")))
	assert.Equal(t, "inside", values(w.In(w.Namespace)), "only a deletion that no watch will show is taken")
}
