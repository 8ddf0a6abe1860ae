package rollout

import "time"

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
	// Unchanged is set when psm has had the object as it wants it now, so that it is the live one that has moved.
	Unchanged bool
	// EditedWhileSuspended is set when it did so during a pause, whatever the manifests have done since.
	EditedWhileSuspended bool
	// Foreign is set until psm has written the object once.
	Foreign bool
	// WritesSuspended is set during a pause, and with --observe.
	WritesSuspended bool
	// Backoff is what is left of the delay that a fight with its writers has earned.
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
