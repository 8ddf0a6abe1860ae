package source

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/psm-project/psm/pkg/internal/desired"
	"github.com/psm-project/psm/pkg/internal/image"
)

const (
	tagPeriod                = 5 * time.Minute
	firstRetry, longestRetry = time.Second, time.Minute
	// pullsPerRegistry bounds memory and load, and lets no registry hold up another.
	pullsPerRegistry = 4
)

type pullKey struct {
	source string
	access accessKey
}

func pullKeyOf(r request) pullKey { return pullKey{r.Source, accessKeyOf(r)} }

// pull keeps one image up to date. Only state is shared with its goroutine.
type pull struct {
	key pullKey
	// state is nil until the first attempt has ended.
	state atomic.Pointer[pullState]
	// done and cancel belong to the goroutine's context, and are nil until the goroutine starts.
	done   <-chan struct{}
	cancel context.CancelFunc
	// reported is the last state whose error was given as a warning.
	reported *pullState
}

// pullState has both an image and an error when a tag could not be checked again.
type pullState struct {
	image *image.Image
	err   error
}

func (s *pullState) isTransient() bool {
	return s.err != nil && !errors.Is(s.err, image.ErrContent) && !errors.Is(s.err, image.ErrReference)
}

func (p *pull) isRunning() bool {
	select {
	case <-p.done:
		return false
	default:
		return p.done != nil
	}
}

func (l *Loader) keepPulling(ctx context.Context, p *pull) {
	reference, err := image.Parse(strings.TrimPrefix(p.key.source, desired.ImageScheme))
	if err != nil {
		p.state.Store(&pullState{err: err})
		l.taskDone.Publish(nil)
		return
	}
	for retry := firstRetry; ; {
		previous := cmp.Or(p.state.Load(), &pullState{})
		if previous.image != nil && !reference.IsTag() {
			return
		}
		next := &pullState{}
		next.image, next.err = l.pullOnce(ctx, reference, p.key.access, previous.image)
		if ctx.Err() != nil {
			return
		}
		wait := l.tagPeriod
		if next.isTransient() {
			next.image, wait, retry = previous.image, retry, min(2*retry, longestRetry)
		} else {
			retry = firstRetry
		}
		if next.image != previous.image || fmt.Sprint(next.err) != fmt.Sprint(previous.err) {
			p.state.Store(next)
			l.taskDone.Publish(nil)
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(wait):
		}
	}
}

func (l *Loader) pullOnce(ctx context.Context, reference image.Reference, key accessKey, known *image.Image) (*image.Image, error) {
	access, err := l.access(ctx, key)
	if err != nil {
		return nil, err
	}
	stored, _ := l.pullSlots.LoadOrStore(reference.Registry(), semaphore.NewWeighted(pullsPerRegistry))
	slots, _ := stored.(*semaphore.Weighted)
	if err := slots.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	defer slots.Release(1)
	return reference.Pull(ctx, access, known)
}
