package reconciler

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/psm-project/psm/pkg/component"
	"github.com/psm-project/psm/pkg/internal/apply"
	"github.com/psm-project/psm/pkg/internal/desired"
	"github.com/psm-project/psm/pkg/internal/drift"
	"github.com/psm-project/psm/pkg/internal/health"
	"github.com/psm-project/psm/pkg/internal/rollout"
	"github.com/psm-project/psm/pkg/internal/state"
	"github.com/psm-project/psm/pkg/internal/watch"
)

// concurrentObjects bounds one component's requests in flight. Each may hold a CRD of a megabyte several times over.
const concurrentObjects = 4

type objectMemory struct {
	apply.ObjectMemory
	fightMemory
}

// objectStep is one object on its way from a comparison to a write.
type objectStep struct {
	target apply.ObjectTarget
	memory *objectMemory
	// difference is nil if the object is in sync. It counts once settled is set.
	difference *apply.ObjectDifference
	settled    bool
	write      rollout.Write
	err        error
}

// enforceObjects goes through a bundle's objects phase by phase. After a fault it goes on, but only to repair.
func (r *Reconciler) enforceObjects(ctx context.Context, s *scope) error {
	r.trackObjects(s, s.facts.Record)
	if s.revision.Bundle == nil {
		return nil
	}
	fault := s.onlyRepairs()
	if fault == nil && s.live(s.subject()) == nil && !s.held {
		fault = r.ensureNamespaces(ctx, s, s.revision)
	}
	for phase := desired.PhaseCRDs; phase < desired.PhaseOperatorGroup; phase++ {
		steps, err := r.stepsOf(s, phase)
		fault = cmp.Or(fault, err)
		fault = cmp.Or(fault, r.enforcePhase(ctx, s, steps, fault != nil))
	}
	if len(s.memory.objects) > len(s.revision.Objects()) {
		maps.DeleteFunc(s.memory.objects, func(ref desired.Ref, _ *objectMemory) bool { return !has(s.revision, ref) })
	}
	return cmp.Or(fault, r.enforceGroup(ctx, s, fault != nil))
}

func has(revision *desired.Revision, ref desired.Ref) bool {
	return slices.ContainsFunc(revision.Objects(), func(object *desired.Object) bool { return object.Same(ref) })
}

// trackObjects watches an inventory, at the API versions of the revision in force.
func (r *Reconciler) trackObjects(s *scope, record state.Record) {
	if len(record.Inventory) == 0 && s.memory.objects == nil {
		return
	}
	var refs []desired.Ref
	for _, item := range record.Inventory {
		refs = append(refs, item.Ref)
	}
	if s.revision != nil {
		for _, object := range s.revision.Objects() {
			if object.Phase != desired.PhaseNamespace && !slices.Contains(refs, object.Ref) {
				refs = append(refs, object.Ref)
			}
		}
	}
	r.Cluster.Objects.Track(s.key, refs)
}

// stepsOf leaves out the objects that cannot be looked at.
func (r *Reconciler) stepsOf(s *scope, phase desired.Phase) (steps []*objectStep, fault error) {
	for _, object := range s.revision.Objects() {
		if object.Phase != phase {
			continue
		}
		switch known := r.Cluster.Objects.State(object.Ref); {
		case known.Phase == watch.NotServed && desired.IsOptional(object.Ref):
			s.notes = append(s.notes, object.String()+" waits for its API")
		case !known.Usable():
			fault = cmp.Or(fault, usable(object.Kind+"s", known))
		default:
			step := &objectStep{target: r.objectTarget(s, object), memory: entryOf(&s.memory.objects, object.Ref)}
			step.difference, step.settled = r.Cluster.ObjectWriter.CompareCached(step.target, &step.memory.ObjectMemory)
			steps = append(steps, step)
		}
	}
	return steps, fault
}

func (r *Reconciler) objectTarget(s *scope, object *desired.Object) apply.ObjectTarget {
	t := apply.ObjectTarget{
		Object: object, Manager: drift.ManagerOf(s.key.String()), Label: apply.Owned, Exact: s.held,
		Ignore: r.Ignore.ForObject(object.Ref, s.revision.Key(), s.key),
	}
	if item := s.facts.Record.Item(object.Ref); item != nil && item.Found {
		t.Label = apply.Shared
	}
	if object.Phase == desired.PhaseCRDs {
		t.CRD = s.crdTarget(s.revision, s.facts.Record, object)
	}
	// OLM copies a role to the target namespaces only if the CSV owns it.
	if csv := s.live(s.revision.CSV.Name); csv != nil && object.Phase == desired.PhasePermissions && object.Namespace != "" {
		t.Owner = apply.OwnerReference(csv)
	}
	return t
}

