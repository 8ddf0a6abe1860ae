package reconciler

import (
	"context"
	"fmt"
	"slices"

	"github.com/psm-project/psm/pkg/internal/apply"
	"github.com/psm-project/psm/pkg/internal/desired"
	"github.com/psm-project/psm/pkg/internal/event"
	"github.com/psm-project/psm/pkg/internal/health"
	"github.com/psm-project/psm/pkg/internal/prune"
	"github.com/psm-project/psm/pkg/internal/state"
	"github.com/psm-project/psm/pkg/internal/text"
	"github.com/psm-project/psm/pkg/internal/watch"
)

// obsolete lists the objects that the inventory has and the revision in force does not, in the order in which they are removed.
func (s *scope) obsolete(record state.Record) []state.Item {
	var items []state.Item
	for _, item := range record.Inventory {
		if s.revision == nil || !has(s.revision, item.Ref) {
			items = append(items, item)
		}
	}
	slices.SortStableFunc(items, func(a, b state.Item) int { return int(b.Phase - a.Phase) })
	return items
}

// pruneInventory takes the obsolete objects out of record once they are gone, and removes them if it may. The condition is on those that are left.
func (r *Reconciler) pruneInventory(ctx context.Context, s *scope, record *state.Record) health.Condition {
	r.trackObjects(s, *record)
	candidate := prune.DeletionCandidate{Namespace: s.key.Namespace, SourcesIncomplete: s.inventoryDoubt(), Paused: s.pause != nil}
	// The last version may need them until the one in force has proved itself.
	candidate.OnlyVersion = s.wanted() && (s.target().Outcome != state.Good || s.facts.Health.RolledOutSince.IsZero() || len(record.CSVs) > 1)
	status, due := r.decideRetirement(s, "", candidate)
	var left, crds []string
	for _, item := range s.obsolete(*record) {
		removed := r.hasVanished(item) && (!r.Prune.Prune || item.Phase != desired.PhaseOperatorGroup)
		if due {
			if err := r.remove(ctx, s, item); err != nil {
				s.recheckAt(s.now.Add(unwatchedRecheck))
				return health.No(health.NotInManifests, notInManifests+err.Error())
			}
			removed = true
		}
		switch {
		case removed:
			record.Inventory = slices.DeleteFunc(record.Inventory, func(other state.Item) bool { return other == item })
		case item.Phase == desired.PhaseCRDs:
			crds = append(crds, item.String())
		default:
			left = append(left, item.String())
		}
	}
	switch {
	case len(left)+len(crds) == 0:
		delete(s.memory.retiring, "")
		return health.Condition{}
	case len(left) == 0:
		left, status = crds, "a CRD stays"
	}
	return health.No(health.NotInManifests, fmt.Sprintf("%s: %s%s", text.List(left, apply.ListedPaths), notInManifests, status))
}

// inventoryDoubt says why the obsolete objects may be needed after all.
func (s *scope) inventoryDoubt() string {
	if s.revision != nil && s.revision.Bundle == nil {
		return "the CSV, which is now enforced without its bundle, may need it"
	}
	return s.manifests.SourcesIncomplete(s.source())
}

func (r *Reconciler) hasVanished(item state.Item) bool {
	known := r.Cluster.Objects.State(item.Ref).Phase
	return known == watch.NotServed || (known == watch.Current && r.Cluster.Objects.Get(item.Ref) == nil)
}

func (r *Reconciler) remove(ctx context.Context, s *scope, item state.Item) error {
	remover := apply.Remover{Client: r.Cluster.Client, Record: s.facts.Record, CRDs: prune.KeepCRDs}
	removal, err := remover.Plan(ctx, item)
	if err == nil {
		err = remover.Carry(ctx, removal)
	}
	csv := s.csvKey(s.subject())
	switch {
	case err != nil || removal.Gone():
	case removal.Fate == prune.Delete:
		r.Deletions.WithLabelValues(item.Kind).Inc()
		s.log.Info("Deleted an object that the manifests no longer have", "component", s.key.String(), "object", item.String())
		r.Events.Normal(csv, r.uidOf(s, csv.Name), event.Pruned, "Deleted "+item.String()+", which the manifests no longer have")
	case removal.Fate != prune.Leave:
		s.log.Info("Kept an object that the manifests no longer have", "component", s.key.String(), "object", item.String(), "why", removal.Why)
	}
	return err
}
