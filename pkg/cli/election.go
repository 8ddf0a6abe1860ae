package cli

import (
	"context"
	"fmt"
	"time"

	"github.com/go-logr/logr"
	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
	"k8s.io/utils/ptr"

	"github.com/psm-project/psm/pkg/component"
	"github.com/psm-project/psm/pkg/internal/desired"
	"github.com/psm-project/psm/pkg/internal/election"
	"github.com/psm-project/psm/pkg/internal/kube"
	"github.com/psm-project/psm/pkg/internal/openshift"
	"github.com/psm-project/psm/pkg/internal/watch"
)

// newElection prepares this process to compete for an instance's Lease, which it watches until ctx ends.
func newElection(ctx context.Context, c *kube.Client, owner desired.Owner, self *election.Identity, timings election.Timings) (*election.Election, error) {
	leases, err := c.Leases()
	if err != nil {
		return nil, fmt.Errorf("create the Lease client: %w", err)
	}
	key, changes := desired.Key{Namespace: owner.Namespace, Name: owner.Lease()}, desired.NewLatest[struct{}](nil)
	holders := watch.New(watch.NewCache(ctx, c), watch.Kind[*coordinationv1.Lease, string]{
		Name: "Lease", List: &coordinationv1.LeaseList{}, Fields: watch.Named(key.Name),
		Keep: func(lease *coordinationv1.Lease, _ *string) *string {
			return new(ptr.Deref(lease.Spec.HolderIdentity, ""))
		},
	}, watch.OnAnyChange[string](func() { changes.Publish(nil) }))
	holders.Use(key.Namespace)
	return &election.Election{
		Lock: &resourcelock.LeaseLock{
			LeaseMeta: metav1.ObjectMeta{Namespace: key.Namespace, Name: key.Name}, Client: leases,
			LockConfig: resourcelock.ResourceLockConfig{Identity: self.Name},
		},
		Timings: timings, Changed: changes.Changed(), Exited: self.Exited,
		Holder: func() (string, bool) {
			return ptr.Deref(holders.Get(key), ""), holders.State(key.Namespace).Phase == watch.Current
		},
	}, nil
}

// topologyAtStart may guess the topology. That is safe because the result only selects the Lease's timings.
func topologyAtStart(ctx context.Context, c *kube.Client, topology component.Topology) component.Topology {
	if topology != "" {
		return topology
	}
	var err error
	_ = wait.PollUntilContextTimeout(ctx, 2*time.Second, 30*time.Second, true, func(ctx context.Context) (bool, error) {
		setting := openshift.NewSettings(watch.NewSnapshot(ctx, c), c, func() {}).Topology
		setting.Follow()
		topology, err = setting.Get()
		return err == nil || apierrors.IsForbidden(err), nil
	})
	if err != nil && ctx.Err() == nil {
		logr.FromContextOrDiscard(ctx).Info("Cannot read the topology; using a highly available cluster's Lease timings", "cause", err.Error())
	}
	return topology
}
