package harness

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// GapWatch follows every change to a Deployment's pods.
type GapWatch struct {
	w          *World
	deployment *appsv1.Deployment

	mu   sync.Mutex
	pods map[types.UID]*corev1.Pod
	gaps []string
}

// WatchForGaps waits until a Deployment has a ready pod, and from then on records each time that it has none.
func (w *World) WatchForGaps(deployment string) *GapWatch {
	w.Helper()
	g := &GapWatch{w: w, deployment: &appsv1.Deployment{ObjectMeta: w.Meta(deployment)}}
	var version string
	Until(w, func() bool {
		g.pods, version = w.pods()
		return g.serves()
	}, "Deployment %s has no ready pod", deployment)
	require.True(w, w.Exists(g.deployment))
	changes, err := w.Cluster.Watch(w.Context(), &corev1.PodList{}, client.InNamespace(w.Namespace),
		&client.ListOptions{Raw: &metav1.ListOptions{ResourceVersion: version}})
	require.NoError(w, err)
	background(w, func(ctx context.Context) {
		defer context.AfterFunc(ctx, changes.Stop)()
		for change := range changes.ResultChan() {
			g.record(change)
		}
	})
	return g
}

// Gaps says, once the watch has caught up, whether the Deployment was deleted and when it lost its last ready pod. It is empty if neither happened.
func (g *GapWatch) Gaps() (gaps []string) {
	g.w.Helper()
	Until(g.w, func() bool {
		live, _ := g.w.pods()
		g.mu.Lock()
		defer g.mu.Unlock()
		gaps = slices.Clone(g.gaps)
		return maps.EqualFunc(live, g.pods, func(a, b *corev1.Pod) bool { return a.ResourceVersion == b.ResourceVersion })
	}, "the watch of pods does not catch up")
	if live := (&appsv1.Deployment{ObjectMeta: g.w.Meta(g.deployment.Name)}); !g.w.Exists(live) || live.UID != g.deployment.UID {
		gaps = append(gaps, fmt.Sprintf("Deployment %s was deleted", g.deployment.Name))
	}
	return gaps
}

func (g *GapWatch) record(change watch.Event) {
	pod, isPod := change.Object.(*corev1.Pod)
	if !isPod {
		return
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	served := g.serves()
	g.pods[pod.UID] = pod
	if change.Type == watch.Deleted {
		delete(g.pods, pod.UID)
	}
	if served && !g.serves() {
		g.gaps = append(g.gaps, fmt.Sprintf("no pod was ready after %s", pod.Name))
	}
}

func (g *GapWatch) serves() bool { return len(servingImages(g.pods, g.deployment.Name)) > 0 }

// Serving returns the images of a Deployment's ready pods, sorted and each once.
func (w *World) Serving(deployment string) []string {
	w.Helper()
	pods, _ := w.pods()
	return servingImages(pods, deployment)
}

func servingImages(pods map[types.UID]*corev1.Pod, deployment string) []string {
	var serving []string
	for _, pod := range pods {
		if isReady(pod) && pod.GenerateName == deployment+"-"+pod.Labels[appsv1.DefaultDeploymentUniqueLabelKey]+"-" {
			serving = append(serving, images(pod.Spec))
		}
	}
	slices.Sort(serving)
	return slices.Compact(serving)
}

func (w *World) pods() (_ map[types.UID]*corev1.Pod, resourceVersion string) {
	w.Helper()
	var list corev1.PodList
	require.NoError(w, w.Cluster.List(w.Context(), &list, client.InNamespace(w.Namespace)))
	pods := map[types.UID]*corev1.Pod{}
	for _, pod := range list.Items {
		pods[pod.UID] = &pod
	}
	return pods, list.ResourceVersion
}
