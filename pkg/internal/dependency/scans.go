package dependency

import (
	"context"
	"errors"
	"maps"
	"sync"
	"time"
)

// scanPause is how long psm does not scan a catalog after a scan timed out. It spans two periodic resolutions.
const scanPause = 15 * time.Minute

var errScanPaused = errors.New("the catalog did not finish an earlier scan")

// scanLimiter limits scans: the queries that make a file-based catalog decode all its bundles. The catalog keeps
// working after the caller has timed out, so repeated scans would pile up. The zero value is ready for use.
type scanLimiter struct {
	mu sync.Mutex
	// running has, by address, a channel that is closed when the scan there returns.
	running     map[string]chan struct{}
	pausedUntil map[string]time.Time
}

// run calls scan once no other scan runs at the address, unless a scan failed there within scanPause.
func (l *scanLimiter) run(ctx context.Context, address string, scan func() error) error {
	for ctx.Err() == nil {
		other, err := l.acquire(address)
		if err != nil {
			return err
		}
		if other == nil {
			err := scan()
			l.release(address, err)
			return err
		}
		select {
		case <-other:
		case <-ctx.Done():
		}
	}
	return ctx.Err()
}

// acquire returns the channel of the scan to wait for, or nil if the caller may start its own.
func (l *scanLimiter) acquire(address string) (<-chan struct{}, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.running == nil {
		l.running, l.pausedUntil = map[string]chan struct{}{}, map[string]time.Time{}
	}
	maps.DeleteFunc(l.pausedUntil, func(_ string, until time.Time) bool { return time.Now().After(until) })
	if _, paused := l.pausedUntil[address]; paused {
		return nil, errScanPaused
	}
	other := l.running[address]
	if other == nil {
		l.running[address] = make(chan struct{})
	}
	return other, nil
}

func (l *scanLimiter) release(address string, outcome error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if outcome != nil {
		l.pausedUntil[address] = time.Now().Add(scanPause)
	}
	close(l.running[address])
	delete(l.running, address)
}
