package kubetest

import (
	"sync"
	"time"

	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/yaml"

	"github.com/psm-project/psm/pkg/internal/bundle"
	"github.com/psm-project/psm/pkg/internal/desired"
	"github.com/psm-project/psm/pkg/internal/kube"
	"github.com/psm-project/psm/test/fixture"
)

// Bundle reads a fixture's bundle for the world's namespace, after which its package is named.
func (w *World) Bundle(options ...fixture.BundleOption) *desired.Revision {
	w.Helper()
	revision, _, err := bundle.Read(w.Namespace, fixture.NewBundle(w.Namespace, options...).FS(), bundle.Options{Namespace: w.Namespace})
	require.NoError(w, err)
	return revision
}

// Object creates an object in the world's namespace from YAML, as an administrator.
func (w *World) Object(kind schema.GroupVersionKind, name, fields string) *unstructured.Unstructured {
	w.Helper()
	object := kube.Unstructured(kind, w.Key(name))
	require.NoError(w, yaml.Unmarshal([]byte("{"+fields+"}"), &object.Object))
	object.SetName(name)
	object.SetNamespace(w.Namespace)
	w.Create(object)
	return object
}

// Deployment creates the one that OLM would make of a stored CSV.
func (w *World) Deployment(csv *fixture.CSV) *appsv1.Deployment {
	w.Helper()
	spec := csv.Spec.InstallStrategy.StrategySpec.DeploymentSpecs[0]
	deployment := &appsv1.Deployment{ObjectMeta: w.Meta(spec.Name), Spec: *spec.Spec.DeepCopy()}
	deployment.Labels = map[string]string{"olm.owner": csv.Name, "olm.deployment-spec-hash": "hash"}
	deployment.OwnerReferences = []metav1.OwnerReference{*metav1.NewControllerRef(csv, kube.CSVKind)}
	w.Create(deployment)
	return deployment
}

// Queue notes which components have been woken. The zero value is ready.
type Queue struct{ woken sync.Map }

// Add is part of observe.Queue.
func (q *Queue) Add(components ...desired.Key) {
	for _, key := range components {
		q.woken.Store(key, true)
	}
}

// AddBacklog is part of observe.Queue.
func (q *Queue) AddBacklog(components ...desired.Key) { q.Add(components...) }

// AddAfter is Add, at once.
func (q *Queue) AddAfter(_ time.Duration, components ...desired.Key) { q.Add(components...) }

// Take reports whether a component has been woken since it was last taken.
func (q *Queue) Take(component desired.Key) bool {
	_, woken := q.woken.LoadAndDelete(component)
	return woken
}
