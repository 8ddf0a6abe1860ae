package soak

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	"sigs.k8s.io/controller-runtime/pkg/client"

	api "github.com/psm-project/psm/pkg/api/v1alpha1"
	"github.com/psm-project/psm/test/harness"
)

var (
	podKind     = corev1.SchemeGroupVersion.WithKind("Pod")
	csvKind     = v1alpha1.SchemeGroupVersion.WithKind(v1alpha1.ClusterServiceVersionKind)
	managedKind = schema.FromAPIVersionAndKind(api.GroupVersion.String(), "ManagedOperator")
	// originals leaves out OLM's copies of CSVs.
	originals, _ = labels.Parse("!" + v1alpha1.CopiedLabelKey)
)

// change is a write to a pod, a CSV or a ManagedOperator. Its type is empty for an object that was there when the watch began.
type change struct {
	*unstructured.Unstructured
	eventType watch.EventType
	seenAt    time.Time
}

// revisionOf returns etcd's revision, which orders the writes of all kinds.
func revisionOf(object interface{ GetResourceVersion() string }) int {
	revision, _ := strconv.Atoi(object.GetResourceVersion()) // the API server's are numbers
	return revision
}

// history has every change between two outages of the control plane, so that no state escapes the checks by being brief.
type history struct {
	*harness.World
	mu      sync.Mutex
	pending []change
	// reached has each watch's last revision, and live that of each object that exists.
	reached map[schema.GroupVersionKind]int
	live    map[schema.GroupVersionKind]map[types.UID]int
}

func watchHistory(w *harness.World) *history {
	h := &history{
		World: w, reached: map[schema.GroupVersionKind]int{}, live: map[schema.GroupVersionKind]map[types.UID]int{podKind: {}, csvKind: {}, managedKind: {}},
	}
	for kind := range h.live {
		list := listKind(w, kind)
		for _, object := range list.Items {
			h.record(&object, "")
		}
		changes, err := w.Cluster.Watch(w.Context(), list, &client.ListOptions{LabelSelector: originals,
			Raw: &metav1.ListOptions{ResourceVersion: list.GetResourceVersion()},
		})
		require.NoError(w, err)
		w.Cleanup(changes.Stop)
		go func() {
			for event := range changes.ResultChan() {
				if object, isObject := event.Object.(*unstructured.Unstructured); isObject && event.Type != watch.Error {
					h.record(object, event.Type)
				}
			}
		}()
	}
	return h
}

func listKind(w *harness.World, kind schema.GroupVersionKind) *unstructured.UnstructuredList {
	list := &unstructured.UnstructuredList{}
	list.SetGroupVersionKind(kind.GroupVersion().WithKind(kind.Kind + "List"))
	require.NoError(w, w.Cluster.List(w.Context(), list, client.MatchingLabelsSelector{Selector: originals}))
	return list
}

func (h *history) record(object *unstructured.Unstructured, eventType watch.EventType) {
	h.mu.Lock()
	defer h.mu.Unlock()
	kind, revision := object.GroupVersionKind(), revisionOf(object)
	h.pending = append(h.pending, change{object, eventType, time.Now()})
	h.reached[kind], h.live[kind][object.GetUID()] = max(h.reached[kind], revision), revision
	if eventType == watch.Deleted {
		delete(h.live[kind], object.GetUID())
	}
}

// take returns the changes up to now that it has not returned yet, in the order in which etcd stored them.
func (h *history) take() []change {
	now := 0
	for kind := range h.live {
		list := &metav1.PartialObjectMetadataList{}
		list.SetGroupVersionKind(kind.GroupVersion().WithKind(kind.Kind + "List"))
		require.NoError(h, h.Cluster.List(h.Context(), list, client.MatchingLabelsSelector{Selector: originals}))
		now = cmp.Or(now, revisionOf(list))
		harness.Until(h, func() bool { return h.hasReached(kind, list) }, "the watch of %s does not catch up", kind.Kind)
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	slices.SortFunc(h.pending, func(a, b change) int { return cmp.Compare(revisionOf(a), revisionOf(b)) })
	count, _ := slices.BinarySearchFunc(h.pending, now+1, func(c change, revision int) int { return cmp.Compare(revisionOf(c), revision) })
	taken := h.pending[:count]
	h.pending = h.pending[count:]
	return taken
}

func (h *history) hasReached(kind schema.GroupVersionKind, list *metav1.PartialObjectMetadataList) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	for uid, revision := range h.live[kind] {
		if revision <= revisionOf(list) && !slices.ContainsFunc(list.Items, func(o metav1.PartialObjectMetadata) bool { return o.GetUID() == uid }) {
			return false
		}
	}
	return !slices.ContainsFunc(list.Items, func(o metav1.PartialObjectMetadata) bool { return revisionOf(&o) > h.reached[kind] })
}

