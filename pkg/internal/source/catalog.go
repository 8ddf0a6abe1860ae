package source

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/psm-project/psm/pkg/internal/catalog"
	"github.com/psm-project/psm/pkg/internal/channel"
	"github.com/psm-project/psm/pkg/internal/desired"
	"github.com/psm-project/psm/pkg/internal/image"
)

// patienceForOthers is how long a choice waits for the first reading of another catalog, whose operators may be dependents.
const patienceForOthers = 10 * time.Second

func (l *Loader) catalogReader(ctx context.Context, key accessKey) (catalog.Reader, error) {
	access, err := l.access(ctx, key)
	return catalog.Reader{Access: access, Address: l.CatalogAddress}, err
}

func (l *Loader) wantCatalog(r request) *pullState[channel.Catalog] {
	key := pullKey{source: r.Source, access: accessKeyOf(r)}
	return l.catalogs.want(key, r.Catalog.Interval, func(ctx context.Context, known *channel.Catalog) (*channel.Catalog, error) {
		reader, err := l.catalogReader(ctx, key.access)
		if err != nil {
			return nil, err
		}
		return reader.Read(ctx, key.source, known)
	})
}

// wantRelease has a release's bundle pulled. A verified catalog vouches for the bundles that it holds, or names by digest.
func (l *Loader) wantRelease(r request, c *channel.Catalog, release *channel.Release) *pullState[image.Image] {
	key, isPinned := pullKey{source: desired.ImageScheme + release.Image, access: accessKeyOf(r)}, desired.ImageDigest(release.Image) != ""
	if !isPinned {
		key.catalog, key.release = c.Digest, release.Name
	}
	key.access.vouched = c.SignedBy != "" && (isPinned || release.Image == "")
	var state *pullState[image.Image]
	switch {
	case release.Image != "":
		state = l.wantImage(key, l.tagPeriod)
	case l.requiresKeys(key.access):
		state = &pullState[image.Image]{err: image.CannotVerify(errors.New("the catalog holds the bundle itself, and only a catalog's image can be signed"))}
	default:
		state = l.images.want(key, 0, func(ctx context.Context, _ *image.Image) (*image.Image, error) {
			reader, err := l.catalogReader(ctx, accessKeyOf(r))
			if err != nil {
				return nil, err
			}
			done, err := l.acquire(ctx, r.Source, 1) // each bundle takes a reading of the whole catalog
			if err != nil {
				return nil, err
			}
			defer done()
			files, err := reader.Bundle(ctx, r.Source, c, release)
			if err != nil {
				return nil, err
			}
			return &image.Image{Files: files}, nil
		})
	}
	if state != nil && distrustOf(state.err) != "" {
		return &pullState[image.Image]{err: state.err}
	}
	if state == nil || state.value == nil || !key.access.vouched {
		return state
	}
	vouched := *state.value
	vouched.SignedBy = c.SignedBy
	return &pullState[image.Image]{value: &vouched}
}

// digestOf pins a pulled bundle: by its image, or by its files if the catalog holds them.
func digestOf(pulled *image.Image) string {
	if pulled.Pinned != "" {
		return desired.ImageDigest(pulled.Pinned)
	}
	return fmt.Sprintf("sha256:%x", sha256.Sum256(pulled.Files))
}

// readCatalogs adds the readings of the requests that follow a catalog, and of the dependencies that psm installs for them.
// It first learns what every spec declares, because one operator's requirements limit the choice of another.
func (l *Loader) readCatalogs(requests []request, readings map[requestID]*reading, cluster *Cluster, objectsPending bool) {
	operators := slices.Clone(cluster.Operators)
	for _, r := range readings {
		if r.revision != nil && len(requests) > 0 {
			operators = append(operators, channel.Operator{Release: channel.ReleaseOf(r.revision), Namespace: r.request.Namespace})
		}
	}
	var followers []*follower
	add := func(r request) {
		f := l.newFollower(r, cluster)
		followers, operators, readings[r.id()] = append(followers, f), append(operators, f.declared()...), f.next
	}
	for _, r := range slices.SortedFunc(slices.Values(requests), compareRequests) {
		add(r)
	}
	for i := 0; i < len(followers); i++ { // a dependency may have dependencies
		for _, r := range followers[i].installedDependencies() {
			if !isDeclared(readings, r) {
				add(r)
			}
		}
	}
	recheckAt := l.awaitedCatalogsUntil()
	isEarly := objectsPending || !recheckAt.IsZero()
	for i := 0; i < len(followers); i++ {
		for _, r := range followers[i].choose(operators, isEarly) {
			if !isDeclared(readings, r) {
				add(r)
			}
		}
		if at := followers[i].recheckAt; !at.IsZero() && (recheckAt.IsZero() || at.Before(recheckAt)) {
			recheckAt = at
		}
	}
	l.loadAgainAt(recheckAt)
}

// awaitedCatalogsUntil returns until when choices wait for a catalog's first reading, or zero.
func (l *Loader) awaitedCatalogsUntil() (until time.Time) {
	for _, p := range l.catalogs.wanted {
		if end := p.created.Add(patienceForOthers); p.state.Load() == nil && time.Now().Before(end) && end.After(until) {
			until = end
		}
	}
	return until
}

func (l *Loader) loadAgainAt(at time.Time) {
	if l.reload != nil {
		l.reload.Stop()
	}
	if !at.IsZero() {
		l.reload = time.AfterFunc(time.Until(at), func() { l.taskDone.Publish(nil) })
	}
}
