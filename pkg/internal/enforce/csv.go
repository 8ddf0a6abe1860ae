package enforce

import (
	"cmp"
	"context"
	"fmt"
	"reflect"
	"slices"

	"github.com/go-logr/logr"
	"github.com/operator-framework/api/pkg/operators/v1alpha1"

	"github.com/psm-project/psm/pkg/internal/apply"
	"github.com/psm-project/psm/pkg/internal/desired"
	"github.com/psm-project/psm/pkg/internal/drift"
	"github.com/psm-project/psm/pkg/internal/health"
	"github.com/psm-project/psm/pkg/internal/observe"
	"github.com/psm-project/psm/pkg/internal/plan"
	"github.com/psm-project/psm/pkg/internal/platform"
	"github.com/psm-project/psm/pkg/internal/rollout"
	"github.com/psm-project/psm/pkg/internal/snapshot"
	"github.com/psm-project/psm/pkg/internal/watch"
)

const missingCSV = "the whole CSV (deleted)"

type csvMemory struct {
	apply.CSVMemory
	repairMemory
	// digest is that of the CSV that was last built, from revision, platform and replaces.
	digest   string
	revision *desired.Revision
	platform platform.Platform
	replaces string
	// inSync is the digest that this process last had in the cluster, or empty.
	inSync string
}

func (e *Enforcer) compareCSV(ctx context.Context, t apply.Target, memory *Memory, c *plan.Comparison) {
	m := entryOf(&memory.csvs, t.Revision.CSV.Name)
	if d := e.csvDifference(ctx, t, m); d != nil {
		c.Differences = append(c.Differences, *d)
	} else if m.ServerChanges != "" {
		c.Notes = append(c.Notes, "the API server changes "+m.ServerChanges)
	}
	c.Applied, c.RecheckAt = m.digest, rollout.Earliest(c.RecheckAt, m.RecheckAt)
	m.noteFight(c, plan.Change{Ref: plan.CSVRef(t.Revision.Key())}, t.Snapshot.Facts.Now)
	if t.Revision.FollowsTopology && t.Snapshot.Options.Topology == "" {
		c.PlatformErr = e.Cluster.OpenShift.Topology.Blind()
	}
	if t.Revision.TLSFlagsFor != nil {
		c.PlatformErr = cmp.Or(c.PlatformErr, e.Cluster.OpenShift.TLS.Blind())
	}
}

// comparePredecessor keeps the version that still serves as it was, for as long as its successor has not taken over.
func (e *Enforcer) comparePredecessor(ctx context.Context, t apply.Target, name string, m *Memory, c *plan.Comparison) {
	s, live := t.Snapshot, t.Snapshot.Live(name)
	if !snapshot.Serves(live) || !live.HasBody() || s.Facts.WritesSuspended {
		return
	}
	next, successor := t, t.Revision
	var err error
	if _, other := s.OtherOwner(live); other {
		t.Revision = nil // the other instance's labels would look like drift
	} else if t.Revision, err = e.Contents.Load(ctx, s.Offer, t.Record.LastServed(name)); t.Revision == nil {
		logr.FromContextOrDiscard(ctx).V(1).Info("Cannot keep the predecessor as it was", "csv", live.Key().String(), "cause", fmt.Sprint(err))
	}
	if t.Revision == nil {
		if d := e.installModesDifference(ctx, next); d != nil {
			c.Differences = append(c.Differences, *d)
		}
		return
	}
	if d := e.predecessorDifference(ctx, t, next, entryOf(&m.csvs, name)); d != nil {
		c.Differences = append(c.Differences, *d)
	}
	// Once the successor has succeeded, OLM deletes the predecessor's roles.
	if !snapshot.Succeeded(s.Live(successor.CSV.Name)) {
		isShared := func(object *desired.Object) bool {
			return successor.Object(object.Ref) != nil || t.Record.Item(object.Ref) == nil
		}
		e.compareObjects(ctx, t, slices.DeleteFunc(slices.Clone(t.Revision.Objects()), isShared), m, c)
	}
}

// csvDifference returns nil if the CSV is in sync.
func (e *Enforcer) csvDifference(ctx context.Context, t apply.Target, m *csvMemory) *plan.Difference {
	s, ref := t.Snapshot, plan.CSVRef(t.Revision.Key())
	target, obstacle := e.csvTarget(t, m)
	var d *apply.CSVDifference
	if obstacle == nil {
		var err error
		d, err = e.CSVs.Compare(ctx, target, &m.CSVMemory, s.Facts.Now)
		obstacle = apply.ObstacleOf(err)
	}
	switch {
	case obstacle != nil:
		return &plan.Difference{Change: plan.Change{Ref: ref}, Phase: plan.PhaseCSV, Obstacle: obstacle}
	case d == nil:
		m.inSync, m.editedWhileSuspended = target.Digest, false
		return nil
	}
	return new(e.paced(s, &m.repairMemory, plan.Difference{
		Change: changeOf(ref, d.Report, missingCSV), Difference: classifyCSV(t, target, d, m), Phase: plan.PhaseCSV,
		Unverified: d.Unverified, WantedCSV: d.Wanted(),
		Send: func(ctx context.Context, write rollout.Write) (plan.Change, *rollout.Obstacle) {
			if obstacle := e.unestablishedCRD(ctx, t, target.Live); obstacle != nil {
				return plan.Change{}, obstacle
			}
			changed, err := e.CSVs.Write(ctx, target, d, &m.CSVMemory, s.Facts.Now)
			if err != nil {
				return plan.Change{}, apply.ObstacleOf(err)
			}
			change := changeOf(ref, changed, missingCSV)
			if m.inSync = target.Digest; changed != nil && len(changed.Changes) == 0 {
				change.Paths = nil
			} else if write != rollout.Repair && target.Live != nil {
				change.Installed = e.perhapsInstalled(target.Live)
			}
			return change, nil
		},
	}))
}

