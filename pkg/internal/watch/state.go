package watch

// Phase says how far an Informer's values for one namespace can be trusted.
type Phase int

// The phases. The values may be used only in Current and Retrying.
const (
	// Pending is before the first list has succeeded or failed.
	Pending Phase = iota
	Current
	// Retrying is the first minute of a transient error. The values are the last that were seen.
	Retrying
	// NotServed is a 404 for the kind.
	NotServed
	// Unreadable is a refusal, a first list that failed, or a fault that has lasted for BlindAfter.
	Unreadable
)

// State is a Phase with its cause.
type State struct {
	Phase Phase
	// Err is nil in Pending and Current.
	Err error
}

// Usable reports whether the values may be acted on.
func (s State) Usable() bool { return s.Phase == Current || s.Phase == Retrying }

// Fault returns Err, or nil while the values are usable.
func (s State) Fault() error {
	if s.Usable() {
		return nil
	}
	return s.Err
}
