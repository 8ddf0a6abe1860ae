package source

import (
	"cmp"
	"fmt"
	"io/fs"
	"reflect"

	"github.com/psm-project/psm/pkg/internal/bundle"
	"github.com/psm-project/psm/pkg/internal/decode"
	"github.com/psm-project/psm/pkg/internal/desired"
	"github.com/psm-project/psm/pkg/internal/image"
)

// rendering is a bundle with a request's options applied.
type rendering struct {
	revision *desired.Revision
	warnings []decode.Warning
	err      error
}

// renderingKey identifies one of a request's bundles.
type renderingKey struct {
	origin  image.Origin
	release desired.Release
}

// catalogRelease is what a catalog adds to a bundle's revision.
type catalogRelease struct {
	desired.Release
	properties []desired.Property
}

func (l *Loader) renderFiles(r request, name string, files fs.FS) *rendering {
	revision, warnings, err := bundle.Read(name, files, r.Options)
	if err != nil {
		return &rendering{err: err}
	}
	revision.Source = r.source
	for _, object := range revision.Bundle.Objects {
		const compression = 10
		l.parsedBytes += compression * int64(len(object.Content))
	}
	return &rendering{revision: revision, warnings: warnings}
}

// render is for a pulled bundle. release is nil unless the bundle is from a catalog.
func (l *Loader) render(r request, name string, pulled *image.Image, release *catalogRelease) *rendering {
	files, err := pulled.Files.Open()
	if err != nil {
		return &rendering{err: fmt.Errorf("%s: %w", name, err)}
	}
	rendered := l.renderFiles(r, name, files)
	if rendered.err != nil {
		return rendered
	}
	b := rendered.revision.Bundle
	b.Image, b.SignedBy = pulled.Pinned, pulled.SignedBy
	switch {
	case release != nil:
		b.Release, b.Files = release.Release, pulled.Files
		rendered.revision.Properties = bundle.SortProperties(append(rendered.revision.Properties, release.properties...))
	case r.isTag() && r.Policy.MayDefer():
		b.Location, b.Files = r.Source, pulled.Files
	case r.isTag():
		b.Location = r.Source
	}
	return rendered
}

// renderOnce is render for a reading that is made anew in each load. It reuses what the previous reading has rendered.
func (l *Loader) renderOnce(next, previous *reading, pulled *image.Image, release *catalogRelease) *rendering {
	key := renderingKey{pulled.Origin, cmp.Or(release, &catalogRelease{}).Release}
	rendered := previous.renderings[key]
	if rendered == nil || !reflect.DeepEqual(next.request, previous.request) {
		rendered = l.render(next.request, cmp.Or(key.release.Name, pulled.Pinned), pulled, release)
	}
	if next.renderings == nil {
		next.renderings = map[renderingKey]*rendering{}
	}
	next.renderings[key] = rendered
	return rendered
}

// take keeps the reading's revision if the bundle is broken or unchanged. Callers detect a change by comparing pointers.
func (r *reading) take(rendered *rendering) {
	r.err = rendered.err
	if rendered.err == nil && rendered.revision != r.revision && !rendered.revision.Equal(r.revision) {
		r.revision, r.warnings = rendered.revision, rendered.warnings
	}
}
