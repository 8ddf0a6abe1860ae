package bundle

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"slices"
	"strings"

	"github.com/psm-project/psm/pkg/internal/decode"
)

// The folders of a bundle. Its annotations may name another folder for the manifests.
const (
	ManifestsFolder = "manifests"
	MetadataFolder  = "metadata"
)

// Limits on one bundle. The largest published bundle has 7 MB.
const (
	MaxBytes  = 32 << 20
	MaxFiles  = 2000
	maxValues = 1_000_000
)

// ErrUnreadable marks a file system error, which can end without any file changing.
var ErrUnreadable = errors.New("check the path and its permissions")

// HasManifestExtension reports whether a file is named like YAML or JSON.
func HasManifestExtension(name string) bool {
	return slices.Contains([]string{".yaml", ".yml", ".json"}, strings.ToLower(path.Ext(name)))
}

type file struct {
	name string
	data []byte
}

func (r *reader) nameOf(inBundle string) string {
	return strings.TrimSuffix(r.source, "/") + "/" + inBundle
}

func (r *reader) readFolder(folder string) ([]file, error) {
	entries, err := fs.ReadDir(r.fsys, folder)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil, fmt.Errorf("%s: has no folder %s; a bundle has manifests/ and metadata/ at its root", r.source, folder)
	case err != nil:
		return nil, Unreadable(r.nameOf(folder), err)
	case len(entries) > MaxFiles:
		return nil, fmt.Errorf("%s: has more than the limit of %d files; keep only the operator's manifests there", r.nameOf(folder), MaxFiles)
	}
	var files []file
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), ".") {
			continue
		}
		name := path.Join(folder, entry.Name())
		info, err := fs.Stat(r.fsys, name)
		if err != nil {
			return nil, Unreadable(r.nameOf(name), err)
		}
		if !info.Mode().IsRegular() {
			r.warn("%s: skipped, because OLM reads only the files of %s/, and no folder below it", r.nameOf(name), folder)
			continue
		}
		data, err := r.readFile(name)
		if err != nil {
			return nil, Unreadable(r.nameOf(name), err)
		}
		r.bytesRead += len(data)
		if r.bytesRead > MaxBytes {
			return nil, fmt.Errorf("%s: is larger than the limit of %d MiB; keep only the operator's manifests there", r.source, MaxBytes>>20)
		}
		files = append(files, file{name: r.nameOf(name), data: data})
	}
	return files, nil
}

// grow counts decoded content towards the bundle's limits. Aliases and patches make it larger than the files.
func (r *reader) grow(by decode.Size) error {
	r.size.Values += by.Values
	r.size.Bytes += by.Bytes
	if r.size.Values > maxValues || r.size.Bytes > MaxBytes {
		return fmt.Errorf("%s: with its aliases expanded and its patches applied, is past the limit of %d MiB or %d values; use fewer aliases or smaller patches",
			r.source, MaxBytes>>20, maxValues)
	}
	return nil
}

func (r *reader) readFile(name string) ([]byte, error) {
	f, err := r.fsys.Open(name)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return io.ReadAll(io.LimitReader(f, decode.MaxFileBytes+1)) // enough for decode to refuse it
}

// Unreadable wraps a file system error in ErrUnreadable.
func Unreadable(name string, err error) error {
	if cause, ok := errors.AsType[*fs.PathError](err); ok {
		err = cause.Err
	}
	return fmt.Errorf("%s: %w; %w", name, err, ErrUnreadable)
}
