package image

import (
	"archive/tar"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/partial"
)

// CatalogLabel names the folder of an image that holds a file-based catalog.
const CatalogLabel = "operators.operatorframework.io.index.configs.v1"

// Limits on a catalog's whole image, which also holds a base image, opm and opm's cache.
const maxCatalogBytes, maxCatalogEntries = 16 << 30, 250_000

var errCatalogTooLarge = fmt.Errorf("%w: it unpacks to more than the limit of %d GiB or %d files; split the catalog",
	ErrContent, maxCatalogBytes>>30, maxCatalogEntries)

// ReadCatalog streams the files of a catalog's image through parse, and returns the results by path within the catalog's folder.
// parse also sees files that a later layer replaces, and gets a failing reader for a link that leads nowhere.
// progress counts compressed bytes, and may be nil.
func ReadCatalog[T any](img v1.Image, progress func(read, total int64), parse func(name string, content io.Reader) (T, error)) (map[string]T, error) {
	folder, err := catalogFolder(img)
	if err != nil {
		return nil, err
	}
	layers, err := layersOf(img, progress)
	if err != nil {
		return nil, err
	}
	tree, parsed := newLayeredTree(), map[position]T{}
	for i := range layers.all {
		err := layers.each(i, func(at position, header *tar.Header, content io.Reader) (err error) {
			if name := inRoot(header.Name); tree.add(at, name, header) && (folder == "" || isBelow(name, folder)) {
				parsed[at], err = parse(name, content)
			}
			return err
		})
		if err != nil {
			return nil, err
		}
	}
	files, err := tree.filesIn(folder)
	if err != nil {
		return nil, err
	}
	// A link may lead out of the folder, to a file that has already streamed past. Such a link is rare, so it costs a second download.
	missed := map[int]map[position]string{}
	for _, name := range slices.Sorted(maps.Keys(files)) {
		at := files[name]
		if _, found := parsed[at]; !found && at != nowhere {
			if missed[at.layer] == nil {
				missed[at.layer] = map[position]string{}
				layers.total += layers.sizes[at.layer]
			}
			missed[at.layer][at] = name
		}
	}
	for i, names := range missed {
		err := layers.each(i, func(at position, _ *tar.Header, content io.Reader) (err error) {
			if names[at] != "" {
				parsed[at], err = parse(names[at], content)
			}
			return err
		})
		if err != nil {
			return nil, err
		}
	}
	return resultsOf(files, parsed, parse)
}

func resultsOf[T any](files map[string]position, parsed map[position]T, parse func(string, io.Reader) (T, error)) (results map[string]T, err error) {
	results = make(map[string]T, len(files))
	for name, at := range files {
		if at != nowhere {
			results[name] = parsed[at]
		} else if results[name], err = parse(name, danglingLink{}); err != nil {
			return nil, err
		}
	}
	return results, nil
}

type danglingLink struct{}

func (danglingLink) Read([]byte) (int, error) {
	return 0, errors.New("links to no file of the image; copy the file itself into the image")
}

func catalogFolder(img v1.Image) (string, error) {
	const maxConfigBytes = 8 << 20
	manifest, err := img.Manifest()
	if err != nil {
		return "", err
	}
	if manifest.Config.Size < 0 || manifest.Config.Size > maxConfigBytes {
		return "", fmt.Errorf("%w: its config is larger than the limit of %d MiB; build the catalog again", ErrContent, maxConfigBytes>>20)
	}
	config, err := img.ConfigFile()
	if err != nil {
		return "", err
	}
	switch labels := config.Config.Labels; {
	case labels[CatalogLabel] != "":
		return inRoot(labels[CatalogLabel]), nil
	case labels["operators.operatorframework.io.index.database.v1"] != "":
		return "", fmt.Errorf("%w: it is a SQLite catalog; convert it with opm migrate, or read it as catalogsource://NAMESPACE/NAME", ErrContent)
	}
	return "", fmt.Errorf("%w: it is no catalog, since it lacks the label %s; name a catalog's image", ErrContent, CatalogLabel)
}

