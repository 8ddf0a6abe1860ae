package catalog

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"sigs.k8s.io/yaml"

	"github.com/psm-project/psm/pkg/internal/bundle"
	"github.com/psm-project/psm/pkg/internal/channel"
	"github.com/psm-project/psm/pkg/internal/desired"
	"github.com/psm-project/psm/pkg/internal/image"
)

const (
	imageScheme  = "oci://"
	serverScheme = "catalogsource://"
	// readTimeout lets an image of 1.8 GB through at 1 MB/s. A source that stalls fails much sooner.
	readTimeout = 30 * time.Minute
)

// Reader reads catalogs. It keeps no state, and writes nothing to disk.
type Reader struct {
	Access image.Access
	// Address returns HOST:PORT of a CatalogSource. It is nil when there is no cluster.
	Address func(ctx context.Context, key desired.Key) (string, error)
	// Progress is told how many bytes of an image have arrived. It may be nil.
	Progress func(read, total int64)
}

// contentError is an image.ErrContent with a text that also fits a folder or a server.
type contentError string

func (e contentError) Error() string      { return string(e) }
func (contentError) Is(target error) bool { return target == image.ErrContent }

func unusable(format string, args ...any) error { return contentError(fmt.Sprintf(format, args...)) }

// Read reads oci://REFERENCE, catalogsource://NAMESPACE/NAME or a folder. It returns known itself if nothing has changed.
// The error is an image.ErrContent if reading the same content again cannot help.
func (r Reader) Read(ctx context.Context, source string, known *channel.Catalog) (*channel.Catalog, error) {
	var held image.Origin
	if known != nil {
		held = image.Origin{Pinned: known.Digest, SignedBy: known.SignedBy, VerifiedFor: known.VerifiedFor}
	}
	parts, origin, err := r.read(ctx, source, held, &parser{})
	switch {
	case err != nil:
		return nil, err
	case known != nil && origin == held:
		return known, nil
	case known != nil && origin.Pinned == held.Pinned:
		resigned := *known
		resigned.SignedBy, resigned.VerifiedFor = origin.SignedBy, origin.VerifiedFor
		return &resigned, nil
	}
	c := assemble(parts)
	c.Digest, c.SignedBy, c.VerifiedFor = origin.Pinned, origin.SignedBy, origin.VerifiedFor
	switch {
	case len(c.Packages) > 0 || strings.HasPrefix(source, serverScheme):
		return c, nil
	case len(c.Warnings) > 0:
		return nil, unusable("the catalog has no package that can be read: %s", c.Warnings[0])
	}
	return nil, unusable("the catalog has no package; a file-based catalog has JSON or YAML documents with the schema olm.package")
}

// read returns a catalog's files by path, without the ignored files. It may return no files if the catalog has the known digest.
func (r Reader) read(ctx context.Context, source string, known image.Origin, p *parser) (parts map[string]*part, origin image.Origin, err error) {
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	switch scheme, rest, hasScheme := strings.Cut(source, "://"); {
	case !hasScheme && source != "":
		parts, origin.Pinned, err = readFolder(ctx, source, known.Pinned, p)
	case scheme+"://" == imageScheme:
		parts, origin, err = r.readImage(ctx, rest, known, p)
	case scheme+"://" == serverScheme:
		parts, origin.Pinned, err = r.readServer(ctx, rest, p)
	default:
		err = unusable("%.200q is no catalog; write oci://REGISTRY/REPOSITORY:TAG, catalogsource://NAMESPACE/NAME or a folder", source)
	}
	return parts, origin, err
}

func (r Reader) readImage(ctx context.Context, written string, known image.Origin, p *parser) (map[string]*part, image.Origin, error) {
	reference, err := image.Parse(written)
	if err != nil {
		return nil, image.Origin{}, unusable("%.200q %v", imageScheme+written, err)
	}
	var parts map[string]*part
	origin, err := reference.Open(ctx, r.Access, known, func(img v1.Image) (err error) {
		p.kept.Store(0) // a mirror may have failed halfway
		parts, err = image.ReadCatalog(img, r.Progress, func(name string, content io.Reader) (*part, error) { return p.parse(ctx, name, content) })
		return err
	})
	// An .indexignore can come after the files that it excludes, so those files have been parsed too.
	rules := ignoreRules{}
	for name, file := range parts {
		rules.add(name, file)
	}
	for name := range parts {
		if rules.exclude(name) {
			delete(parts, name)
		}
	}
	return parts, origin, err
}

// Bundle returns a release that has no image, from the manifests that the catalog holds. It reads the catalog again, an image at c's digest.
func (r Reader) Bundle(ctx context.Context, source string, c *channel.Catalog, release *channel.Release) (bundle.Archive, error) {
	if strings.HasPrefix(source, imageScheme) {
		source = imageScheme + c.Digest
	}
	parts, _, err := r.read(ctx, source, image.Origin{}, &parser{wanted: release})
	if err != nil {
		return nil, err
	}
	p := assemble(parts).Packages[release.Package]
	switch {
	case p != nil && p.Fault != "":
		return nil, fmt.Errorf("the catalog's package %s is broken: %s", p.Name, p.Fault)
	case p == nil || p.Releases[release.Name] == nil || p.Releases[release.Name].Version.Compare(release.Version) != 0:
		return nil, fmt.Errorf("the catalog has changed, and no longer has %s", release.Name)
	}
	var objects [][]byte
	for _, file := range parts {
		switch {
		case file.objects == nil:
		case objects != nil && !slices.EqualFunc(objects, file.objects, bytes.Equal):
			return nil, unusable("the catalog has the bundle %s twice, with different manifests; remove either bundle", release.Name)
		default:
			objects = file.objects
		}
	}
	return archiveOf(release, objects)
}

func archiveOf(release *channel.Release, objects [][]byte) (bundle.Archive, error) {
	size, files := 0, map[string][]byte{}
	for i, object := range objects {
		size += len(object)
		files[fmt.Sprintf("%s/object-%04d.yaml", bundle.ManifestsFolder, i+1)] = object
	}
	switch {
	case len(objects) == 0:
		return nil, unusable("the catalog holds no manifests of %s", release.Name)
	case size > bundle.MaxBytes || len(objects) > bundle.MaxFiles:
		return nil, unusable("the bundle %s is past the limit of %d MiB or %d objects", release.Name, bundle.MaxBytes>>20, bundle.MaxFiles)
	}
	const key = "operators.operatorframework.io.bundle."
	annotations, err := yaml.Marshal(map[string]map[string]string{"annotations": {
		key + "mediatype.v1": "registry+v1", key + "package.v1": release.Package,
		key + "manifests.v1": bundle.ManifestsFolder + "/", key + "metadata.v1": bundle.MetadataFolder + "/",
	}})
	if err != nil {
		return nil, err
	}
	files[bundle.MetadataFolder+"/annotations.yaml"] = annotations
	return bundle.NewArchive(files)
}
