package image

import (
	"archive/tar"
	"errors"
	"fmt"
	"io"
	"path"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
)

// flatten returns the layers as one archive. It checks each layer's size, paths and links first, because mutate.Extract
// has no limit, treats /a and a as two files, and silently drops a link that leaves the root.
func flatten(img v1.Image) io.ReadCloser {
	return mutate.Extract(checkedImage{img, &allowance{bytes: maxUnpackedBytes, entries: maxEntries}})
}

type allowance struct{ bytes, entries int64 }

type checkedImage struct {
	v1.Image
	left *allowance
}

func (i checkedImage) Layers() ([]v1.Layer, error) {
	layers, err := i.Image.Layers()
	checked := make([]v1.Layer, len(layers))
	for at, layer := range layers {
		checked[at] = checkedLayer{layer, i.left}
	}
	return checked, err
}

type checkedLayer struct {
	v1.Layer
	left *allowance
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
		if err := copyEntry(to, header, from); err != nil {
			return err
		}
	}
}

// copyEntry writes the name relative to the root, and a link's target as an absolute path.
func copyEntry(to *tar.Writer, header *tar.Header, content io.Reader) error {
	if strings.HasPrefix(path.Clean(header.Name)+"/", "../") {
		return fmt.Errorf("%w: %.200q is outside its root; build the bundle again", ErrContent, header.Name)
	}
	entry := &tar.Header{Typeflag: header.Typeflag, Name: inRoot(header.Name), Format: tar.FormatPAX}
	switch {
	case !isInBundle(entry.Name) && !strings.HasPrefix(entry.Name, ".wh."):
		return nil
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
