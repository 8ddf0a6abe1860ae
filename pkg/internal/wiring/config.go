package wiring

import (
	"time"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	"github.com/prometheus/client_golang/prometheus"

	"github.com/psm-project/psm/pkg/internal/dependency"
	"github.com/psm-project/psm/pkg/internal/desired"
	"github.com/psm-project/psm/pkg/internal/state"
)

// Config is what an instance was told to do.
type Config struct {
	Owner desired.Owner
	// Holder is the replica's name in the Lease that it holds while it runs. It is empty without one.
	Holder string
	// Manifests may hold nil until they have been read.
	Manifests *desired.Latest[desired.Set]
	// Only has the instance leave alone every component that is not in its manifests, as `psm apply` must.
	Only bool

	// Settings are stored too, so that `psm diff` can agree with the instance.
	Settings state.Settings
	Observe  bool
	// Rollback has a revision that is not good within RolloutDeadline replaced by the last good one.
	Rollback bool
	// Withdraw lets psm delete a successor that it created and that never succeeded.
	Withdraw                                   bool
	RolloutDeadline, PruneGrace, DegradedAfter time.Duration

	Resolver *dependency.Resolver
	// Approval is that of the Subscriptions to create. If it is empty, none are.
	Approval v1alpha1.Approval

	ClusterOperator, ReleaseVersion string
	Metrics                         prometheus.Registerer
	// Reported, unless nil, gets a component's status whenever this process has assessed the component. It must not block.
	Reported func(status state.Status)
}
