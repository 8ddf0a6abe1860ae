package reconciler

import (
	"errors"
	"fmt"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/psm-project/psm/pkg/internal/apply"
	"github.com/psm-project/psm/pkg/internal/health"
	"github.com/psm-project/psm/pkg/internal/watch"
)

// unwatchedRecheck is how often psm looks again at what it does not watch, such as a copy or another instance.
const unwatchedRecheck = 10 * time.Second

// errWaiting ends a Reconcile that a watch will start again. The last condition stands.
var errWaiting = errors.New("waiting for a watch")

// outOfSyncError ends a Reconcile with a condition on InSync. Only one with a cause is retried.
type outOfSyncError struct {
	health.Condition
	cause error
}

func (e *outOfSyncError) Error() string { return e.Message }

func outOfSync(reason health.Reason, format string, args ...any) error {
	return &outOfSyncError{Condition: health.No(reason, fmt.Sprintf(format, args...))}
}

// unreadableError is an outOfSyncError for something that cannot be read. what has that with the cause.
type unreadableError struct{ what string }

func (e *unreadableError) Error() string { return "psm writes nothing until it can read " + e.what }

func (e *unreadableError) Unwrap() error {
	return &outOfSyncError{Condition: health.Unknown(health.ClusterUnreadable, e.Error())}
}

func unreadable(what string, err error) error {
	return &unreadableError{fmt.Sprintf("%s: %v", what, err)}
}

// usable returns nil if an informer's values may be acted on. The informer retries by itself.
func usable(what string, state watch.State) error {
	switch {
	case state.Usable():
		return nil
	case state.Phase == watch.Pending:
		return errWaiting
	}
	return unreadable(what, state.Err)
}

// undecided reports whether an error says nothing of the component.
func undecided(err error) bool { return errors.Is(err, errWaiting) || errors.Is(err, apply.ErrStale) }

// result keeps what is routine out of the controller's error log and metrics.
func (r *Reconciler) result(s *scope, err error) (reconcile.Result, error) {
	if errors.Is(err, apply.ErrStale) {
		s.recheckAt(time.Now().Add(s.memory.conflicts.next(5*time.Millisecond, unwatchedRecheck)))
	} else {
		s.memory.conflicts = 0
	}
	if condition, ok := errors.AsType[*outOfSyncError](err); ok {
		err = condition.cause
	} else if undecided(err) {
		err = nil
	}
	var after time.Duration
	if !s.recheck.IsZero() {
		after = max(time.Until(s.recheck), time.Nanosecond)
	}
	if err == nil {
		return reconcile.Result{RequeueAfter: after}, nil
	}
	if after > 0 {
		r.Queue.AddAfter(after, s.key) // the backoff must not put a deadline off
	}
	return reconcile.Result{}, fmt.Errorf("%s: %w", s.key, err)
}
