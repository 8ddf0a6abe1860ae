package reconciler

import (
	"slices"
	"time"

	"k8s.io/utils/ptr"

	"github.com/psm-project/psm/pkg/component"
	"github.com/psm-project/psm/pkg/internal/desired"
	"github.com/psm-project/psm/pkg/internal/prune"
	"github.com/psm-project/psm/pkg/internal/rollout"
	"github.com/psm-project/psm/pkg/internal/state"
)

// Options is what the instance was told to do.
type Options struct {
	Owner desired.Owner
	// Only has the instance leave alone every component that is not in its manifests.
	Only bool
	// Topology is read from the cluster if it is empty.
	Topology component.Topology
	Ignore   desired.IgnoreRules
	Prune    prune.Policy
	// Rollout and Adopt apply unless a Bundle document says otherwise.
	Rollout       rollout.Policy
	Adopt         bool
	DegradedAfter time.Duration
}

// Listener hears what others must know. Its functions must not block.
type Listener struct {
	// Judged gets a component's statuses once they come from this process alone.
	Judged func(status state.Status)
	// Released gets a CSV that the instance no longer means to keep.
	Released func(csv desired.Key)
	// Forgotten is called when nothing is left of a component.
	Forgotten func()
}

// policyFor applies a Bundle document to the instance's options. revision may be nil.
func (o Options) policyFor(revision *desired.Revision) (policy rollout.Policy, adopt bool) {
	policy, adopt = o.Rollout, o.Adopt
	if revision != nil && revision.Bundle != nil {
		own := revision.Bundle.Policy
		policy.Rollback, policy.AllowDowntime = ptr.Deref(own.Rollback, policy.Rollback), ptr.Deref(own.AllowDowntime, policy.AllowDowntime)
		policy.AllowDataLoss = append(slices.Clone(policy.AllowDataLoss), own.AllowDataLoss)
		adopt = ptr.Deref(own.Adopt, adopt)
	}
	return policy, adopt
}
