package rollout

import (
	"fmt"
	"time"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"

	"github.com/psm-project/psm/pkg/internal/health"
	"github.com/psm-project/psm/pkg/internal/state"
)

// Action is the next step towards the revision in force.
type Action string

// The actions.
const (
	// Enforce creates or repairs the revision's objects, and then its CSV.
	Enforce Action = "Enforce"
	// RepairCSV keeps only the CSV right, which still serves while someone else's successor takes over.
	RepairCSV Action = "RepairCSV"
	// Unlink clears the spec.replaces of the step's CSV, which names the CSV that is about to replace it.
	Unlink Action = "Unlink"
	// Withdraw hands the Deployments of the step's CSV back to its predecessor, and deletes it.
	Withdraw Action = "Withdraw"
	// Wait leaves the next step to OLM.
	Wait Action = "Wait"
	// Hold leaves the next step to a person.
	Hold Action = "Hold"
	// GiveWay leaves the CSV to someone else.
	GiveWay Action = "GiveWay"
)

// Step is the next thing to do for the revision in force.
type Step struct {
	Action Action
	// Condition is InSync's, unless the action is Enforce or RepairCSV.
	Condition health.Condition
	// CSV names the CSV to unlink or withdraw.
	CSV string
	// Predecessor is the live version that the revision's CSV, or the withdrawn CSV, replaces.
	Predecessor string
	// Successor is a CSV that someone else has created.
	Successor string
}

func (f Facts) stepTo(record state.Record) Step {
	l := f.lineage(record)
	for _, rule := range []func(state.Record, lineage) Step{giveWay, f.clearTheWay, respectOwners} {
		if step := rule(record, l); step.Action != "" {
			return step
		}
	}
	step := Step{Action: Enforce}
	if predecessor := l.predecessor(); predecessor != nil && predecessor.Instance == "" && predecessor.Subscription == "" {
		step.Predecessor = predecessor.Name
		if predecessor.Replaces == l.target.Name {
			step.Action, step.CSV = Unlink, predecessor.Name
			step.Condition = health.No(health.Applying, "preparing "+l.target.Name+" to replace "+predecessor.Name)
		}
	}
	return step
}

func stop(action Action, reason health.Reason, format string, args ...any) Step {
	return Step{Action: action, Condition: health.No(reason, fmt.Sprintf(format, args...))}
}

// giveWay applies when the CSV, or its place, is someone else's.
func giveWay(record state.Record, l lineage) Step {
	successor := ""
	if entry := record.CSV(l.target.Name); entry != nil {
		successor = entry.ReplacedBy
	}
	if l.foreign != nil {
		successor = l.foreign.Name
	}
	serves := l.live != nil && !l.live.leaving()
	var step Step
	switch {
	case l.live != nil && l.live.Copied:
		return stop(Hold, health.CopiedCSV, "the live CSV is OLM's copy of one in another namespace, and psm never writes a copy")
	case successor != "" && !serves:
		step = stop(GiveWay, health.Replaced, "replaced by %s, so psm no longer writes or creates it; remove its manifest, or run psm retry", successor)
	case l.live != nil && l.live.Instance != "":
		return Step{Action: GiveWay, Condition: OtherInstance(l.live.Instance)}
	case l.foreign != nil:
		step = Step{Action: RepairCSV}
	default:
		return Step{}
	}
	step.Successor = successor
	return step
}

// OtherInstance is the condition on a CSV that another running psm enforces.
func OtherInstance(instance string) health.Condition {
	return health.No(health.OtherInstance, "psm instance "+instance+" enforces this CSV; remove its manifest from one of the two")
}

// clearTheWay applies while another CSV must go before the revision's can be written.
func (f Facts) clearTheWay(record state.Record, l lineage) Step {
	switch {
	case l.live != nil && l.live.Terminating:
		return stop(Wait, health.Terminating, "the CSV is being deleted, and psm creates it again once it is gone")
	case l.failed != nil:
		return f.withdraw(record, l.failed)
	case l.successor != nil:
		return stop(Wait, health.Applying, "%s has taken over; psm creates the CSV again once OLM has deleted it", l.successor.Name)
	case l.live != nil:
		return Step{}
	}
	for _, installed := range l.installed {
		// OLM deletes a CSV only while its direct successor is Succeeded. A third version would move that successor to Replacing.
		next := f.successorOf(installed.Name)
		if next != nil && next.Name != installed.Replaces && next.Instance+next.Subscription == "" && neverSucceeded(next, installed) {
			return f.withdraw(record, next)
		}
		if installed.leaving() || (next != nil && next.Name != installed.Replaces) {
			return stop(Wait, health.Applying, "waiting for OLM to delete %s", installed.Name)
		}
	}
	return Step{}
}