func decode[T any](t require.TestingT, object *unstructured.Unstructured) *T {
	typed := new(T)
	require.NoError(t, runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, typed))
	return typed
}

// checkHistory checks what must hold at every moment.
func (y *year) checkHistory() {
	for _, c := range y.history.take() {
		name := c.GetName()
		p := y.products[slices.IndexFunc(y.products, func(p *product) bool {
			return name == p.name || strings.HasPrefix(name, p.name+".") || strings.HasPrefix(name, p.name+"-")
		})]
		switch c.GroupVersionKind() {
		case podKind:
			y.checkPod(p, c)
		case csvKind:
			y.checkAdmitted(p, c)
		case managedKind:
			y.checkReady(p, c)
		}
		y.stopIfFailed(p)
	}
}

func (y *year) serves(p *product) bool {
	for _, owner := range y.readyPods {
		if owner == p {
			return true
		}
	}
	return false
}

func (y *year) checkPod(p *product, c change) {
	pod, served := decode[corev1.Pod](y, c.Unstructured), y.serves(p)
	r := p.release(pod.Spec.Containers[0].Image)
	assert.True(y, r.tried || c.eventType == "", "%s has a pod of %s, and never had its CSV", p.name, r.version())
	isReady := slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	})
	switch {
	case !isReady || c.eventType == watch.Deleted:
		delete(y.readyPods, pod.UID)
	case y.readyPods[pod.UID] == nil:
		y.readyPods[pod.UID], p.served = p, append(p.served, r)
	}
	assert.False(y, served && !y.serves(p) && !p.removed, "%s lost its last serving pod, %s of %s", p.name, pod.Name, r.version())
}

// checkAdmitted checks a release when it gets its first CSV, which is what lets it run.
func (y *year) checkAdmitted(p *product, c change) {
	r := p.release(c.GetName())
	if r.tried {
		return
	}
	r.tried = true
	story := p.name + " runs " + r.version()
	assert.NotEqual(y, unsigned, r.trait, "%s, which is unsigned", story)
	assert.Less(y, r.number, p.allowed, "%s, which is outside the range", story)
	if p.served == nil {
		return
	}
	// After a rollback, psm goes on from a release that is not the last to have served.
	isFree := slices.ContainsFunc(p.served, func(from *catalogRelease) bool { return !p.needsApproval(from, r) })
	assert.True(y, r.approved || isFree, "%s, without an approval", story)
	// psm stores times in whole seconds.
	assert.Greater(y, c.seenAt.Sub(r.publishedAt), p.minAge-time.Second, "%s, before minAge", story)
}

// checkReady checks each status that psm writes. Nothing can correct a status while psm is down.
func (y *year) checkReady(p *product, c change) {
	status := decode[api.ManagedOperator](y, c.Unstructured).Status
	if upToDate := meta.FindStatusCondition(status.Conditions, "UpToDate"); upToDate != nil {
		y.reasons[upToDate.Reason]++
	}
	switch {
	case c.eventType == "":
	case !meta.IsStatusConditionTrue(status.Conditions, api.ConditionReady):
		p.unnoticed = p.unnoticed && y.serves(p)
	default:
		assert.True(y, y.serves(p) || p.unnoticed, "%s is Ready and has no ready pod: %+v", p.name, status)
		assert.NotEqual(y, neverReady, p.release(status.Version).trait, "%s is Ready at a release that cannot run: %+v", p.name, status)
	}
}
