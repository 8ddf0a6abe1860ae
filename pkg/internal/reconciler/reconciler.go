// Package reconciler has psm's main controller. Its key is a component. It reads
// informers, leaves the decisions to packages rollout, health and prune, and writes
// through package apply.
package reconciler

import (
	"cmp"
	"context"

	"github.com/prometheus/client_golang/prometheus"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/psm-project/psm/pkg/internal/apply"
	"github.com/psm-project/psm/pkg/internal/desired"
	"github.com/psm-project/psm/pkg/internal/event"
	"github.com/psm-project/psm/pkg/internal/health"
	"github.com/psm-project/psm/pkg/internal/rollout"
	"github.com/psm-project/psm/pkg/internal/store"
	"github.com/psm-project/psm/pkg/internal/watch"
)

// Reconciler brings each component to the revision that its manifests name, and keeps it there.
type Reconciler struct {
	Options
	// Components returns nil until the manifests and the stored state have been read.
	Components func() *desired.Components
	Cluster    *Cluster
	Store      *store.Store
	Events     *event.Recorder
	Deletions  *prometheus.CounterVec
	// Dependencies returns the zero Condition until a component's requirements have been resolved.
	Dependencies func(desired.Key) health.Condition
	Listener     Listener
	Queue        *watch.Source[desired.Key]

	memories memories
}

// Reconcile takes one step with a component, and reports on it whatever came of that.
func (r *Reconciler) Reconcile(ctx context.Context, key desired.Key) (reconcile.Result, error) {
	s := r.newScope(ctx, key)
	if s == nil {
		return reconcile.Result{}, nil
	}
	err := r.reconcile(ctx, s)
	if ctx.Err() == nil || err == nil {
		r.report(s, err)
	}
	return r.result(s, err)
}

func (r *Reconciler) reconcile(ctx context.Context, s *scope) error {
	if !s.wanted() {
		return r.retireComponent(ctx, s)
	}
	if err := r.observe(ctx, s); err != nil {
		s.memory.health = rollout.Health{} // time unseen counts neither for a revision nor against it
		return err
	}
	if err := r.takeOver(ctx, s); err != nil {
		return err
	}
	if err := r.chooseRevision(ctx, s); err != nil {
		return err
	}
	return cmp.Or(r.carryOut(ctx, s), r.retireVersions(ctx, s))
}

// enforce makes the cluster match the revision in force: first what the CSV needs, then the CSV, then what OLM makes of it.
func (r *Reconciler) enforce(ctx context.Context, s *scope) error {
	if err := r.checkPrerequisites(s.revision); err != nil {
		return err
	}
	objectsErr := r.enforceObjects(ctx, s)
	if err := r.enforceCSV(ctx, s, cmp.Or(objectsErr, s.onlyRepairs())); err != nil {
		return err
	}
	if objectsErr == nil && s.drift == nil {
		s.subjectReport().Revision = s.revision.Digest()
	}
	return cmp.Or(objectsErr, r.promptOLM(ctx, s), r.repairPredecessor(ctx, s))
}

// enforceCSV writes the CSV if it differs. While blocked is not nil, it does so only to repair it.
func (r *Reconciler) enforceCSV(ctx context.Context, s *scope, blocked error) error {
	target, m, err := r.csvTarget(s, s.revision)
	if err != nil {
		return err
	}
	d, err := r.Cluster.CSVWriter.Compare(ctx, target, &m.CSVMemory, s.now)
	if err != nil {
		return err
	}
	s.recheckAt(m.RecheckAt)
	if d != nil {
		c := csvChange(d.Report)
		switch write := r.decideWrite(s, &m.fightMemory, csvDifference(s, target, d, m), c); {
		case write == rollout.Report || write == rollout.BackOff:
			return blocked
		case write != rollout.Repair && blocked != nil:
			return blocked
		default:
			if err := r.writeCSV(ctx, s, csvWrite{write, target, d, m}); err != nil {
				return err
			}
		}
	}
	r.noteCSVInSync(s, target, m)
	return nil
}

// csvWrite is a decision with all that carrying it out takes.
type csvWrite struct {
	rollout.Write
	target     apply.CSVTarget
	difference *apply.CSVDifference
	memory     *csvMemory
}

func (r *Reconciler) writeCSV(ctx context.Context, s *scope, w csvWrite) error {
	if w.target.Live == nil {
		if err := r.checkEstablished(ctx, s); err != nil {
			return err
		}
	}
	changed, err := r.Cluster.CSVWriter.Write(ctx, w.target, w.difference, &w.memory.CSVMemory, s.now)
	if err != nil {
		return err
	}
	r.announceCSV(s, w, changed)
	return nil
}
