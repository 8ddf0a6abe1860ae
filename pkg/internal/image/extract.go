package image

import (
	"archive/tar"
	"errors"
	"fmt"
	"io"
	"maps"
	"path"
	"slices"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/mutate"

	"github.com/psm-project/psm/pkg/internal/bundle"
)

// Limits on a whole image, which leave room for a bundle on top of a small base image.
const (
	maxUnpackedBytes = 256 << 20
	maxLayers        = 128
	maxEntries       = 100_000
	// mutate.Extract looks up each parent of each path, which is quadratic in the path's length.
	maxPathBytes, maxPathDepth = 4096, 16
)

var errTooLarge = fmt.Errorf("%w: it unpacks to more than the limit of %d MiB or %d files; build the bundle FROM scratch",
	ErrContent, maxUnpackedBytes>>20, maxEntries)

// extract returns the bundle's folders as the layers leave them. Nothing is written to disk.
func extract(img v1.Image) (bundle.Archive, error) {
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
	archive, err := extractFolders(img, folders{bundle.ManifestsFolder, bundle.MetadataFolder})
	if err != nil {
		return nil, err
	}
	files, err := archive.Open()
	if err != nil {
		return nil, err
	}
	// Only the metadata says which folder has the manifests. Another folder is rare, so it costs a second download.
	if _, named := bundle.FindManifests(files); named != bundle.ManifestsFolder && named != "" {
		return extractFolders(img, folders{bundle.ManifestsFolder, bundle.MetadataFolder, named})
	}
	return archive, nil
}

func extractFolders(img v1.Image, wanted folders) (bundle.Archive, error) {
	flattened := flatten(img, wanted)
	defer flattened.Close()
	found := &tree{wanted: wanted, files: map[string][]byte{}, links: map[string]string{}}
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
	archive, err := bundle.NewArchive(found.files)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrContent, err)
	}
	return archive, nil
}

type tree struct {
	wanted folders
	files  map[string][]byte
	links  map[string]string
	bytes  int64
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

// folders are the parts of an image that make up the bundle.
type folders []string

func isBelow(name, folder string) bool {
	rest, found := strings.CutPrefix(name, folder)
	return found && strings.HasPrefix(rest, "/")
}

func (f folders) contain(name string) bool {
	return slices.ContainsFunc(f, func(folder string) bool { return isBelow(name, folder) })
}

// dependOn reports whether an entry is in a folder, is the folder itself, or is a whiteout that may hide the folder.
func (f folders) dependOn(name string) bool {
	parent, base := path.Split(name)
	return f.contain(name) || slices.ContainsFunc(f, func(folder string) bool {
		return name == folder || (strings.HasPrefix(base, ".wh.") && strings.HasPrefix(folder, parent))
	})
}

func (t *tree) add(header *tar.Header, content io.Reader) error {
	if header.Typeflag == tar.TypeDir || !t.wanted.contain(header.Name) {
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

// flatten returns the layers as one archive. It checks each layer's size, paths and links first, because mutate.Extract
// has no limit, treats /a and a as two files, and silently drops a link that leaves the root.
func flatten(img v1.Image, wanted folders) io.ReadCloser {
	return mutate.Extract(checkedImage{img, wanted, &allowance{bytes: maxUnpackedBytes, entries: maxEntries}})
}

type allowance struct{ bytes, entries int64 }

type checkedImage struct {
	v1.Image
	wanted folders
	left   *allowance
}

func (i checkedImage) Layers() ([]v1.Layer, error) {
	layers, err := i.Image.Layers()
	checked := make([]v1.Layer, len(layers))
	for at, layer := range layers {
		checked[at] = checkedLayer{layer, i.wanted, i.left}
	}
	return checked, err
}

type checkedLayer struct {
	v1.Layer
	wanted folders
	left   *allowance
}

func (l checkedLayer) Uncompressed() (io.ReadCloser, error) {
	content, err := l.Layer.Uncompressed()
	if err != nil {
		return nil, err
	}
	r, w := io.Pipe()
	go func() {
		defer content.Close()
		w.CloseWithError(l.copy(tar.NewWriter(w), &limitedReader{content, l.left}))
	}()
	return r, nil
}

func (l checkedLayer) copy(to *tar.Writer, content io.Reader) error {
	for from := tar.NewReader(content); ; {
		header, err := from.Next()
		switch {
		case errors.Is(err, io.EOF):
			// The layer's digest is verified at its very end.
			if _, err := io.Copy(io.Discard, content); err != nil {
				return err
			}
			return to.Close()
		case errors.Is(err, tar.ErrHeader):
			return fmt.Errorf("%w: a layer is damaged (%w); push the bundle again", ErrContent, err)
		case err != nil:
			return err
		}
		l.left.entries--
		if l.left.entries < 0 || header.Size > l.left.bytes {
			return errTooLarge
		}
		if err := l.copyEntry(to, header, from); err != nil {
			return err
		}
	}
}

// copyEntry writes the name relative to the root, and a link's target as an absolute path.
func (l checkedLayer) copyEntry(to *tar.Writer, header *tar.Header, content io.Reader) error {
	if max(len(header.Name), len(header.Linkname)) > maxPathBytes {
		return fmt.Errorf("%w: the path or link %.60q is longer than the limit of %d bytes; build the bundle again", ErrContent, header.Name, maxPathBytes)
	}
	if strings.HasPrefix(path.Clean(header.Name)+"/", "../") {
		return fmt.Errorf("%w: %.200q is outside its root; build the bundle again", ErrContent, header.Name)
	}
	entry := &tar.Header{Typeflag: header.Typeflag, Name: inRoot(header.Name), Format: tar.FormatPAX}
	switch {
	case !l.wanted.dependOn(entry.Name):
		return nil
	case strings.Count(entry.Name, "/") > maxPathDepth:
		return fmt.Errorf("%w: %.60q is deeper than the limit of %d folders; keep only the operator's manifests there", ErrContent, header.Name, maxPathDepth)
	case header.Typeflag == tar.TypeReg:
		entry.Size = header.Size
	case header.Typeflag == tar.TypeSymlink && !path.IsAbs(header.Linkname):
		entry.Linkname = path.Join("/", path.Dir(entry.Name), header.Linkname)
	case header.Typeflag == tar.TypeSymlink, header.Typeflag == tar.TypeLink:
		entry.Linkname = path.Join("/", header.Linkname)
	case header.Typeflag != tar.TypeDir:
		return fmt.Errorf("%w: %.200q is not a plain file; build the bundle again", ErrContent, header.Name)
	}
	if err := to.WriteHeader(entry); err != nil {
		return err
	}
	_, err := io.CopyN(to, content, entry.Size)
	return err
}

type limitedReader struct {
	content io.Reader
	left    *allowance
}

func (r *limitedReader) Read(p []byte) (int, error) {
	if r.left.bytes <= 0 {
		return 0, errTooLarge
	}
	n, err := r.content.Read(p)
	r.left.bytes -= int64(n)
	return n, err
}
