package source

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"reflect"
	"strings"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/psm-project/psm/pkg/internal/channel"
	"github.com/psm-project/psm/pkg/internal/desired"
	"github.com/psm-project/psm/pkg/internal/image"
)

const (
	// tagPeriod is how soon psm notices a moved tag, or changed keys. Checking a digest again costs the registry nothing.
	tagPeriod = 5 * time.Minute
	// pullsPerRegistry bounds memory and load, and lets no registry hold up another.
	pullsPerRegistry = 4
)

// wantImage has the bundle at key.source pulled, and checked again each period unless that is zero.
func (l *Loader) wantImage(key pullKey, period time.Duration) *pullState[image.Image] {
	return l.images.want(key, period, func(ctx context.Context, known *image.Image) (*image.Image, error) {
		reference, err := image.Parse(strings.TrimPrefix(key.source, desired.ImageScheme))
		if err != nil {
			return nil, err
		}
		access, err := l.access(ctx, key.access)
		if err != nil {
			return nil, err
		}
		done, err := l.acquire(ctx, reference.Registry(), pullsPerRegistry)
		if err != nil {
			return nil, err
		}
		defer done()
		return reference.Pull(ctx, access, known)
	})
}

// acquire waits until fewer than limit pulls from a server are running.
func (l *Loader) acquire(ctx context.Context, server string, limit int64) (done func(), _ error) {
	stored, _ := l.pullSlots.LoadOrStore(server, semaphore.NewWeighted(limit))
	slots, _ := stored.(*semaphore.Weighted)
	return func() { slots.Release(1) }, slots.Acquire(ctx, 1)
}

func (r request) isTag() bool { return r.isImage() && desired.ImageDigest(r.Source) == "" }

func (l *Loader) readImage(r request, previous *reading) *reading {
	state := l.wantImage(pullKey{source: r.Source, access: accessKeyOf(r)}, l.tagPeriod)
	// A revision that psm no longer trusts must not be offered. If that revision is in force, its stored content stays enforced.
	lastGood := previous.revision
	if accessKeyOf(r) != accessKeyOf(previous.request) || (state != nil && distrustOf(state.err) != "") {
		lastGood = nil
	}
	switch {
	case state == nil:
		return &reading{request: r, revision: lastGood, isPending: true}
	case state == previous.pulled && previous.following == nil && reflect.DeepEqual(r, previous.request):
		return previous
	}
	next := &reading{request: r, pulled: state, revision: lastGood}
	// A tag that cannot be checked again stays where it is. A tag that has moved to an image which psm must not trust is a fault.
	if state.value == nil || distrustOf(state.err) != "" {
		next.failPull(r.Source, state.err)
	} else {
		next.take(l.render(r, r.Source, state.value, nil))
	}
	return next
}

func (r *reading) failPull(source string, err error) {
	r.err, r.reason, r.unreachable, r.refused = fmt.Errorf("%s: %w", source, err), distrustOf(err), isTransient(err), errors.Is(err, image.ErrRefused)
}

// distrustOf returns the reason for which psm has refused an image that it could have pulled, or "".
func distrustOf(err error) string {
	if reason := image.ReasonOf(err); reason != image.ReasonPullRefused && reason != image.ReasonRegistryUnreachable {
		return reason
	}
	return ""
}

// followTag is for a tag whose moves may have to wait. Meanwhile a change of config goes to the installed bundle.
func (l *Loader) followTag(r request, previous *reading, cluster *Cluster) *reading {
	tag := l.readImage(r, cmp.Or(previous.tag, previous))
	next, installed := *tag, cluster.Installed[r.id().name]
	tag.warnings = nil
	next.tag, next.following, next.isPending = tag, &desired.Following{From: installed.Entry.Digest}, tag.isPending || cluster.Pending
	if !installed.differsFrom(tag.revision) {
		return &next
	}
	version := tag.revision.Version()
	next.following.Seen = []desired.Sighting{
		{Name: version.Name, Version: version.Number, Digest: channel.ShortImageDigest(desired.ImageDigest(tag.revision.Bundle.Image))},
	}
	if cmp.Or(installed.Entry.Location, r.Source) != r.Source {
		return &next // the config goes with the source that the user has edited
	}
	switch state := l.installedBundle(r, installed); {
	case state == nil:
		next.isPending = true
	case state.value != nil:
		if current := l.renderOnce(&next, previous, state.value, nil); current.err != nil {
			next.following.InstalledFault = current.err.Error()
		} else if current.revision.Digest() != installed.Entry.Digest {
			next.revision = current.revision
		}
	}
	return &next
}

// installedBundle returns the installed release as it was published, from the stored revision if that has the files.
func (l *Loader) installedBundle(r request, installed Installed) *pullState[image.Image] {
	origin := image.Origin{Pinned: installed.Entry.Image, SignedBy: installed.Entry.SignedBy}
	if installed.hasFiles() {
		return &pullState[image.Image]{value: &image.Image{Origin: origin, Files: installed.Revision.Bundle.Files}}
	}
	access := accessKeyOf(r)
	access.vouched = true
	state := l.wantImage(pullKey{source: desired.ImageScheme + origin.Pinned, access: access}, 0)
	if state == nil || state.value == nil {
		return state
	}
	return &pullState[image.Image]{value: &image.Image{Origin: origin, Files: state.value.Files}}
}
