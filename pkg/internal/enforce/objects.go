package enforce

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"github.com/go-logr/logr"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/psm-project/psm/pkg/component"
	"github.com/psm-project/psm/pkg/internal/apply"
	"github.com/psm-project/psm/pkg/internal/desired"
	"github.com/psm-project/psm/pkg/internal/drift"
	"github.com/psm-project/psm/pkg/internal/observe"
	"github.com/psm-project/psm/pkg/internal/plan"
	"github.com/psm-project/psm/pkg/internal/rollout"
	"github.com/psm-project/psm/pkg/internal/snapshot"
	"github.com/psm-project/psm/pkg/internal/state"
	"github.com/psm-project/psm/pkg/internal/watch"
)

type objectMemory struct {
	apply.ObjectMemory
	repairMemory
}

// trackingMemory is what a component's watches were last set up for. obsolete has the inventory's objects that the revision lacks.
type trackingMemory struct {
	revision  *desired.Revision
	inventory []state.Item
	obsolete  []desired.Ref
}

// trackObjects watches an inventory, and the objects of a revision at its API versions.
// It returns the inventory's objects that the revision lacks, and that do not exist.
func (e *Enforcer) trackObjects(s *snapshot.Snapshot, record state.Record, revision *desired.Revision, m *Memory) (vanished []desired.Ref) {
	if len(record.Inventory) == 0 && m.objects == nil && (revision == nil || revision.Bundle == nil) {
		return nil
	}
	if m.tracked == nil || m.tracked.revision != revision || !slices.Equal(m.tracked.inventory, record.Inventory) {
		m.tracked = &trackingMemory{revision: revision, inventory: record.Inventory}
		refs := sets.New[desired.Ref]()
		for _, item := range record.Inventory {
			if refs.Insert(item.Ref); revision.Object(item.Ref) == nil {
				m.tracked.obsolete = append(m.tracked.obsolete, item.Ref)
			}
		}
		for _, object := range cmp.Or(revision, &desired.Revision{}).Objects() {
			if object.Phase != desired.PhaseNamespace {
				refs.Insert(object.Ref)
			}
		}
		e.Cluster.Objects.Track(s.Offer.Key, refs.UnsortedList())
	}
	for _, ref := range m.tracked.obsolete {
		if known := e.Cluster.Objects.State(ref).Phase; known == watch.NotServed || (known == watch.Current && e.Cluster.Objects.Get(ref) == nil) {
			vanished = append(vanished, ref)
		}
	}
	return vanished
}

// comparedMemory lets a pass skip the objects that were in sync, so that a repair costs the same in a bundle of any size.
type comparedMemory struct {
	revision   *desired.Revision
	inventory  []state.Item
	conditions apply.Conditions
	// unsettled has the objects to compare again even if they have not changed.
	unsettled []*desired.Object
}

// holdsFor reports whether the last comparison asked the same of each object. The memory may be nil.
func (m *comparedMemory) holdsFor(t apply.Target) bool {
	return m != nil && m.revision == t.Revision && m.conditions == t.Conditions() && slices.Equal(m.inventory, t.Record.Inventory)
}

// compareChangedObjects is compareObjects for the revision in force.
func (e *Enforcer) compareChangedObjects(ctx context.Context, t apply.Target, m *Memory, c *plan.Comparison) {
	if t.Revision.Bundle == nil {
		return
	}
	objects := t.Revision.Objects()
	if changed, known := e.Cluster.Objects.TakeChanged(t.Snapshot.Offer.Key); known && m.compared.holdsFor(t) {
		due := sets.New(m.compared.unsettled...)
		for ref := range changed {
			due.Insert(t.Revision.Object(ref))
		}
		objects = nil
		for _, object := range t.Revision.Objects() {
			if due.Has(object) {
				objects = append(objects, object)
			}
		}
	}
	m.compared = &comparedMemory{t.Revision, t.Record.Inventory, t.Conditions(), e.compareObjects(ctx, t, objects, m, c)}
}

// objectComparison is one object on its way to a plan.Difference.
type objectComparison struct {
	target apply.ObjectTarget
	memory *objectMemory
	// difference is nil if the object is in sync.
	difference *apply.ObjectDifference
	obstacle   *rollout.Obstacle
	unverified error
}

