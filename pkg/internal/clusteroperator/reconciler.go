// Package clusteroperator maintains a ClusterOperator, as the cluster-version operator expects it.
package clusteroperator

import (
	"context"
	"fmt"
	"time"

	"github.com/go-logr/logr"
	configv1 "github.com/openshift/api/config/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/psm-project/psm/pkg/internal/desired"
	"github.com/psm-project/psm/pkg/internal/drift"
	"github.com/psm-project/psm/pkg/internal/kube"
	"github.com/psm-project/psm/pkg/internal/store"
	"github.com/psm-project/psm/pkg/internal/watch"
)

const (
	// writeInterval is the least time between two writes. The changes meanwhile go out together.
	writeInterval = 500 * time.Millisecond
	// maxDelay is how long the status waits behind a backlog of other writes.
	maxDelay     = 15 * time.Second
	longestRetry = 30 * time.Second
)

// Reconciler sums up the components' statuses in one ClusterOperator.
type Reconciler struct {
	Client               *kube.Client
	Name, ReleaseVersion string
	Owner                desired.Owner
	Statuses             *store.Statuses
	Components           func() *desired.Components
	Writes               *kube.Activity
	// Queue is the controller's source. The caller adds to it whenever Statuses has changed.
	Queue watch.Source[struct{}]

	informer *watch.Informer[configv1.ClusterOperator]
	backoff  workqueue.TypedRateLimiter[struct{}]
	// The queue has one key, so that calls of Reconcile never overlap and these need no lock.
	waitingSince, nextWrite time.Time
}

// Start watches the ClusterOperator. Until it is called, the Reconciler does nothing.
func (r *Reconciler) Start(cache *watch.Cache) {
	r.backoff = workqueue.NewTypedItemExponentialFailureRateLimiter[struct{}](writeInterval, longestRetry)
	r.informer = watch.New(cache, watch.Kind[*configv1.ClusterOperator, configv1.ClusterOperator]{
		Name: "ClusterOperator", List: &configv1.ClusterOperatorList{}, Fields: watch.Named(r.Name),
		Keep: func(operator, _ *configv1.ClusterOperator) *configv1.ClusterOperator { return operator },
	}, watch.OnAnyChange[configv1.ClusterOperator](func() { r.Queue.Add(struct{}{}) }))
	r.informer.Use(metav1.NamespaceNone)
}

// Reconcile writes nothing until this process has assessed every component, because a restored condition may describe an earlier release.
func (r *Reconciler) Reconcile(ctx context.Context, key struct{}) (reconcile.Result, error) {
	if r.informer == nil || !r.informer.State(metav1.NamespaceNone).Usable() || !r.Statuses.Complete() {
		return reconcile.Result{}, nil
	}
	if delay := r.delay(); delay > 0 {
		return reconcile.Result{RequeueAfter: delay}, nil
	}
	err := r.publish(ctx)
	if err == nil {
		r.backoff.Forget(key)
		return reconcile.Result{}, nil
	}
	if kube.IsStale(err) {
		return reconcile.Result{RequeueAfter: writeInterval}, nil
	}
	if ctx.Err() == nil && r.backoff.NumRequeues(key) == 0 {
		logr.FromContextOrDiscard(ctx).Error(err, "Cannot keep the ClusterOperator; retrying")
	}
	return reconcile.Result{RequeueAfter: r.backoff.When(key)}, nil
}

func (r *Reconciler) delay() time.Duration {
	if r.waitingSince.IsZero() {
		r.waitingSince = time.Now()
	}
	if wait := time.Until(r.nextWrite); wait > 0 {
		return wait
	}
	if r.Writes.Defers(r.waitingSince, maxDelay) {
		return kube.Lull
	}
	r.waitingSince = time.Time{}
	return 0
}

// publish writes the whole status in one update, if it differs from the live one.
func (r *Reconciler) publish(ctx context.Context) error {
	if err := CheckName(r.Name, r.Components().Set); err != nil {
		return err
	}
	live := r.informer.Get(desired.Key{Name: r.Name})
	operator := &configv1.ClusterOperator{ObjectMeta: metav1.ObjectMeta{Name: r.Name}}
	if live != nil {
		operator = live.DeepCopy()
	}
	status := r.status(operator.Status)
	if equality.Semantic.DeepEqual(operator.Status, status) {
		return nil
	}
	defer func() { r.nextWrite = time.Now().Add(writeInterval) }()
	var err error
	if live == nil {
		operator, err = r.Client.ClusterOperators.Create(ctx, operator, metav1.CreateOptions{FieldManager: drift.FieldManager})
	}
	if err == nil {
		operator.Status = status
		operator, err = r.Client.ClusterOperators.UpdateStatus(ctx, operator, metav1.UpdateOptions{FieldManager: drift.FieldManager})
	}
	if err != nil {
		return fmt.Errorf("write ClusterOperator %s: %w", r.Name, err)
	}
	r.informer.Observe(operator)
	return nil
}