func (f Facts) successorOf(name string) *CSV {
	for i, c := range f.CSVs {
		if c.Replaces == name && c.Name != name && !c.Copied {
			return &f.CSVs[i]
		}
	}
	return nil
}

func (f Facts) withdraw(record state.Record, failed *CSV) Step {
	const byHand = "%s has not succeeded and is in the way, and %s; to keep the pods, run kubectl delete csv %[1]s --cascade=orphan -n %[3]s"
	switch entry := record.CSV(failed.Name); {
	case failed.Terminating:
		return stop(Wait, health.Applying, "waiting for %s to be gone", failed.Name)
	case entry == nil || !entry.Created || failed.Instance != "" || failed.Subscription != "":
		return stop(Hold, health.RolloutHeld, byHand, failed.Name, "psm deletes only a successor that it created", record.Namespace)
	case !f.Policy.Withdraw:
		return stop(Hold, health.RolloutHeld, byHand, failed.Name, "this psm has not been allowed to delete it", record.Namespace)
	case failed.Phase == v1alpha1.CSVPhaseInstallReady:
		// OLM is about to write the Deployments, which would undo handing them back. In other phases, OLM first writes the CSV, which stops the deletion.
		return stop(Wait, health.Applying, "waiting for OLM to finish installing %s, before withdrawing it", failed.Name)
	}
	step := stop(Withdraw, health.Applying, "withdrawing %s, which never succeeded", failed.Name)
	step.CSV, step.Predecessor = failed.Name, failed.Replaces
	return step
}

// respectOwners keeps psm from starting to replace what someone else manages.
func respectOwners(_ state.Record, l lineage) Step {
	for _, installed := range l.installed {
		if l.live != nil || (installed.Instance == "" && installed.Subscription == "") {
			continue
		}
		owner, remedy := "Subscription "+installed.Subscription, "delete the Subscription, which leaves the operator running"
		if installed.Instance != "" {
			owner, remedy = "psm instance "+installed.Instance, "remove its manifest there"
		}
		return stop(Hold, health.RolloutHeld, "%s belongs to %s, so psm does not replace it; %s", installed.Name, owner, remedy)
	}
	return Step{}
}

// Write is what to do about one object that differs from the revision in force.
type Write string

// The writes.
const (
	// Create, Adopt and Update carry a revision out, and Repair undoes someone's change.
	Create Write = "Create"
	Adopt  Write = "Adopt"
	Update Write = "Update"
	Repair Write = "Repair"
	// Report writes nothing, since psm is paused or observing.
	Report Write = "Report"
	// BackOff puts a repair off, since its only writers are fighting psm.
	BackOff Write = "BackOff"
)

// Difference is how an object stands to the revision in force.
type Difference struct {
	Missing bool
	// Unchanged is set when the desired object is the same as when it was last in sync, so someone has changed the live object.
	Unchanged bool
	// EditedWhileSuspended is set when someone changed the live object during a pause, whatever the manifests have done since.
	EditedWhileSuspended bool
	// Foreign is set until psm has written the object once.
	Foreign bool
	// WritesSuspended is set during a pause, and with --observe.
	WritesSuspended bool
	// Backoff is how much longer a repair must wait, because the same writers keep changing the object.
	Backoff time.Duration
}

// IsDrift tells someone's change from a new revision.
func (d Difference) IsDrift() bool { return d.Unchanged || d.EditedWhileSuspended }

// DecideWrite is the same for a CSV and for a bundle's other objects.
func DecideWrite(d Difference) Write {
	switch {
	case d.WritesSuspended:
		return Report
	case d.IsDrift() && d.Backoff > 0:
		return BackOff
	case d.IsDrift():
		return Repair
	case d.Missing:
		return Create
	case d.Foreign:
		return Adopt
	}
	return Update
}
