package watch

import (
	"context"
	"errors"
	"net/url"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// errSilent is reported for a watch that has been down for BlindAfter without any error.
var errSilent = errors.New("the API server does not answer")

// stream is the state of one list and watch. scope is its namespace, or empty for all.
type stream struct {
	kind, scope string
	optional    bool
	blindAfter  time.Duration
	ctx         context.Context
	stop        context.CancelFunc

	mu      sync.Mutex
	version string
	err     error
	// downSince is zero while a watch is open.
	downSince time.Time
}

func newStream(cache *Cache, kind, scope string, optional bool) *stream {
	s := &stream{kind: kind, scope: scope, optional: optional, blindAfter: cache.blindAfter}
	s.ctx, s.stop = context.WithCancel(cache.ctx)
	return s
}

func (s *stream) state(listed bool) State {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case apierrors.IsNotFound(s.err):
		return State{NotServed, s.err}
	case s.err == nil && s.lasting():
		return State{Unreadable, errSilent}
	case s.err == nil && listed:
		return State{Phase: Current}
	case s.err == nil:
		return State{Phase: Pending}
	case !listed || apierrors.IsForbidden(s.err) || s.lasting():
		return State{Unreadable, s.err}
	}
	return State{Retrying, s.err}
}

func (s *stream) lasting() bool {
	return !s.downSince.IsZero() && time.Since(s.downSince) >= s.blindAfter
}

func (s *stream) blind() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	excused := apierrors.IsNotFound(s.err) || (s.optional && apierrors.IsForbidden(s.err))
	return s.lasting() && !excused
}

// position is the resourceVersion that the stream has reached. It is empty before the first list.
func (s *stream) position() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.version
}

func (s *stream) advance(version string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.version = version
}

func (s *stream) markDown() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	wasUp := s.downSince.IsZero()
	if wasUp {
		s.downSince = time.Now()
	}
	return wasUp
}

// setErr records the outcome of a request, where nil means that the watch is open. It returns the fault before and after.
func (s *stream) setErr(err error) (before, after error) {
	// The URL has a random timeout in it, which would make every retry look like a new fault.
	if transport, ok := errors.AsType[*url.Error](err); ok {
		err = &url.Error{Op: transport.Op, URL: s.kind + "s", Err: transport.Err}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	before, s.err = s.err, err
	if before == nil && s.lasting() {
		before = errSilent
	}
	if err == nil {
		s.downSince = time.Time{}
	}
	return before, err
}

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
