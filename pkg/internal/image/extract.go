package image

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/psm-project/psm/pkg/internal/bundle"
)

// Limits on a whole image, which leave room for a bundle on top of a small base image.
const (
	maxUnpackedBytes = 256 << 20
	maxLayers        = 128
	maxEntries       = 100_000
)

var errTooLarge = fmt.Errorf("%w: it unpacks to more than the limit of %d MiB or %d files; build the bundle FROM scratch",
	ErrContent, maxUnpackedBytes>>20, maxEntries)

// extract returns the bundle's folders as the layers leave them. Nothing is written to disk.
func extract(img v1.Image) (fs.FS, error) {
	manifest, err := img.Manifest()
	if err != nil {
		return nil, err
	}
	if len(manifest.Layers) > maxLayers {
		return nil, fmt.Errorf("%w: it has more than the limit of %d layers; build the bundle FROM scratch", ErrContent, maxLayers)
	}
	var size int64
	for _, layer := range manifest.Layers {
		if len(layer.URLs) > 0 {
			return nil, fmt.Errorf("%w: a layer is kept outside the registry; build the bundle FROM scratch", ErrContent)
		}
		size += layer.Size
		if layer.Size < 0 || layer.Size > maxUnpackedBytes || size > maxUnpackedBytes {
			return nil, errTooLarge
		}
	}
	flattened := flatten(img)
	defer flattened.Close()
	found := &tree{files: map[string][]byte{}, links: map[string]string{}}
	if err := found.read(tar.NewReader(flattened)); err != nil {
		return nil, err
	}
	// mutate.Extract ends the archive normally even when a layer failed, and returns the error after the end.
	if _, err := io.Copy(io.Discard, flattened); err != nil {
		return nil, err
	}
	if err := found.resolveLinks(); err != nil {
		return nil, err
	}
	return found.pack()
}

type tree struct {
	files map[string][]byte
	links map[string]string
	bytes int64
}

func (t *tree) read(archive *tar.Reader) error {
	for {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err == nil {
			err = t.add(header, archive)
		}
		if err != nil {
			return err
		}
	}
}

// inRoot resolves a path as a container would, where nothing is above the root.
func inRoot(name string) string { return strings.TrimPrefix(path.Clean("/"+name), "/") }

func isInBundle(name string) bool {
	folder, _, _ := strings.Cut(name, "/")
	return folder == bundle.ManifestsFolder || folder == bundle.MetadataFolder
}

func (t *tree) add(header *tar.Header, content io.Reader) error {
	if header.Typeflag == tar.TypeDir || !strings.Contains(header.Name, "/") || !isInBundle(header.Name) {
		return nil
	}
	if err := t.count(header.Size); err != nil {
		return err
	}
	if header.Typeflag != tar.TypeReg {
		t.links[header.Name] = header.Linkname
		return nil
	}
	t.files[header.Name] = make([]byte, header.Size)
	_, err := io.ReadFull(content, t.files[header.Name])
	return err
}

func (t *tree) count(size int64) error {
	t.bytes += size
	if size > bundle.MaxBytes || t.bytes > bundle.MaxBytes || len(t.files)+len(t.links) > 2*bundle.MaxFiles {
		return fmt.Errorf("%w: its bundle is past the limit of %d MiB or %d files; keep only the operator's manifests there",
			ErrContent, bundle.MaxBytes>>20, bundle.MaxFiles)
	}
	return nil
}

func (t *tree) resolveLinks() error {
	const mostHops = 8
	for _, name := range slices.Sorted(maps.Keys(t.links)) {
		target := name
		for hops := 0; t.links[target] != "" && hops < mostHops; hops++ {
			target = inRoot(t.links[target])
		}
		content, found := t.files[target]
		if !found {
			return fmt.Errorf("%w: %.200q links to no file of manifests/ or metadata/; copy the file itself into the image", ErrContent, name)
		}
		if err := t.count(int64(len(content))); err != nil {
			return err
		}
		t.files[name] = content
	}
	return nil
}

// pack makes a zip archive, which serves as an in-memory fs.FS at a tenth of the size.
func (t *tree) pack() (fs.FS, error) {
	var packed bytes.Buffer
	archive := zip.NewWriter(&packed)
	for _, name := range slices.Sorted(maps.Keys(t.files)) {
		entry, err := archive.Create(name)
		if err == nil {
			_, err = entry.Write(t.files[name])
		}
		if err != nil {
			return nil, fmt.Errorf("%w: %.200q: %w", ErrContent, name, err)
		}
	}
	if err := archive.Close(); err != nil {
		return nil, err
	}
	return zip.NewReader(bytes.NewReader(bytes.Clone(packed.Bytes())), int64(packed.Len()))
}
