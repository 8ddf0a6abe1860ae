package engine

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/psm-project/psm/pkg/internal/kube"
)

// Reasons of psm's Events, besides a condition's type followed by "Changed".
const (
	eventCreated    = "Created"
	eventUpdated    = "Updated"
	eventRepaired   = "Repaired"
	eventFight      = "Fight"
	eventRetired    = "Retired"
	eventSubscribed = "Subscribed"
)

const (
	// eventBacklog holds a few Events for each of a thousand components.
	eventBacklog  = 4096
	eventPatience = time.Minute
	eventAttempts = 4
)

// announcer stores Events in the background.
type announcer struct {
	*engine
	pending chan *corev1.Event
	// next is the Event that is being sent.
	next    *corev1.Event
	failure repeatedError
}

func newAnnouncer(e *engine) *announcer {
	return &announcer{engine: e, pending: make(chan *corev1.Event, eventBacklog)}
}

// add never blocks. The log has every line that a dropped Event would have had.
func (a *announcer) add(event *corev1.Event) {
	select {
	case a.pending <- event:
	default:
		a.metrics.droppedEvents.Inc()
	}
}

func (a *announcer) run(ctx context.Context) {
	for ctx.Err() == nil {
		select {
		case <-ctx.Done():
		case a.next = <-a.pending:
			a.behindWrites(ctx, eventPatience)
			a.drain(ctx)
		}
	}
}

// drain sends the Events that are waiting now.
func (a *announcer) drain(ctx context.Context) {
	for waiting := len(a.pending); ; waiting-- {
		if a.next != nil {
			a.send(ctx, a.next)
		}
		if ctx.Err() != nil {
			return
		}
		if a.next = nil; waiting == 0 {
			return
		}
		a.next = <-a.pending
	}
}

func (a *announcer) send(ctx context.Context, event *corev1.Event) {
	var err error
	for attempt := range eventAttempts {
		err = a.cluster.Record(ctx, event)
		final := err == nil || apierrors.IsForbidden(err) || apierrors.IsNotFound(err) || apierrors.IsInvalid(err)
		if final || !kube.Sleep(ctx, 100*time.Millisecond<<attempt) {
			break
		}
	}
	a.failure.log(ctx, err, "Dropped an Event")
	if err != nil && ctx.Err() == nil {
		a.metrics.droppedEvents.Inc()
	}
}
