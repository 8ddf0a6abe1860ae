package reconciler

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/psm-project/psm/pkg/internal/desired"
	"github.com/psm-project/psm/pkg/internal/health"
	"github.com/psm-project/psm/pkg/internal/text"
)

// syncVerdict returns InSync for the scope's subject. It is zero while this process has never been able to tell.
func (r *Reconciler) syncVerdict(s *scope, err error) health.Condition {
	stop, hasVerdict := errors.AsType[*outOfSyncError](err)
	switch {
	case undecided(err) || (s.recording && err == nil):
		s.undecided = true
		return s.memory.condition
	case hasVerdict && stop.Reason != health.Applying:
		return stop.Condition
	case hasVerdict:
		// A rollback or a refusal says more than the step that is under way.
		if offer := offerVerdict(s); offer != (health.Condition{}) && offer != stop.Condition && s.revision != nil {
			return health.No(offer.Reason, text.Join("; ", stop.Message, offer.Message))
		}
		return stop.Condition
	case err != nil:
		s.subjectReport().WriteErrors++
		return health.No(health.WriteFailed, text.Join("; ", err.Error(), s.refusal.Message))
	}
	offer, source := offerVerdict(s), r.sourceVerdict(s)
	if offer != (health.Condition{}) && source.Reason == health.ManifestInvalid {
		offer.Message = text.Join("; ", source.Message, offer.Message) // it may be the fix that cannot be read
	}
	return cmp.Or(driftVerdict(s), offer, source, health.Yes(health.AsExpected, text.Join("; ", r.remarks(s)...)))
}

// driftVerdict is on what differs from the revision in force.
func driftVerdict(s *scope) health.Condition {
	switch {
	case s.rival != "":
		var paths string
		if repairs := s.subjectReport().Repairs; len(repairs) > 0 {
			paths = strings.Join(repairs[0].Paths, ", ")
		}
		return health.No(health.Fighting, fmt.Sprintf("%s keeps changing %s, and psm is backing off; last repaired: %s", s.rival, s.contested, paths))
	case len(s.drift) > 0:
		return health.No(health.Drifted, strings.Join(s.drift, "; "))
	}
	return health.Condition{}
}

// offerVerdict says why the revision in force is not the one that the manifests ask for.
func offerVerdict(s *scope) health.Condition {
	if s.facts.Record.Rollback != nil && s.refusal == (health.Condition{}) {
		return health.No(health.RolledBack, rolledBack(s.facts.Record))
	}
	if !s.refusal.Reason.Enforced() && s.target() != nil {
		return health.No(health.RolloutHeld, s.offer.CSV.Name+": "+s.refusal.Message) // the revision in force is still enforced
	}
	return s.refusal
}

// sourceVerdict is on what psm enforces by, and cannot read now.
func (r *Reconciler) sourceVerdict(s *scope) health.Condition {
	const lastGood = "the last good version is in force: "
	if s.offer == nil {
		return health.No(s.unseen.Reason, lastGood+s.unseen.Message)
	}
	if fault := s.manifests.SourceError(s.offer.Source); fault != "" {
		return health.No(health.ManifestInvalid, lastGood+fault)
	}
	var blind error
	if s.revision.FollowsTopology && r.Topology == "" {
		blind = r.Cluster.OpenShift.Topology.Blind()
	}
	if s.revision.TLSFlagsFor != nil {
		blind = cmp.Or(blind, r.Cluster.OpenShift.TLS.Blind())
	}
	if blind != nil {
		return health.Unknown(health.ClusterUnreadable, "psm goes by the last configuration that it saw: "+blind.Error())
	}
	return health.Condition{}
}

// remarks has what is no fault, and worth knowing.
func (r *Reconciler) remarks(s *scope) []string {
	if s.offer == nil {
		return nil
	}
	remarks := slices.Concat(s.notes, []string{s.component.Overlap, s.memory.prompts.fault})
	for _, csv := range s.facts.CSVs {
		switch shared := csv.Shared(s.facts.Offer.Version); {
		case csv.Name == s.subject() && csv.Subscription != "":
			remarks = append(remarks, "Subscription "+csv.Subscription+" owns this CSV too, and may replace it")
		case shared != "" && !csv.Copied && !csv.Ours && !csv.Related(s.facts.Offer.Version) && csv.Name != s.plan.Predecessor:
			remarks = append(remarks, desired.OverlapMessage(shared, s.subject()+", "+csv.Name))
		}
	}
	return remarks
}
