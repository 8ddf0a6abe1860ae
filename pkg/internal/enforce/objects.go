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

// trackObjects watches an inventory, and the objects of a revision at its API versions. It returns the inventory's objects that do not exist.
func (e *Enforcer) trackObjects(s *snapshot.Snapshot, record state.Record, revision *desired.Revision, m *Memory) (vanished []desired.Ref) {
	if len(record.Inventory) == 0 && m.objects == nil && (revision == nil || revision.Bundle == nil) {
		return nil
	}
	refs := sets.New[desired.Ref]()
	for _, item := range record.Inventory {
		refs.Insert(item.Ref)
	}
	for _, object := range cmp.Or(revision, &desired.Revision{}).Objects() {
		if object.Phase != desired.PhaseNamespace {
			refs.Insert(object.Ref)
		}
	}
	e.Cluster.Objects.Track(s.Offer.Key, refs.UnsortedList())
	for _, item := range record.Inventory {
		if known := e.Cluster.Objects.State(item.Ref).Phase; known == watch.NotServed || (known == watch.Current && e.Cluster.Objects.Get(item.Ref) == nil) {
			vanished = append(vanished, item.Ref)
		}
	}
	return vanished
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

func (e *Enforcer) compareObjects(ctx context.Context, t apply.Target, objects []*desired.Object, m *Memory, c *plan.Comparison) {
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
	}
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
