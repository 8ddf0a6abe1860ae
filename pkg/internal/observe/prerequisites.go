package observe

import (
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/psm-project/psm/pkg/internal/desired"
	"github.com/psm-project/psm/pkg/internal/kube"
	"github.com/psm-project/psm/pkg/internal/watch"
)

// Prerequisites watches whether a few named objects exist. Only the embedded CSV has prerequisites, so the watches never stop.
type Prerequisites struct {
	cache   *watch.Cache
	changed func()

	mu        sync.Mutex
	informers map[desired.Prerequisite]*watch.Informer[struct{}]
}

// NewPrerequisites calls changed when a prerequisite may have been created or deleted.
func NewPrerequisites(cache *watch.Cache, changed func()) *Prerequisites {
	return &Prerequisites{cache: cache, changed: changed, informers: map[desired.Prerequisite]*watch.Informer[struct{}]{}}
}

// Follow starts watching the objects that are not watched yet.
func (p *Prerequisites) Follow(prerequisites []desired.Prerequisite) {
	kinds := map[string]schema.GroupVersionKind{
		"ServiceAccount": kube.ServiceAccountKind, "ClusterRole": kube.ClusterRoleKind, "ClusterRoleBinding": kube.ClusterRoleBindingKind,
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, object := range prerequisites {
		if p.informers[object] != nil {
			continue
		}
		p.informers[object] = watch.New(p.cache, watch.Kind[*metav1.PartialObjectMetadata, struct{}]{
			Name: object.Kind, List: kube.MetadataList(kinds[object.Kind]), Fields: watch.Named(object.Name),
			Keep: func(*metav1.PartialObjectMetadata, *struct{}) *struct{} { return &struct{}{} },
		}, watch.OnAnyChange[struct{}](p.changed))
		p.informers[object].Use(object.Namespace)
	}
}

// Exists reports whether a followed object exists. The answer counts only if the state is usable.
func (p *Prerequisites) Exists(object desired.Prerequisite) (bool, watch.State) {
	p.mu.Lock()
	defer p.mu.Unlock()
	informer := p.informers[object]
	return informer.Get(desired.Key{Namespace: object.Namespace, Name: object.Name}) != nil, informer.State(object.Namespace)
}
