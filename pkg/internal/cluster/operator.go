package cluster

import (
	"context"
	"fmt"

	configv1 "github.com/openshift/api/config/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/psm-project/psm/pkg/internal/drift"
	"github.com/psm-project/psm/pkg/internal/kube"
)

// WatchClusterOperator follows one ClusterOperator.
func (c *Cluster) WatchClusterOperator(ctx context.Context, name string, changed func()) *kube.Mirror[configv1.ClusterOperator] {
	source := newConfigSource(c, "ClusterOperator", name, c.openshift.ClusterOperators(),
		func(l *configv1.ClusterOperatorList) []configv1.ClusterOperator { return l.Items })
	return follow(ctx, "ClusterOperator "+name, source, kube.Handlers[configv1.ClusterOperator]{Refreshed: changed},
		func(o *configv1.ClusterOperator) *configv1.ClusterOperator { return o })
}

// PutClusterOperator writes the whole status in one update, if it differs from live's. A nil live is created first.
func (c *Cluster) PutClusterOperator(ctx context.Context, name string, live *configv1.ClusterOperator, status configv1.ClusterOperatorStatus) error {
	ctx, cancel := context.WithTimeout(ctx, kube.RequestTimeout)
	defer cancel()
	var err error
	if live == nil {
		empty := &configv1.ClusterOperator{ObjectMeta: metav1.ObjectMeta{Name: name}}
		live, err = c.openshift.ClusterOperators().Create(ctx, empty, metav1.CreateOptions{FieldManager: drift.FieldManager})
	}
	if err == nil && !equality.Semantic.DeepEqual(live.Status, status) {
		live = live.DeepCopy()
		live.Status = status
		_, err = c.openshift.ClusterOperators().UpdateStatus(ctx, live, metav1.UpdateOptions{FieldManager: drift.FieldManager})
	}
	// After a lost race, the watch brings the newer object and with it another turn.
	if err != nil && !apierrors.IsConflict(err) && !apierrors.IsAlreadyExists(err) {
		return fmt.Errorf("write ClusterOperator %s: %w", name, err)
	}
	return nil
}
