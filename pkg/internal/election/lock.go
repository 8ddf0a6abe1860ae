package election

import (
	"context"
	"sync/atomic"
	"time"

	"k8s.io/client-go/tools/leaderelection/resourcelock"
)

// trackedLock gives each request a timeout, and shows whether a request is running, so that a retry does not cancel it.
type trackedLock struct {
	resourcelock.Interface
	timeout time.Duration
	busy    atomic.Bool
}

func (l *trackedLock) request(ctx context.Context, send func(context.Context) error) error {
	l.busy.Store(true)
	defer l.busy.Store(false)
	ctx, cancel := context.WithTimeout(ctx, l.timeout)
	defer cancel()
	return send(ctx)
}

func (l *trackedLock) Get(ctx context.Context) (record *resourcelock.LeaderElectionRecord, raw []byte, err error) {
	err = l.request(ctx, func(ctx context.Context) error {
		record, raw, err = l.Interface.Get(ctx)
		return err
	})
	return record, raw, err
}

func (l *trackedLock) Create(ctx context.Context, record resourcelock.LeaderElectionRecord) error {
	return l.request(ctx, func(ctx context.Context) error { return l.Interface.Create(ctx, record) })
}

func (l *trackedLock) Update(ctx context.Context, record resourcelock.LeaderElectionRecord) error {
	return l.request(ctx, func(ctx context.Context) error { return l.Interface.Update(ctx, record) })
}
