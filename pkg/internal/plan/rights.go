package plan

import (
	"cmp"
	"slices"

	"k8s.io/apimachinery/pkg/api/equality"

	"github.com/psm-project/psm/pkg/internal/desired"
	"github.com/psm-project/psm/pkg/internal/observe"
	"github.com/psm-project/psm/pkg/internal/prune"
	"github.com/psm-project/psm/pkg/internal/rollout"
	"github.com/psm-project/psm/pkg/internal/snapshot"
	"github.com/psm-project/psm/pkg/internal/state"
)

// rights decides when psm revokes what it granted, and the revision in force no longer asks for.
type rights struct {
	s        *snapshot.Snapshot
	record   state.Record
	revision *desired.Revision
	// isAlone is set when no other version's CSV is left.
	isGood, isAlone bool
}

func rightsOf(s *snapshot.Snapshot, record state.Record, revision *desired.Revision) *rights {
	target := cmp.Or(record.Target(), &state.Revision{})
	isOther := func(csv rollout.CSV) bool {
		return csv.Name != target.CSV && !csv.Copied && (record.CSV(csv.Name) != nil || csv.Related(revision.Version()))
	}
	return &rights{s, record, revision, target.Outcome == state.Good, s.CSVsCurrent && !slices.ContainsFunc(s.Facts.CSVs, isOther)}
}

func (r *rights) schedule(item state.Item) Schedule {
	s := r.s
	// A role that was rendered from an earlier CSV goes with that CSV, as it does after an InstallPlan.
	hadSameCSV := slices.ContainsFunc(r.record.History, func(entry state.Revision) bool {
		return entry.CSV == r.revision.CSV.Name && entry.Digest != r.revision.Digest()
	})
	wentWithCSV := item.Phase == desired.PhasePermissions && !hadSameCSV
	// After a rollback the revision is good at once, while the pod of the newer revision may still serve.
	isDue := r.isAlone && (r.isGood || wentWithCSV) && !s.Facts.Health.RolledOutSince.IsZero()
	candidate := prune.DeletionCandidate{Namespace: s.Offer.Key.Namespace, Paused: s.Pause != nil, OnlyVersion: !isDue && !s.Options.DryRun}
	retirement := candidate.Decide(prune.Policy{Prune: true, Observe: s.Options.Prune.Observe}, s.Facts.Now)
	return Schedule{retirement, retirement.KeepReason == "" && !s.Facts.Storage.ReadOnly}
}

// grantsNothingMore reports whether an item was rendered from a CSV that has been rolled back, and only repeats rights of the revision in force.
// The manifests still have such an item, and deleting the item would revoke nothing.
func (r *rights) grantsNothingMore(item state.Item) bool {
	offered := r.s.Offer.Revision
	if r.record.Rollback == nil || item.Phase != desired.PhasePermissions || offered.Object(item.Ref) == nil {
		return false
	}
	own, other := r.revision.CSV.Spec.InstallStrategy.StrategySpec, offered.CSV.Spec.InstallStrategy.StrategySpec
	return equality.Semantic.DeepEqual(own.Permissions, other.Permissions) && equality.Semantic.DeepEqual(own.ClusterPermissions, other.ClusterPermissions)
}

func (r *rights) narrowedRoles() []state.Item {
	if !r.isGood || !r.isAlone || !IsNarrowed(r.s.Live(r.revision.CSV.Name)) {
		return nil
	}
	var roles []state.Item
	for _, item := range r.record.Inventory {
		if IsLiftedByOLM(item) {
			roles = append(roles, item)
		}
	}
	return roles
}

// IsNarrowed reports whether OLM has given a CSV target namespaces other than all. The CSV may be nil.
func IsNarrowed(csv *observe.CSV) bool {
	return csv != nil && csv.Annotations["olm.targetNamespaces"] != ""
}

// IsLiftedByOLM reports whether an item is a Role or RoleBinding that OLM copies, under the same name,
// to a ClusterRole or ClusterRoleBinding while the operator watches all namespaces. OLM removes that copy only with the CSV.
func IsLiftedByOLM(item state.Item) bool {
	return item.Phase == desired.PhasePermissions && item.Namespace != ""
}
