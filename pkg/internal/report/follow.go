package report

import (
	"context"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/psm-project/psm/pkg/internal/desired"
	"github.com/psm-project/psm/pkg/internal/kube"
	"github.com/psm-project/psm/pkg/internal/state"
	"github.com/psm-project/psm/pkg/internal/watch"
)

// recheck is the polling period. Polling is needed because a Lease expires without a watch event.
const recheck = 2 * time.Second

// Follow calls done with the report, now and after each possible change, until done returns true. It returns false if ctx ends first.
func (s Search) Follow(ctx context.Context, c *kube.Client, done func(*Report, error) bool) bool {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	changes := desired.NewLatest[struct{}](nil)
	versions := watch.New(watch.NewCache(ctx, c), watch.Kind[*metav1.PartialObjectMetadata, string]{
		Name: "ConfigMap", List: kube.MetadataList(kube.ConfigMapKind), Labels: watch.Selector(state.WithoutRevisions),
		Keep: func(cm *metav1.PartialObjectMetadata, _ *string) *string { return new(cm.ResourceVersion) },
	}, watch.OnAnyChange[string](func() { changes.Publish(nil) }))
	for {
		r, err := s.Read(ctx, c)
		if ctx.Err() != nil {
			return false
		}
		if done(r, err) {
			return true
		}
		if err == nil {
			versions.Use(r.namespaces()...)
		}
		select {
		case <-changes.Changed():
		case <-time.After(recheck):
		case <-ctx.Done():
		}
	}
}

func (r *Report) namespaces() []string {
	var namespaces []string
	if r.Namespace != "" {
		namespaces = append(namespaces, r.Namespace)
	}
	for _, i := range r.Instances {
		namespaces = append(namespaces, i.Namespace)
	}
	return namespaces
}
