package rollout

import (
	"fmt"
	"time"

	"github.com/psm-project/psm/pkg/internal/health"
)

// Obstacle says why a pass cannot go on with a component. A nil Obstacle is none.
type Obstacle struct {
	// Condition is InSync's. It is zero if there is only an Err, or if Undecided is set.
	health.Condition
	// Err is a request that failed, and is to be retried.
	Err error
	// Undecided is set if the obstacle says nothing of the component, as when a watch has yet to catch up. The last InSync then stands.
	Undecided bool
	// Unreadable has what psm cannot read, with the cause.
	Unreadable string
}

// Waiting ends a pass that a watch will start again.
func Waiting() *Obstacle { return &Obstacle{Undecided: true} }

// Blocked is an Obstacle that makes InSync false.
func Blocked(reason health.Reason, format string, args ...any) *Obstacle {
	return &Obstacle{Condition: health.No(reason, fmt.Sprintf(format, args...))}
}

// Unreadable is an Obstacle that makes InSync unknown.
func Unreadable(what string, err error) *Obstacle {
	what = fmt.Sprintf("%s: %v", what, err)
	return &Obstacle{Condition: health.Unknown(health.ClusterUnreadable, "psm writes nothing until it can read "+what), Unreadable: what}
}

// RetriedFor returns the Obstacle with the request that failed.
func (o Obstacle) RetriedFor(err error) *Obstacle {
	o.Err = err
	return &o
}

// Earliest returns the first of the times that are not zero, or zero.
func Earliest(times ...time.Time) (earliest time.Time) {
	for _, t := range times {
		if earliest.IsZero() || (!t.IsZero() && t.Before(earliest)) {
			earliest = t
		}
	}
	return earliest
}
