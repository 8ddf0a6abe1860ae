package gate

import (
	"context"

	"github.com/psm-project/psm/pkg/internal/observe"
	"github.com/psm-project/psm/pkg/internal/rollout"
)

var _ = register(gate{stage: stageReads, check: subscription})

// subscription holds a revision of an operator that OLM would go on upgrading.
func subscription(ctx context.Context, c *Checker, candidate *Candidate) (rollout.Check, error) {
	if !candidate.needsRequests() {
		return pass()
	}
	subscriptions, err := observe.ListSubscriptions(ctx, c.Client, candidate.CSV.Namespace)
	for _, s := range subscriptions {
		installed := s.InstalledCSV == candidate.CSV.Name || (candidate.Replaced != nil && s.InstalledCSV == candidate.Replaced.Name)
		if installed || (candidate.isBundle() && s.Package == candidate.Target.Revision.Package) {
			return refuse("Subscription %s manages this operator; delete the Subscription, which leaves the operator running", s.Name)
		}
	}
	return passUnlessFailed(err)
}
