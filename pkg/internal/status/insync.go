package status

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/psm-project/psm/pkg/internal/desired"
	"github.com/psm-project/psm/pkg/internal/drift"
	"github.com/psm-project/psm/pkg/internal/health"
	"github.com/psm-project/psm/pkg/internal/plan"
	"github.com/psm-project/psm/pkg/internal/rollout"
	"github.com/psm-project/psm/pkg/internal/snapshot"
	"github.com/psm-project/psm/pkg/internal/state"
	"github.com/psm-project/psm/pkg/internal/text"
)

const notInManifests = "no longer in the manifests; "

// inSyncByCSV returns InSync for each CSV that the status is to have, or nil if this process cannot tell yet.
// decided is false if the current CSV's condition is the last pass's.
func inSyncByCSV(s *snapshot.Snapshot, d rollout.Decision, c plan.Comparison, p plan.Plan, o plan.Outcome) (_ map[string]health.Condition, decided bool) {
	current, conditions := s.CurrentCSV(d.Record), retired(s, p, o)
	decided = o.Obstacle == nil || !o.Obstacle.Undecided
	switch last := health.ConditionOf(s.LastStatusOf(current).Conditions, health.InSync); {
	case !s.Offer.Wanted() && p.Retires:
		if len(o.Record.CSVs) == 0 {
			conditions[current] = health.No(health.NotInManifests, leftovers(p, o))
		}
	case !decided && (!s.LastStatus.Assessed || last.Status == "" || (d.Recording() && p.Revision == nil)):
		return nil, false
	case !decided:
		conditions[current] = last
	case !s.Offer.Wanted():
		conditions[current] = health.No(health.NotInManifests, notInManifests+o.Obstacle.Message)
	default:
		conditions[current] = inSync(s, d, c, p, o)
	}
	if offer := s.Offer.Revision; offer != nil && offer.CSV.Name != current && !d.Recording() {
		conditions[offer.CSV.Name] = cmp.Or(d.Refusal, OfferCondition(s, d), health.No(health.Applying, "waiting for "+current))
	}
	if s.Offer.IsBundle && len(conditions) > 0 {
		conditions = map[string]health.Condition{current: cmp.Or(conditions[current], conditions[slices.Max(slices.Collect(maps.Keys(conditions)))])}
	}
	return conditions, decided
}

// retired returns InSync for the CSVs that psm no longer enforces.
func retired(s *snapshot.Snapshot, p plan.Plan, o plan.Outcome) map[string]health.Condition {
	conditions := map[string]health.Condition{}
	if !p.Retires {
		for _, last := range s.LastStatus.CSVs {
			if condition := health.ConditionOf(last.Conditions, health.InSync); !condition.Reason.Enforced() {
				conditions[last.Name] = condition
			}
		}
		return conditions
	}
	for _, entry := range o.Record.CSVs {
		if s.Heir != nil {
			conditions[entry.Name] = health.No(health.NotInManifests, notInManifests+linkFate(s.Heir.Name, o.NotDeleted[entry.Name]))
		} else if !s.Offer.Wanted() {
			conditions[entry.Name] = health.No(health.Replaced, "replaced by "+entry.ReplacedBy)
		}
	}
	for _, older := range s.Offer.Older {
		fate := "so psm no longer writes or creates it"
		if snapshot.Serves(s.Live(older.CSV.Name)) {
			fate = "and kept as it was until OLM deletes it"
		}
		conditions[older.CSV.Name] = health.No(health.Replaced, fmt.Sprintf("replaced by %s, %s; remove its manifest", s.Offer.Revision.CSV.Name, fate))
	}
	for _, deletion := range p.Deletions {
		conditions[deletion.CSV.Name] = health.No(health.NotInManifests, notInManifests+fateOf(deletion.Schedule, o.NotDeleted[deletion.CSV.Name]))
	}
	return conditions
}

func linkFate(subscription string, failure error) string {
	if failure != nil {
		return failure.Error()
	}
	return "psm leaves the operator to Subscription " + subscription + ", unless psm is paused or only observes"
}

func fateOf(schedule plan.Schedule, failure error) string {
	if failure != nil {
		return failure.Error()
	}
	return schedule.String()
}

// leftovers names the objects that the manifests no longer have, and says why they are still there.
func leftovers(p plan.Plan, o plan.Outcome) string {
	var objects, crds []string
	var fate string
	for _, removal := range p.Removals {
		switch {
		case o.Record.Item(removal.Ref) == nil:
		case removal.Phase == desired.PhaseCRDs && o.NotDeleted[""] == nil:
			crds = append(crds, removal.Item.String())
		default:
			objects, fate = append(objects, removal.Item.String()), fateOf(removal.Schedule, o.NotDeleted[""])
		}
	}
	if len(objects) == 0 {
		objects, fate = crds, "a CRD stays"
	}
	if len(objects) == 0 {
		return ""
	}
	return fmt.Sprintf("%s: %s%s", text.List(objects, drift.ListedPaths), notInManifests, fate)
}