// compareObjects returns the objects that need a look in the next pass too.
func (e *Enforcer) compareObjects(ctx context.Context, t apply.Target, objects []*desired.Object, m *Memory, c *plan.Comparison) (again []*desired.Object) {
	s := t.Snapshot
	var all, unsettled []*objectComparison
	for _, object := range objects {
		if object.Phase == desired.PhaseNamespace || object.Phase == desired.PhaseOperatorGroup {
			continue
		}
		o, settled := &objectComparison{target: t.Object(object), memory: entryOf(&m.objects, object.Ref)}, true
		if s.Options.DryRun {
			o.target.CRD.Good, settled = true, false // psm diff shows a CRD as the rollout leaves it
		} else if known := e.Cluster.Objects.State(object.Ref); known.Phase == watch.NotServed && desired.IsOptional(object.Ref) {
			c.Notes = append(c.Notes, object.String()+" waits for its API")
		} else if o.obstacle = observe.Unusable(object.Kind+"s", known); o.obstacle == nil {
			o.difference, settled = e.Objects.CompareCached(o.target, &o.memory.ObjectMemory)
		}
		if all = append(all, o); !settled {
			unsettled = append(unsettled, o)
		}
	}
	apply.Concurrently(len(unsettled), func(i int) { e.compareLive(ctx, s, unsettled[i]) })
	for _, o := range all {
		if d := e.objectDifference(t, o, c); d != nil {
			c.Differences = append(c.Differences, *d)
		}
		if o.memory.Dropped != "" {
			c.Notes = append(c.Notes, o.memory.Dropped)
		}
		o.memory.noteFight(c, plan.Change{Ref: o.target.Ref}, s.Facts.Now)
		if !e.isAtRest(o, s.Facts.Now) {
			again = append(again, o.target.Object)
		}
	}
	return again
}

// isAtRest reports whether an object leaves nothing in a comparison until it changes. A CRD's right form also depends on the rollout.
func (e *Enforcer) isAtRest(o *objectComparison, now time.Time) bool {
	rival, _ := o.memory.fights.Rival(now)
	return o.difference == nil && o.obstacle == nil && o.memory.Dropped == "" && rival == "" && o.target.Phase != desired.PhaseCRDs &&
		e.Cluster.Objects.State(o.target.Ref).Phase == watch.Current && e.Cluster.Objects.Get(o.target.Ref) != nil
}

func (e *Enforcer) compareLive(ctx context.Context, s *snapshot.Snapshot, o *objectComparison) {
	var err error
	o.difference, err = e.Objects.Compare(ctx, o.target, &o.memory.ObjectMemory)
	if refusal := err; s.Options.DryRun && (apierrors.IsForbidden(err) || apierrors.IsInvalid(err)) {
		if o.difference, err = e.Objects.Estimate(ctx, o.target); err == nil {
			o.unverified = refusal
		}
	}
	o.obstacle = apply.ObstacleOf(err)
}

// objectDifference returns nil if there is nothing to write or to report.
func (e *Enforcer) objectDifference(t apply.Target, o *objectComparison, c *plan.Comparison) *plan.Difference {
	s, d, m := t.Snapshot, o.difference, o.memory
	switch {
	case o.obstacle != nil:
		return &plan.Difference{Change: plan.Change{Ref: o.target.Ref}, Phase: o.target.Phase, Obstacle: o.obstacle}
	case d == nil:
		m.editedWhileSuspended = false
		return nil
	case s.Options.Prune.Observe && d.Report != nil:
		// An instance that observes never writes psm's label, and without the label no watch follows the object.
		c.RecheckAt = rollout.Earliest(c.RecheckAt, s.Facts.Now.Add(time.Minute))
		if !slices.ContainsFunc(d.Report.Paths(), func(path string) bool { return !strings.Contains(path, component.LabelManaged) }) {
			return nil
		}
	}
	change, wasWhole := changeOf(o.target.Ref, d.Report, "the whole object (deleted, or without psm's label)"), s.WasWhole(t.Revision)
	difference := plan.Difference{
		Change: change, Phase: o.target.Phase, Unverified: o.unverified, Terminating: d.Live != nil && d.Live.GetDeletionTimestamp() != nil,
		Difference: rollout.Difference{
			Missing: d.Live == nil, Unchanged: d.Known || (m.UID == "" && wasWhole) || t.IsPredecessor(),
			Foreign: d.Live != nil && !slices.Contains(drift.Components(d.Live.GetManagedFields()), o.target.Manager),
		},
		Send: func(ctx context.Context, _ rollout.Write) (plan.Change, *rollout.Obstacle) {
			err := e.Objects.Apply(ctx, o.target, d, &m.ObjectMemory)
			if err == nil && m.Dropped != "" {
				logr.FromContextOrDiscard(ctx).Info("Dropped fields that the cluster does not know", "warning", m.Dropped)
			}
			return change, apply.ObstacleOf(err)
		},
	}
	if adopts := s.Facts.Policy.Adopt && !d.Known && !wasWhole; !adopts {
		difference.KeptBy = d.KeptBy
	}
	return new(e.paced(s, &m.repairMemory, difference))
}
