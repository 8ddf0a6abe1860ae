package bundle

import (
	"archive/zip"
	"bytes"
	"fmt"
	"io/fs"
	"maps"
	"slices"
)

// Archive is a bundle's files as a zip archive, which serves as an in-memory fs.FS at a tenth of the size.
type Archive []byte

// NewArchive packs files by path. Equal files give equal bytes.
func NewArchive(files map[string][]byte) (Archive, error) {
	var packed bytes.Buffer
	archive := zip.NewWriter(&packed)
	for _, name := range slices.Sorted(maps.Keys(files)) {
		entry, err := archive.Create(name)
		if err == nil {
			_, err = entry.Write(files[name])
		}
		if err != nil {
			return nil, fmt.Errorf("%.200q: %w", name, err)
		}
	}
	if err := archive.Close(); err != nil {
		return nil, err
	}
	return bytes.Clone(packed.Bytes()), nil
}

// Open returns the archive's files.
func (a Archive) Open() (fs.FS, error) { return zip.NewReader(bytes.NewReader(a), int64(len(a))) }
