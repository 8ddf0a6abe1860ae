package gate

import (
	"context"

	"github.com/psm-project/psm/pkg/internal/apply"
	"github.com/psm-project/psm/pkg/internal/rollout"
)

var _ = register(gate{stage: stageReads, check: operatorGroup})

// operatorGroup holds a revision that the namespace's OperatorGroup does not suit.
func operatorGroup(ctx context.Context, c *Checker, candidate *Candidate) (rollout.Check, error) {
	groups, revision := c.Cluster.Workloads.Groups.In(candidate.CSV.Namespace), candidate.Target.Revision
	switch {
	case len(groups) == 0 || !candidate.needsRequests():
		return pass()
	case len(groups) > 1:
		return refuse("namespace %s has %d OperatorGroups, and OLM fails every CSV there; delete all but one", groups[0].Namespace, len(groups))
	}
	group, own := groups[0], revision.OperatorGroup()
	if own == nil || !group.IsOnlyOf(candidate.Record.Key()) {
		if err := revision.FitsGroup(group.Targets); err != nil && group.Targets != nil {
			return refuse("OperatorGroup %s does not fit: %v", group.Name, err)
		}
		return pass()
	}
	targets, err := apply.TargetsOf(own)
	if err != nil || group.Has(targets) {
		return rollout.Check{}, err
	}
	others, err := apply.OtherCSVs(ctx, c.Client, candidate.Record)
	if others > 0 {
		return refuse("OperatorGroup %s would get other target namespaces, and %d other CSVs use it; give the bundle a namespace of its own", group.Name, others)
	}
	return rollout.Check{}, err
}
