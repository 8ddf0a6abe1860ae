package gate

import (
	"context"

	"k8s.io/apimachinery/pkg/api/equality"

	"github.com/psm-project/psm/pkg/internal/rollout"
)

var _ = register(gate{stage: stageReads, check: selector})

// selector holds a revision that changes a Deployment's selector, which is immutable.
func selector(_ context.Context, c *Checker, candidate *Candidate) (rollout.Check, error) {
	for _, wanted := range candidate.Target.Revision.Deployments() {
		live := c.Cluster.Workloads.Deployment(candidate.Snapshot.Key(wanted.Name))
		ours := live != nil && (candidate.Record.CSV(live.Owner) != nil || (candidate.Replaced != nil && live.Owner == candidate.Replaced.Name))
		if ours && !candidate.Snapshot.Facts.Policy.AllowDowntime && !equality.Semantic.DeepEqual(live.Selector, wanted.Spec.Selector) {
			return refuse("the selector of Deployment %s changes, so it must be deleted, and no pod would run meanwhile; "+
				"to go on, run psm with --allow-downtime, or set spec.rollout.allowDowntime in the Bundle", wanted.Name)
		}
	}
	return pass()
}
