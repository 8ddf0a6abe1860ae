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
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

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
	secret desired.Key
}

func pullKeyOf(r request) pullKey {
	if r.PullSecret == "" {
		return pullKey{source: r.Source}
	}
	return pullKey{r.Source, desired.Key{Namespace: r.Namespace, Name: r.PullSecret}}
}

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
		next.image, next.err = l.pullOnce(ctx, reference, p.key.secret, previous.image)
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

func (l *Loader) pullOnce(ctx context.Context, reference image.Reference, secretKey desired.Key, known *image.Image) (*image.Image, error) {
	var secret *corev1.Secret
	if key := cmp.Or(secretKey, l.DefaultPullSecret); key.Name != "" && l.PullSecret != nil {
		var err error
		// The default Secret is optional, and a person who runs psm diff may have a login and no right to read the Secret.
		if secret, err = l.PullSecret(ctx, key.Namespace, key.Name); key != secretKey && (apierrors.IsNotFound(err) || apierrors.IsForbidden(err)) {
			secret = nil
		} else if err != nil {
			return nil, fmt.Errorf("cannot read the pull secret %s: %w", key, err)
		}
	}
	stored, _ := l.pullSlots.LoadOrStore(reference.Registry(), semaphore.NewWeighted(pullsPerRegistry))
	slots, _ := stored.(*semaphore.Weighted)
	if err := slots.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	defer slots.Release(1)
	return reference.Pull(ctx, secret, known)
}
