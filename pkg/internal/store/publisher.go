package store

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/psm-project/psm/pkg/internal/kube"
	"github.com/psm-project/psm/pkg/internal/state"
)

const (
	// publishInterval is the least time between two rounds of status writes.
	publishInterval = 500 * time.Millisecond
	// maxPublishDelay is how long statuses wait behind a backlog of other writes.
	maxPublishDelay = 15 * time.Second
)

// Pacer spaces rounds of status writes, so that the changes meanwhile go out together. It is not safe for concurrent use.
type Pacer struct{ waitingSince, nextWrite time.Time }

// Delay returns how long the next round must wait, for the interval or for other writes. Zero means that the round may start.
func (p *Pacer) Delay(writes *kube.Activity) time.Duration {
	p.waitingSince = cmp.Or(p.waitingSince, time.Now())
	if wait := time.Until(p.nextWrite); wait > 0 {
		return wait
	}
	if writes.Defers(p.waitingSince, maxPublishDelay) {
		return kube.Lull
	}
	p.waitingSince = time.Time{}
	return 0
}

// Wrote starts the interval.
func (p *Pacer) Wrote() { p.nextWrite = time.Now().Add(publishInterval) }

var errConverting = errors.New("the records that were converted from format 1 are not stored yet")

// Publisher stores the statuses and the controller ConfigMap, and restores them when someone else changes them.
type Publisher struct {
	Store *Store
	// Describe returns the content of the controller ConfigMap, or false until the stored state has been read.
	Describe func() (state.Controller, bool)
	Writes   *kube.Activity

	mu       sync.Mutex
	pacer    Pacer
	finished bool
	// noted is set while the Lease says that the status cannot be stored. unsure is set after a failed write of that note.
	noted, unsure bool
}

// Reconcile publishes when no other write is in progress, at most twice a second.
func (p *Publisher) Reconcile(ctx context.Context, _ struct{}) (reconcile.Result, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.finished || p.Store.ReadOnly() != nil {
		return reconcile.Result{}, nil
	}
	if delay := p.pacer.Delay(p.Writes); delay > 0 {
		return reconcile.Result{RequeueAfter: delay}, nil
	}
	controller, loaded := p.Describe()
	if !loaded {
		return reconcile.Result{}, nil
	}
	switch err := p.publish(ctx, controller); {
	case kube.IsStale(err) || errors.Is(err, errConverting):
		return reconcile.Result{RequeueAfter: publishInterval}, nil
	case controller.Lease != "":
		return reconcile.Result{}, errors.Join(err, p.noteOnLease(ctx, controller, err))
	case err != nil:
		return reconcile.Result{}, err
	}
	return reconcile.Result{RequeueAfter: state.RenewPeriod / 2}, nil
}

// noteOnLease tells readers whether the status is stored, since a Lease that is renewed would otherwise vouch for an old status.
func (p *Publisher) noteOnLease(ctx context.Context, controller state.Controller, cause error) error {
	if p.noted == (cause != nil) && !p.unsure {
		return nil
	}
	c, lease := p.Store.configMaps.client, &coordinationv1.Lease{}
	key := client.ObjectKey{Namespace: controller.Namespace, Name: controller.Lease}
	found, err := c.Find(ctx, key, lease)
	if found && ptr.Deref(lease.Spec.HolderIdentity, "") == controller.Holder {
		state.SetUnstored(&lease.ObjectMeta, controller.Holder, cause)
		err = c.Update(ctx, lease)
	}
	if p.noted, p.unsure = cause != nil, err != nil; err != nil {
		return fmt.Errorf("note on Lease %s whether the status is stored: %w", key, err)
	}
	return nil
}

// Finish publishes for the last time when the instance stops. An instance without
// a Lease also sets Stopped, because `psm status` has no released Lease to go by.
func (p *Publisher) Finish(ctx context.Context) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.finished = true
	controller, loaded := p.Describe()
	if !loaded || p.Store.ReadOnly() != nil {
		return nil
	}
	controller.Stopped = controller.Lease == ""
	err := p.publish(ctx, controller)
	if kube.IsStale(err) {
		return p.publish(ctx, controller) // a write that was cancelled a moment ago may have got through
	}
	return err
}

// publish writes the controller ConfigMap last, because readers take it to mean that the statuses are current.
func (p *Publisher) publish(ctx context.Context, controller state.Controller) error {
	if p.Store.Records.converting() {
		return errConverting // until then, a format-1 status has the only copy of a CSV's UID
	}
	controller.Starting = controller.Starting || !p.Store.Statuses.Complete()
	wrote, err := p.Store.Statuses.publish(ctx)
	if wrote {
		defer p.pacer.Wrote()
	}
	if err != nil {
		return err
	}
	live := p.Store.configMaps.get(state.ControllerName(controller.Instance))
	if controller.Lease == "" {
		controller.Renewed = metav1.Now()
	}
	if live != nil && controller.Lease == "" {
		if stored, err := state.ControllerOf(live); err == nil && time.Since(stored.Renewed.Time).Abs() < state.RenewPeriod {
			controller.Renewed = stored.Renewed
		}
	}
	cm, err := controller.ConfigMap()
	if err != nil || matches(live, cm) {
		return err
	}
	defer p.pacer.Wrote()
	return p.Store.configMaps.put(ctx, cm, live)
}
