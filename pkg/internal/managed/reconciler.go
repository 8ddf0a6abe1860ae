package managed

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	api "github.com/psm-project/psm/pkg/api/v1alpha1"
	"github.com/psm-project/psm/pkg/internal/desired"
	"github.com/psm-project/psm/pkg/internal/drift"
	"github.com/psm-project/psm/pkg/internal/event"
	"github.com/psm-project/psm/pkg/internal/health"
	"github.com/psm-project/psm/pkg/internal/kube"
	"github.com/psm-project/psm/pkg/internal/store"
	"github.com/psm-project/psm/pkg/internal/watch"
)

// statusDelay gathers the quick steps of a rollout into one write of the status.
const statusDelay = 200 * time.Millisecond

// Reconciler writes the status of each ManagedOperator. Its key is the object's name.
type Reconciler struct {
	Client  *kube.Client
	Objects *Objects
	// Components returns nil until the manifests and the stored state have been read.
	Components func() *desired.Components
	Store      *store.Store
	Events     *event.Recorder
	Clock      clock.PassiveClock
	Queue      watch.Source[string]
}

// Start has every change to an object queue the object.
func (r *Reconciler) Start() { r.Objects.queue.Store(&r.Queue) }

// ComponentChanged queues the object that may declare a component.
func (r *Reconciler) ComponentChanged(component desired.Key) {
	if r.Reference(component) != nil {
		r.Queue.AddAfter(statusDelay, component.Name)
	}
}

// Reference returns the object with a component's name and namespace, or nil.
func (r *Reconciler) Reference(component desired.Key) *corev1.ObjectReference {
	live := r.Objects.objects.Get(desired.Key{Name: component.Name})
	if live == nil || live.spec.Key != component {
		return nil
	}
	return &corev1.ObjectReference{APIVersion: api.GroupVersion.String(), Kind: api.ManagedOperatorKind, Name: component.Name, UID: live.spec.UID}
}

// Reconcile writes an object's status if that has changed.
func (r *Reconciler) Reconcile(ctx context.Context, name string) (reconcile.Result, error) {
	live, components := r.Objects.objects.Get(desired.Key{Name: name}), r.Components()
	if live == nil || components == nil {
		return reconcile.Result{}, nil
	}
	key, now := live.spec.Key, r.Clock.Now()
	entry := r.Store.Records.Get(key)
	status := StatusOf(Facts{
		Object: live.spec.ObjectSpec, Rivalry: components.Rivalry(desired.ObjectOrigin + name), Offer: components.Offer(entry.Latest.Known()),
		Record: entry.Latest, StoredLifetime: entry.Stored.Lifetime, Status: r.Store.Statuses.Of(key), Pause: r.Store.Pauses.Of(key, now),
	}, live.status, now)
	if equality.Semantic.DeepEqual(status, live.status) {
		return reconcile.Result{}, nil
	}
	if err := r.write(ctx, live, status); err != nil {
		return reconcile.Result{}, client.IgnoreNotFound(err)
	}
	r.announce(key, live.status, status)
	return reconcile.Result{}, nil
}

func (r *Reconciler) write(ctx context.Context, live *object, status api.ManagedOperatorStatus) error {
	// The test keeps the status of a deleted object off a new object with the same name.
	patch, err := json.Marshal([]drift.Operation{{Op: "test", Path: "/metadata/uid", Value: live.spec.UID}, {Op: "add", Path: "/status", Value: status}})
	if err != nil {
		return err
	}
	stored := kube.Unstructured(kube.ManagedOperatorKind, desired.Key{Name: live.spec.Key.Name})
	if err := r.Client.Status().Patch(ctx, stored, client.RawPatch(types.JSONPatchType, patch)); err != nil {
		return fmt.Errorf("write the status of ManagedOperator %s: %w", live.spec.Key.Name, err)
	}
	r.Objects.objects.Observe(stored)
	return nil
}

// announce leaves an Event when an object becomes ready, stalls, or fails outside a rollout.
func (r *Reconciler) announce(component desired.Key, last, next api.ManagedOperatorStatus) {
	before, ready := health.ConditionOf(last.Conditions, api.ConditionReady), health.ConditionOf(next.Conditions, api.ConditionReady)
	switch about := r.Reference(component); {
	case about == nil || before.Reason == ready.Reason || meta.IsStatusConditionTrue(next.Conditions, api.ConditionReconciling):
	case ready.Status == metav1.ConditionTrue:
		r.Events.About(about, corev1.EventTypeNormal, event.Ready, ready.Message)
	default:
		r.Events.About(about, corev1.EventTypeWarning, event.NotReady, fmt.Sprintf("%s: %s", ready.Reason, ready.Message))
	}
}
