package managed

import (
	"cmp"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	api "github.com/psm-project/psm/pkg/api/v1alpha1"
	"github.com/psm-project/psm/pkg/internal/desired"
	"github.com/psm-project/psm/pkg/internal/health"
	"github.com/psm-project/psm/pkg/internal/state"
	"github.com/psm-project/psm/pkg/internal/text"
)

// Reasons of Ready, Reconciling and Stalled, besides those of the condition at fault.
const (
	reasonPulling   health.Reason = "Pulling"
	reasonUnsettled health.Reason = "Unsettled"
)

// Facts is what a ManagedOperator's status follows from.
type Facts struct {
	Object desired.ObjectSpec
	// Rivalry is set if another manifest wants the same operator.
	Rivalry desired.Rivalry
	Offer   desired.Offer
	Record  state.Record
	// StoredLifetime is that of the record in the cluster, or nil.
	StoredLifetime *desired.Lifetime
	Status         state.Status
	Pause          *state.Pause
}

// readiness is Ready, and whether waiting helps while that is false.
type readiness struct {
	health.Condition
	reconciling, stalled bool
}

// StatusOf returns an object's next status.
func StatusOf(f Facts, last api.ManagedOperatorStatus, now time.Time) api.ManagedOperatorStatus {
	row, isOwn := f.row(), !f.Rivalry.Lost || (f.Offer.Spec != nil && cmp.Or(f.Offer.Spec.Object, &desired.ObjectSpec{}).UID == f.Object.UID)
	// Once a generation is Ready, its deletion policy is stored, and holds even if psm is down during the deletion.
	isStored := cmp.Or(f.StoredLifetime, &f.Object.Lifetime).Keep == f.Object.Lifetime.Keep
	isJudged := isStored && f.Status.Assessed && f.Status.Judged == f.Object.Version()
	if !isJudged && !f.Rivalry.Lost && last.ObservedGeneration == f.Object.Generation && !isDown(row) {
		return last // psm has restarted, and knows nothing new yet
	}
	status := api.ManagedOperatorStatus{ObservedGeneration: f.Object.Generation}
	set := func(conditionType string, c health.Condition) {
		if old := meta.FindStatusCondition(last.Conditions, conditionType); old != nil {
			status.Conditions = append(status.Conditions, *old)
		}
		meta.SetStatusCondition(&status.Conditions, metav1.Condition{
			Type: conditionType, Status: c.Status, Reason: string(c.Reason), Message: text.Line(c.Message, state.MaxMessage),
			ObservedGeneration: f.Object.Generation, LastTransitionTime: metav1.NewTime(now.Truncate(time.Second)),
		})
	}
	ready := f.readiness(row, isJudged)
	set(api.ConditionReady, ready.Condition)
	set(api.ConditionReconciling, ready.explains(ready.reconciling))
	set(api.ConditionStalled, ready.explains(ready.stalled))
	if !isOwn {
		return status // the row is that of the other manifest's operator
	}
	for _, c := range row.Conditions {
		set(c.Type, health.ConditionOf(row.Conditions, c.Type))
	}
	if installed := f.installed(row); installed != nil {
		status.Version, status.CSV, status.Image = installed.Version, installed.CSV, installed.Image
	}
	if w := row.Waiting; w != nil {
		status.Waiting = &api.WaitingRelease{Version: w.Version, Digest: w.Digest, Reason: w.Reason, Message: w.Message, Until: w.Until, NewRights: w.NewRights}
	}
	if f.Pause != nil {
		status.Pause = &api.Pause{By: f.Pause.By, Reason: f.Pause.Reason, Until: metav1.NewTime(f.Pause.Until.Truncate(time.Second))}
	}
	return status
}

// row returns the component's status, of which a bundle has one.
func (f Facts) row() state.Row {
	if rows := f.Status.Rows(); len(rows) > 0 {
		return rows[len(rows)-1]
	}
	return state.Row{}
}

func isDown(row state.Row) bool {
	return row.Assessed && health.ConditionOf(row.Conditions, health.Available).Status == metav1.ConditionFalse
}

func (r readiness) explains(holds bool) health.Condition {
	if holds {
		return health.Yes(r.Reason, r.Message)
	}
	return health.No(health.AsExpected, "")
}

func (f Facts) readiness(row state.Row, isJudged bool) readiness {
	inSync, available := health.ConditionOf(row.Conditions, health.InSync), health.ConditionOf(row.Conditions, health.Available)
	progressing, lacks := health.ConditionOf(row.Conditions, health.Progressing), health.Awaited(row)
	isNew := cmp.Or(f.Record.Target(), &state.Revision{Outcome: state.RollingOut}).Outcome == state.RollingOut
	switch {
	case f.Rivalry.Lost:
		return readiness{Condition: health.No(health.ManifestClash, f.Rivalry.Message), stalled: true}
	case !isJudged && f.Offer.Fetching:
		return readiness{Condition: health.No(reasonPulling, "psm is pulling "+f.Offer.Spec.Source), reconciling: true}
	case !isJudged:
		return readiness{Condition: health.No(health.Applying, "psm is reading the spec"), reconciling: true}
	case lacks == "" && row.Revision == row.Offered:
		return readiness{Condition: health.Yes(health.AsExpected, text.Join("; ", row.Name+" has rolled out", f.Rivalry.Message))}
	case isRefusal(inSync.Reason, f.Offer):
		return readiness{Condition: health.No(inSync.Reason, inSync.Message), stalled: true}
	case inSync.Status != metav1.ConditionTrue:
		isUnderWay := isNew || inSync.Reason == health.Applying || inSync.Reason == health.FaultReason(f.Offer)
		return readiness{Condition: health.No(inSync.Reason, inSync.Message), reconciling: isUnderWay}
	case available.Status != metav1.ConditionTrue:
		return readiness{Condition: health.No(cmp.Or(available.Reason, health.Applying), lacks), reconciling: isNew}
	case progressing.Status != metav1.ConditionFalse:
		return readiness{Condition: health.No(cmp.Or(progressing.Reason, health.Applying), lacks), reconciling: true}
	}
	return readiness{Condition: health.No(reasonUnsettled, cmp.Or(lacks, "the revision is not in force yet")), reconciling: true}
}

// isRefusal reports whether psm has declined the spec, so that waiting does not help. A registry that does not answer may come back.
func isRefusal(inSync health.Reason, offer desired.Offer) bool {
	return (inSync == health.FaultReason(offer) && !offer.Unreachable) || slices.Contains([]health.Reason{
		health.RolloutHeld, health.RolledBack, health.ManifestClash, health.Replaced, health.OtherInstance, health.CopiedCSV,
	}, inSync)
}

// installed returns the revision in force once that has rolled out, and until then the last good revision, or nil.
func (f Facts) installed(row state.Row) *state.Revision {
	target := f.Record.Target()
	if target != nil && (target.Outcome == state.Good || !target.RolledOut.IsZero() || (row.Revision == target.Digest && health.Unhealthy(row.Conditions) == "")) {
		return target
	}
	return f.Record.LastGood()
}
