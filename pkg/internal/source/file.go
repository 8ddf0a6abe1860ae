package source

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"slices"

	"github.com/psm-project/psm/pkg/internal/decode"
	"github.com/psm-project/psm/pkg/internal/desired"
)

// file is the outcome of reading one file.
type file struct {
	info       fs.FileInfo
	components []*desired.Revision
	warnings   []string
	skipped    []string
	err        error
	// retry is set when reading failed, which can pass without the file changing.
	retry bool
}

func readFile(path string, info fs.FileInfo, namespace string) *file {
	f, err := os.Open(path)
	if err != nil {
		return &file{info: info, err: unreadable(path, err), retry: true}
	}
	defer f.Close()
	result := read(path, f, namespace)
	result.info = info
	return result
}

func read(name string, r io.Reader, namespace string) *file {
	// One byte past the limit is enough for decode to refuse it.
	data, err := io.ReadAll(io.LimitReader(r, decode.MaxFileBytes+1))
	if err != nil {
		return &file{err: unreadable(name, err), retry: true}
	}
	decoded := decode.File(name, data)
	result := &file{skipped: decoded.Skipped}
	for _, document := range decoded.Documents {
		c, err := desired.New(name, document.CSV, namespace)
		if err != nil {
			decoded.Errors = append(decoded.Errors, err)
			continue
		}
		result.components = append(result.components, c)
		result.warnings = append(result.warnings, document.Warnings...)
	}
	result.err = errors.Join(decoded.Errors...)
	return result
}

// keepLastGood carries over the manifests that a broken file has lost.
func (f *file) keepLastGood(path string, previous *file) {
	if previous == nil {
		return
	}
	if f.err == nil && len(f.components) == 0 && len(previous.components) > 0 {
		f.err = errors.New(path + ": no longer holds a ClusterServiceVersion; restore it, or delete the file")
	}
	if f.err == nil {
		return
	}
	for _, old := range previous.components {
		if !slices.ContainsFunc(f.components, func(c *desired.Revision) bool { return c.Key() == old.Key() }) {
			f.components = append(f.components, old)
		}
	}
}