func (r *Reconciler) enforcePhase(ctx context.Context, s *scope, steps []*objectStep, onlyRepair bool) (fault error) {
	writer := r.Cluster.ObjectWriter
	concurrently(steps, func(step *objectStep) bool { return !step.settled }, func(step *objectStep) {
		step.difference, step.err = writer.Compare(ctx, step.target, &step.memory.ObjectMemory)
	})
	for _, step := range steps {
		r.decideObject(s, step, onlyRepair)
	}
	concurrently(steps, func(step *objectStep) bool { return step.write != "" }, func(step *objectStep) {
		step.err = writer.Apply(ctx, step.target, step.difference, &step.memory.ObjectMemory)
	})
	for _, step := range steps {
		if fault = cmp.Or(fault, step.err); step.err == nil && step.write != "" {
			r.announceObject(s, step.write, &step.memory.fightMemory, objectChange(step))
		}
		s.notes = append(s.notes, step.memory.Warning)
		s.noteFight(&step.memory.fightMemory, step.target.String())
	}
	return fault
}

func concurrently(steps []*objectStep, needs func(*objectStep) bool, do func(*objectStep)) {
	steps = slices.DeleteFunc(slices.Clone(steps), func(step *objectStep) bool { return !needs(step) })
	if len(steps) == 1 {
		do(steps[0]) // a repair is spared the growing of a new goroutine's stack
		return
	}
	var group errgroup.Group
	group.SetLimit(concurrentObjects)
	for _, step := range steps {
		group.Go(func() error {
			do(step)
			return nil
		})
	}
	_ = group.Wait() // each step has its error
}

// decideObject sets the step's write, if one is to be sent.
func (r *Reconciler) decideObject(s *scope, step *objectStep, onlyRepair bool) {
	d, m := step.difference, step.memory
	switch {
	case step.err != nil:
		return
	case d == nil:
		m.editedWhileHeld = false
		return
	case d.Live != nil && d.Live.GetDeletionTimestamp() != nil:
		step.err = outOfSync(health.Terminating, "%s is being deleted, and psm creates it again once it is gone", step.target.Ref)
		return
	case d.KeptBy != "" && !r.takesOver(s, d):
		message := fmt.Sprintf("%s has other content from %s, which psm does not revert; give both the same content", step.target.Ref, d.KeptBy)
		if s.drift = append(s.drift, message); s.live(s.subject()) == nil && !s.wasWhole() {
			step.err = outOfSync(health.RolloutHeld, "%s", message)
		}
		return
	case r.Prune.Observe && d.Live != nil && len(drift.Components(d.Live.GetManagedFields())) == 0:
		s.recheckAt(s.now.Add(time.Minute)) // without psm's label, no watch tells of it
		if !slices.ContainsFunc(d.Report.Paths(), func(path string) bool { return !strings.Contains(path, component.LabelManaged) }) {
			return
		}
	}
	difference := rollout.Difference{
		Missing: d.Live == nil, WritesSuspended: s.held, EditedWhileSuspended: m.editedWhileHeld, Unchanged: d.Known || (m.UID == "" && s.wasWhole()),
		Foreign: d.Live != nil && !slices.Contains(drift.Components(d.Live.GetManagedFields()), step.target.Manager),
	}
	write := r.decideWrite(s, &m.fightMemory, difference, objectChange(step))
	if write == rollout.Repair || (write != rollout.Report && write != rollout.BackOff && !onlyRepair) {
		step.write = write
	}
}

func (r *Reconciler) takesOver(s *scope, d *apply.ObjectDifference) bool {
	_, adopt := r.policyFor(s.offer)
	return adopt && !d.Known && !s.wasWhole()
}

// wasWhole reports whether the revision in force has been in the cluster with all its objects, perhaps before a restart.
func (s *scope) wasWhole() bool { return s.subjectReport().Revision == s.revision.Digest() }

func objectChange(step *objectStep) change {
	c := change{object: step.target.String(), paths: []string{"the whole object (deleted, or without psm's label)"}, writers: []string{drift.UnknownWriter}}
	if report := step.difference.Report; report != nil && len(report.Changes) > 0 {
		c.paths, c.writers, c.report = report.Paths(), report.Writers(), report
	} else if report != nil {
		c.paths = []string{"metadata.managedFields"}
	}
	return c
}

func (r *Reconciler) announceObject(s *scope, write rollout.Write, m *fightMemory, c change) {
	m.editedWhileHeld = false
	if write == rollout.Repair {
		r.announceRepair(s, s.subject(), m, c)
		return
	}
	s.log.Info("Applied an object", "csv", s.revision.Key().String(), "object", c.object, "write", write)
}

// checkEstablished keeps a new CSV back until its CRDs are served, since OLM would not look again for minutes.
func (r *Reconciler) checkEstablished(ctx context.Context, s *scope) error {
	for _, object := range s.revision.Objects() {
		if object.Phase != desired.PhaseCRDs || s.memory.objects[object.Ref] == nil {
			continue
		}
		switch why, err := r.Cluster.ObjectWriter.Unestablished(ctx, object.Ref); {
		case err != nil:
			return err
		case why != "":
			return outOfSync(health.Applying, "%s", why)
		}
	}
	return nil
}