func (e *Enforcer) csvTarget(t apply.Target, m *csvMemory) (apply.CSVTarget, *rollout.Obstacle) {
	s, live := t.Snapshot, t.Snapshot.Live(t.Revision.CSV.Name)
	p, obstacle := e.Cluster.Platform(t.Revision, s.Options.Topology)
	if obstacle != nil {
		return apply.CSVTarget{}, obstacle
	}
	if m.revision != t.Revision || m.replaces != t.Replaces() || !reflect.DeepEqual(m.platform, p) {
		csv, err := t.CSV(p)
		if err != nil {
			return apply.CSVTarget{}, rollout.Blocked(health.ManifestInvalid, "%v", err)
		}
		// The digest tells a new revision from drift, so it covers the properties only where psm enforces them, and never the live value.
		delete(csv.Annotations, desired.AnnotationProperties)
		if t.Revision.LimitsOpenShift() {
			t.Revision.SetProperties(csv)
		}
		m.revision, m.replaces, m.platform, m.digest = t.Revision, t.Replaces(), p, desired.DigestOf(csv)
	}
	return apply.CSVTarget{
		Digest: m.digest, Live: live, Ignore: s.Options.Ignore.For(t.Revision.Key(), s.Offer.Key),
		// Unless a write is certain to follow, only a dry run can tell the server's own changes from drift.
		Exact: s.Facts.WritesSuspended || s.Options.DryRun || (m.inSync == "" && s.IsLabelled(live)),
		Build: func() (*v1alpha1.ClusterServiceVersion, error) {
			csv, err := t.CSV(p)
			if err != nil || live == nil {
				return csv, err
			}
			if _, labelled := desired.OwnerOf(live.Labels); s.Options.Prune.Observe || (labelled && s.Options.AnyInstance) {
				return desired.WithLabelsOf(csv, live.Labels), nil // psm's own labels are then no difference
			}
			return csv, nil
		},
	}, nil
}

// classifyCSV tells someone's change from a new revision, and psm's CSV from one that it has yet to adopt.
func classifyCSV(t apply.Target, target apply.CSVTarget, d *apply.CSVDifference, m *csvMemory) rollout.Difference {
	s := t.Snapshot
	enforced := s.Enforced(t.Revision.CSV.Name)
	applied := cmp.Or(m.inSync, enforced.Applied)
	difference := rollout.Difference{Missing: target.Live == nil, Foreign: enforced.UID == ""}
	switch {
	case t.IsPredecessor():
		difference.Unchanged = true
	case difference.Missing:
		difference.Unchanged = enforced.UID != ""
	case d.Relearned:
	case applied == "":
		// Without its record, psm knows its own CSV by the labels, and someone's change by the writer.
		_, labelled := desired.OwnerOf(target.Live.Labels)
		difference.Unchanged = (s.Facts.WritesSuspended || s.Options.DryRun) && d.Report.Writers()[0] != drift.UnknownWriter
		difference.Foreign = difference.Foreign && (!labelled || s.Contested)
	default:
		difference.Unchanged = applied == target.Digest
	}
	return difference
}

// unestablishedCRD keeps a new CSV back until its CRDs are served, since OLM would not look again for minutes.
func (e *Enforcer) unestablishedCRD(ctx context.Context, t apply.Target, live *observe.CSV) *rollout.Obstacle {
	for _, object := range t.Revision.Objects() {
		if live != nil || object.Phase != desired.PhaseCRDs {
			continue
		}
		switch why, err := e.Objects.Unestablished(ctx, object.Ref); {
		case err != nil:
			return apply.ObstacleOf(err)
		case why != "":
			return rollout.Blocked(health.Applying, "%s", why)
		}
	}
	return nil
}

// perhapsInstalled lists the deployments of a CSV that OLM may have installed, whether or not psm has seen them.
func (e *Enforcer) perhapsInstalled(csv *observe.CSV) []*health.Wanted {
	waiting := csv.Status.Phase == v1alpha1.CSVPhaseNone || csv.Status.Phase == v1alpha1.CSVPhasePending
	if !waiting || e.Cluster.Workloads.Deployments(csv.Namespace).Phase != watch.Current {
		return csv.Wanted()
	}
	return slices.DeleteFunc(slices.Clone(csv.Wanted()), func(w *health.Wanted) bool {
		return e.Cluster.Workloads.Deployment(desired.Key{Namespace: csv.Namespace, Name: w.Name}) == nil
	})
}
