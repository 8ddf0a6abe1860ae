package cluster

import (
	"context"
	"fmt"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
	"k8s.io/utils/ptr"

	"github.com/psm-project/psm/pkg/internal/desired"
	"github.com/psm-project/psm/pkg/internal/kube"
	"github.com/psm-project/psm/pkg/internal/state"
)

// Lock returns an instance's Lease as leader election takes it.
func (c *Cluster) Lock(owner desired.Owner, identity string) resourcelock.Interface {
	return &resourcelock.LeaseLock{
		LeaseMeta:  metav1.ObjectMeta{Namespace: owner.Namespace, Name: owner.Lease()},
		Client:     c.leases,
		LockConfig: resourcelock.ResourceLockConfig{Identity: identity},
	}
}

// WatchLease follows who holds an instance's Lease. The holder of a released one is empty.
func (c *Cluster) WatchLease(ctx context.Context, owner desired.Owner, changed func()) *kube.Mirror[string] {
	query := kube.Select[coordinationv1.Lease](c.api, leases, kube.Named(owner.Namespace, owner.Lease()))
	return follow(ctx, "Lease "+owner.Lease(), query, kube.Handlers[string]{Refreshed: changed},
		func(lease *coordinationv1.Lease) *string { return new(ptr.Deref(lease.Spec.HolderIdentity, "")) })
}

// Running reports whether an instance has a leader: its Lease is held, or it runs without one and has not said that it stopped.
func (c *Cluster) Running(ctx context.Context, controller state.Controller) (bool, error) {
	if controller.Stopped || controller.Lease == "" {
		return !controller.Stopped, nil
	}
	lease, err := kube.Get[coordinationv1.Lease](ctx, c.api, leases, controller.Namespace, controller.Lease)
	if err != nil {
		return false, fmt.Errorf("read Lease %s/%s: %w", controller.Namespace, controller.Lease, err)
	}
	if lease == nil || ptr.Deref(lease.Spec.HolderIdentity, "") == "" || lease.Spec.RenewTime == nil {
		return false, nil
	}
	return time.Since(lease.Spec.RenewTime.Time) < time.Duration(ptr.Deref(lease.Spec.LeaseDurationSeconds, 0))*time.Second, nil
}