// position identifies a file's content by its layer and its place there.
type position struct{ layer, entry int }

var nowhere = position{-1, -1}

// catalogLayers downloads an image's layers, within the limits.
type catalogLayers struct {
	all         []v1.Layer
	sizes       []int64
	read, total int64
	progress    func(read, total int64)
	unpacked    int64
}

func layersOf(img v1.Image, progress func(read, total int64)) (*catalogLayers, error) {
	manifest, err := img.Manifest()
	if err != nil {
		return nil, err
	}
	if len(manifest.Layers) > maxLayers {
		return nil, fmt.Errorf("%w: it has more than the limit of %d layers; build the catalog again", ErrContent, maxLayers)
	}
	l := &catalogLayers{progress: progress}
	for _, layer := range manifest.Layers {
		if len(layer.URLs) > 0 {
			return nil, fmt.Errorf("%w: a layer is kept outside the registry; build the catalog on another base image", ErrContent)
		}
		l.sizes, l.total = append(l.sizes, layer.Size), l.total+layer.Size
		if layer.Size < 0 || layer.Size > maxCatalogBytes || l.total > maxCatalogBytes {
			return nil, errCatalogTooLarge
		}
	}
	l.all, err = img.Layers()
	return l, err
}

// each visits a layer's entries. It returns a failed download even if visit has dropped the error.
func (l *catalogLayers) each(layer int, visit func(position, *tar.Header, io.Reader) error) error {
	counted, err := partial.CompressedToLayer(countedLayer{l.all[layer], l})
	if err != nil {
		return err
	}
	unpacked, err := counted.Uncompressed()
	if err != nil {
		return err
	}
	defer unpacked.Close()
	content := &unpackedReader{content: unpacked, layers: l}
	for archive, entry := tar.NewReader(content), 0; ; entry++ {
		header, err := archive.Next()
		switch {
		case content.err != nil:
			return content.err
		case errors.Is(err, io.EOF):
			_, err = io.Copy(io.Discard, content) // the layer's digest is verified at its very end
			return err
		case err != nil:
			return fmt.Errorf("%w: a layer is damaged (%w); push the catalog again", ErrContent, err)
		case entry > maxCatalogEntries || header.Size > maxCatalogBytes:
			return errCatalogTooLarge
		case max(len(header.Name), len(header.Linkname)) > maxPathBytes:
			return fmt.Errorf("%w: the path or link %.60q is longer than the limit of %d bytes; build the catalog again", ErrContent, header.Name, maxPathBytes)
		}
		if err := visit(position{layer, entry}, header, archive); err != nil {
			return err
		}
	}
}

// unpackedReader keeps its first error, which tells a failed download from a damaged archive.
type unpackedReader struct {
	content io.Reader
	layers  *catalogLayers
	err     error
}

func (r *unpackedReader) Read(p []byte) (int, error) {
	if r.err == nil && r.layers.unpacked > maxCatalogBytes {
		r.err = errCatalogTooLarge
	}
	if r.err != nil {
		return 0, r.err
	}
	n, err := r.content.Read(p)
	r.layers.unpacked += int64(n)
	if !errors.Is(err, io.EOF) {
		r.err = err
	}
	return n, err
}

type countedLayer struct {
	v1.Layer
	layers *catalogLayers
}

func (l countedLayer) Compressed() (io.ReadCloser, error) {
	content, err := l.Layer.Compressed()
	return countedReader{content, l.layers}, err
}

type countedReader struct {
	io.ReadCloser
	layers *catalogLayers
}

func (r countedReader) Read(p []byte) (int, error) {
	n, err := r.ReadCloser.Read(p)
	if l := r.layers; l.progress != nil && n > 0 {
		l.read += int64(n)
		l.progress(l.read, l.total)
	}
	return n, err
}
