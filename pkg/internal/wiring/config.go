package wiring

import (
	"time"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	"github.com/prometheus/client_golang/prometheus"

	"github.com/psm-project/psm/pkg/internal/dependency"
	"github.com/psm-project/psm/pkg/internal/desired"
	"github.com/psm-project/psm/pkg/internal/state"
)

// Config has the options of an instance.
type Config struct {
	Owner desired.Owner
	// Holder is the replica's identity in the Lease. It is empty if there is no leader election.
	Holder string
	// Manifests may hold nil until they have been read.
	Manifests *desired.Latest[desired.Set]
	// Only makes the instance ignore every component that is not in its manifests. `psm apply` sets it.
	Only bool

	// Settings are also stored in the cluster, so that `psm diff` uses the same values.
	Settings state.Settings
	Observe  bool
	// Rollback returns to the last good revision when a new revision is not good within RolloutDeadline.
	Rollback bool
	// Withdraw lets psm delete a successor that it created and that never succeeded.
	Withdraw                                   bool
	RolloutDeadline, PruneGrace, DegradedAfter time.Duration

	Resolver *dependency.Resolver
	// Approval is the install plan approval of the Subscriptions that psm creates. If it is empty, psm creates none.
	Approval v1alpha1.Approval

	ClusterOperator, ReleaseVersion string
	Metrics                         prometheus.Registerer
	// Reported, unless nil, gets a component's status whenever this process has assessed the component. It must not block.
	Reported func(status state.Status)
}
