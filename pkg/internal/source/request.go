package source

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"strings"

	"github.com/psm-project/psm/pkg/internal/bundle"
	"github.com/psm-project/psm/pkg/internal/decode"
	"github.com/psm-project/psm/pkg/internal/desired"
	"github.com/psm-project/psm/pkg/internal/image"
)

// request asks for a whole bundle. Its folder is relative to the working directory.
type request struct {
	// source is the Bundle document's file, or the bundle's location if no document asks for it.
	source string
	bundle.Document
	// object is set for a ManagedOperator in the cluster, and invalid says what is wrong with its spec.
	object  *desired.ObjectSpec
	invalid error
}

// requestID stays the same when a request is edited. A --bundle flag has no name.
type requestID struct {
	source string
	name   desired.Key
}

func (r request) id() requestID {
	return requestID{r.source, desired.Key{Namespace: r.Namespace, Name: r.Name}}
}

func (r request) isImage() bool { return strings.HasPrefix(r.Source, desired.ImageScheme) }

func (r request) explain(err error) error {
	if errors.Is(err, bundle.ErrUnreadable) && !r.isImage() && strings.Contains(filepath.Base(r.Source), ":") {
		err = fmt.Errorf("%w, or write %s before an image", err, desired.ImageScheme)
	}
	if r.source == r.Source {
		return err
	}
	if r.object != nil {
		return fmt.Errorf("%s: %w", r.source, err)
	}
	return fmt.Errorf("%s: Bundle %s: %w", r.source, r.Name, err)
}

type reading struct {
	request request
	stamp   stamp
	image   *image.Image
	// revision is the last good revision while there is an error or a pending pull.
	revision *desired.Revision
	err      error
	// warnings are cleared once they are reported.
	warnings                        []decode.Warning
	isPending, unreachable, refused bool
}

func (r *reading) needsRetry() bool {
	return errors.Is(r.err, bundle.ErrUnreadable) && !r.request.isImage()
}

func (l *Loader) readRequests(requests []request, s *scan) {
	readings, folders := map[requestID]*reading{}, map[string]stamp{}
	pulls := map[pullKey]*pull{}
	for _, r := range requests {
		if readings[r.id()] != nil {
			continue
		}
		previous := cmp.Or(l.readings[r.id()], &reading{})
		switch {
		case r.invalid != nil:
			readings[r.id()] = &reading{request: r, revision: previous.revision, err: r.invalid}
		case r.isImage():
			key := pullKeyOf(r)
			pulls[key] = cmp.Or(pulls[key], l.pulls[key], &pull{key: key})
			readings[r.id()] = l.readImage(r, pulls[key].state.Load(), previous)
		default:
			folders[r.Source] = s.addBundle(r.Source)
			readings[r.id()] = l.readFolder(r, folders[r.Source], previous)
		}
	}
	for key, p := range l.pulls {
		if pulls[key] == nil && p.isRunning() {
			p.cancel()
		}
	}
	l.readings, l.pulls, s.bundles = readings, pulls, folders
}

func (l *Loader) readImage(r request, state *pullState, previous *reading) *reading {
	switch {
	case state == nil:
		return &reading{request: r, revision: previous.revision, isPending: true}
	case state.image == nil:
		return &reading{
			request: r, revision: previous.revision, err: fmt.Errorf("%s: %w", r.Source, state.err),
			unreachable: state.isTransient(), refused: errors.Is(state.err, image.ErrRefused),
		}
	case state.image == previous.image && reflect.DeepEqual(r, previous.request):
		return previous
	}
	next := &reading{request: r, image: state.image}
	files, _ := state.image.Files.Open() // psm has packed the archive itself
	l.read(next, files, previous.revision)
	return next
}

func (l *Loader) readFolder(r request, current stamp, previous *reading) *reading {
	if previous.stamp != nil && previous.stamp.equal(current) && reflect.DeepEqual(r, previous.request) && !previous.needsRetry() {
		return previous
	}
	next := &reading{request: r, stamp: current, revision: previous.revision}
	target, err := filepath.EvalSymlinks(r.Source)
	if err != nil {
		next.err = bundle.Unreadable(r.Source, err)
		return next
	}
	if info, err := os.Stat(target); err == nil && !info.IsDir() {
		next.err = fmt.Errorf("%s: is a file; name a bundle's folder, or give a Bundle document or a CSV to --manifests", r.Source)
		return next
	}
	l.read(next, os.DirFS(target), previous.revision)
	if !current.equal(scanPaths(nil, 0).addBundle(r.Source)) {
		// The files may be from two versions. The next scan sees the change, and reads them again.
		return &reading{request: r, revision: previous.revision, err: fmt.Errorf("%s: changed while it was being read; try again", r.Source)}
	}
	return next
}

// read keeps lastGood if the bundle is broken or unchanged. Callers detect a change by comparing pointers.
func (l *Loader) read(into *reading, files fs.FS, lastGood *desired.Revision) {
	revision, warnings, err := bundle.Read(into.request.Source, files, into.request.Options)
	into.revision, into.err = lastGood, err
	if err != nil {
		return
	}
	revision.Source = into.request.source
	if into.image != nil {
		revision.Bundle.Image, revision.Bundle.SignedBy = into.image.Pinned, into.image.SignedBy
	}
	for _, object := range revision.Bundle.Objects {
		const compression = 10
		l.parsedBytes += compression * int64(len(object.Content))
	}
	if !revision.Equal(lastGood) {
		into.revision, into.warnings = revision, warnings
	}
}