// inSync is the condition of the CSV that stands for the component.
func inSync(s *snapshot.Snapshot, d rollout.Decision, c plan.Comparison, p plan.Plan, o plan.Outcome) health.Condition {
	offer, source := OfferCondition(s, d), sourceCondition(s.Offer, c)
	switch stop := o.Obstacle; {
	case isWriteError(stop):
		return health.No(health.WriteFailed, text.Join("; ", stop.Err.Error(), d.Refusal.Message))
	case stop != nil && stop.Reason == health.Applying && offer.Status != "" && offer != stop.Condition && p.Revision != nil:
		return health.No(offer.Reason, text.Join("; ", stop.Message, offer.Message)) // a rollback or a refusal says more than the step under way
	case stop != nil:
		return stop.Condition
	case len(c.Workloads.Scaled) > 0 && o.Timers.PromptFault != "":
		return health.No(health.WriteFailed, o.Timers.PromptFault)
	case c.Rival != "":
		var paths []string
		if repairs := s.LastStatusOf(p.Revision.CSV.Name).Repairs; len(repairs) > 0 {
			paths = repairs[0].Paths
		}
		return health.No(health.Fighting, fmt.Sprintf("%s keeps changing %s, and psm is backing off; last repaired: %s",
			c.Rival, c.Contested, strings.Join(paths, ", ")))
	case d.Check.Result == rollout.Deferred && s.Offer.Following != nil && s.Offer.Following.InstalledFault != "":
		return health.No(health.ManifestInvalid, "the spec does not fit the installed release, which stays as it is: "+s.Offer.Following.InstalledFault)
	case len(p.Drift) > 0:
		return health.No(health.Drifted, strings.Join(p.Drift, "; "))
	case offer.Status != "" && s.Offer.Fault != "":
		offer.Message = text.Join("; ", source.Message, offer.Message) // the manifest that cannot be read may be the fix
	}
	return cmp.Or(offer, source, health.Yes(health.AsExpected, text.Join("; ", remarks(s, d, p, o)...)))
}

// OfferCondition says why the revision in force is not the one that the manifests ask for. It is zero if they are the same.
func OfferCondition(s *snapshot.Snapshot, d rollout.Decision) health.Condition {
	switch record := d.Next; {
	case record.Rollback != nil && d.Refusal.Status == "":
		return health.No(health.RolledBack, RolledBack(record))
	case !d.Refusal.Reason.Enforced() && record.Target() != nil:
		return health.No(health.RolloutHeld, s.Offer.Revision.CSV.Name+": "+d.Refusal.Message) // the revision in force is still enforced
	}
	return d.Refusal
}

// RolledBack explains a record that a rollback holds.
func RolledBack(record state.Record) string {
	until := "the manifests change"
	if record.Releases.IsRejected(record.History[0].ReleaseName()) {
		until = "a later release appears"
	}
	return fmt.Sprintf("rolled back to revision %d (%s) until %s or someone runs psm retry -n %s %s, because %s",
		record.InForce, record.Target().CSV, until, record.Namespace, record.Name, record.Rollback.Cause)
}

// sourceCondition is not zero while psm cannot read something that it enforces by.
func sourceCondition(offer desired.Offer, c plan.Comparison) health.Condition {
	const lastGood = "the last good version is in force: "
	switch {
	case offer.Fault != "":
		return health.No(health.FaultReason(offer), lastGood+offer.Fault)
	case offer.Revision == nil:
		return health.No(health.Applying, lastGood+offer.Pending)
	case c.PlatformErr != nil:
		return health.Unknown(health.ClusterUnreadable, "psm goes by the last configuration that it saw: "+c.PlatformErr.Error())
	}
	return health.Condition{}
}

// remarks has what is no fault, and worth knowing.
func remarks(s *snapshot.Snapshot, d rollout.Decision, p plan.Plan, o plan.Outcome) []string {
	if s.Facts.Offer == nil {
		return nil
	}
	current, offered := p.Revision.CSV.Name, s.Facts.Offer.Version
	remarks := slices.Concat(p.Notes, []string{s.Offer.Overlap, o.Timers.PromptFault})
	if d.Step.Predecessor == "" { // until then, the leftovers are the predecessor's
		remarks = append(remarks, leftovers(p, o))
	}
	for _, csv := range s.Facts.CSVs {
		switch shared := csv.Shared(offered); {
		case csv.Name == current && csv.Subscription != "":
			remarks = append(remarks, s.SubscriptionAdvice(csv.Subscription, current))
		case shared != "" && !csv.Copied && !csv.Ours && !csv.Related(offered) && csv.Name != d.Step.Predecessor:
			remarks = append(remarks, desired.OverlapMessage(shared, current+", "+csv.Name))
		}
	}
	return remarks
}
