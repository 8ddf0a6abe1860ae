package source

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"syscall"

	"github.com/psm-project/psm/pkg/internal/bundle"
	"github.com/psm-project/psm/pkg/internal/decode"
	"github.com/psm-project/psm/pkg/internal/desired"
	"github.com/psm-project/psm/pkg/internal/text"
)

type file struct {
	found foundFile
	// sum detects a file that was rewritten unchanged, as all keys of a ConfigMap are when one key changes.
	sum       [sha256.Size]byte
	metadata  *metadata
	revisions []*desired.Revision
	requests  []request
	// folders has the bundle folders that the file's Bundle documents name, broken documents included.
	folders []string
	err     error
	// warnings and skipped are cleared once they are reported.
	warnings []decode.Warning
	skipped  []string
}

func readBytes(path string, size int64) ([]byte, error) {
	f, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0) // it may have become a pipe since the scan
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return readLimited(f, size)
}

// readLimited reads one byte past the limit at most, which is enough for decode to refuse the file.
func readLimited(r io.Reader, sizeHint int64) ([]byte, error) {
	data := bytes.NewBuffer(make([]byte, 0, min(sizeHint, decode.MaxFileBytes)+bytes.MinRead+1))
	_, err := data.ReadFrom(io.LimitReader(r, decode.MaxFileBytes+1))
	return data.Bytes(), err
}

// readFile returns previous, with the new stat, if the content is the same.
func readFile(path string, found foundFile, namespace string, metadata *metadata, previous *file) *file {
	data, err := readBytes(path, found.info.Size())
	sum := sha256.Sum256(data)
	var f *file
	switch {
	case err != nil:
		f = &file{err: bundle.Unreadable(path, err)}
	case previous != nil && previous.sum == sum && previous.metadata == metadata:
		previous.found = found
		return previous
	default:
		f = parse(path, data, namespace)
		f.sum = sum
	}
	f.found, f.metadata = found, metadata
	if metadata != nil {
		for _, revision := range f.revisions {
			revision.Package, revision.Dependencies = metadata.Package, metadata.Dependencies
		}
	}
	f.keepLastGood(path, previous)
	return f
}

func parse(name string, data []byte, namespace string) *file {
	decoded := decode.File(name, data)
	f, errs := &file{}, decoded.Errors
	var copies []string
	for _, document := range decoded.Documents {
		if document.Copy {
			copies = append(copies, document.CSV.Namespace+"/"+document.CSV.Name)
			continue
		}
		revision, err := desired.New(name, document.CSV, namespace)
		if err != nil {
			errs = append(errs, err)
			continue
		}
		f.revisions = append(f.revisions, revision)
		f.warnings = append(append(f.warnings, document.Warnings...), document.Defects...)
	}
	for _, object := range decoded.Others {
		if !bundle.IsDocument(object) {
			continue
		}
		if err := f.addRequest(object, namespace); err != nil {
			errs = append(errs, err)
		}
	}
	f.skipped = decode.KindsOf(slices.DeleteFunc(decoded.Others, bundle.IsDocument))
	f.warnings = decode.FirstWarnings(name, f.warnings, mostWarnings)
	if len(copies) > 0 {
		skipped := fmt.Sprintf("%s: skipped the copies that OLM made, as only originals are installed: %s", name, text.List(copies, 3))
		f.warnings = append(f.warnings, decode.Warning{Text: skipped, Cosmetic: true})
	}
	f.err = text.Errors(name, errs, mostErrors)
	return f
}

func (f *file) addRequest(object decode.Object, namespace string) error {
	document, err := bundle.ParseDocument(object, namespace)
	r := request{source: object.File, Document: document}
	if r.Source != "" && !strings.Contains(r.Source, "://") {
		if !filepath.IsAbs(r.Source) {
			r.Source = filepath.Join(filepath.Dir(object.File), r.Source)
		}
		f.folders = append(f.folders, r.Source)
	}
	switch {
	case err != nil:
		return err
	case f.hasRequest(r.id()):
		return object.Errorf("metadata.name", "%s is defined earlier in this file; remove all but one", r.id().name)
	}
	f.requests = append(f.requests, r)
	return nil
}

func (f *file) hasRequest(id requestID) bool {
	return slices.ContainsFunc(f.requests, func(r request) bool { return r.id() == id })
}

func (f *file) isEmpty() bool { return len(f.revisions)+len(f.requests) == 0 }

// needsRetry reports whether the file system failed, which can end without the file changing.
func (f *file) needsRetry() bool { return errors.Is(f.err, bundle.ErrUnreadable) }

func (f *file) keepLastGood(path string, previous *file) {
	if previous == nil {
		return
	}
	if f.err == nil && f.isEmpty() && !previous.isEmpty() {
		f.err = errors.New(path + ": no longer holds a ClusterServiceVersion or a Bundle; restore it, or delete the file")
	}
	if f.err == nil {
		return
	}
	for _, old := range previous.revisions {
		if !slices.ContainsFunc(f.revisions, func(r *desired.Revision) bool { return r.Key() == old.Key() }) {
			f.revisions = append(f.revisions, old)
		}
	}
	for _, old := range previous.requests {
		if !f.hasRequest(old.id()) {
			f.requests = append(f.requests, old)
		}
	}
}

type metadata struct {
	bundle.Metadata
	stamp stamp
	// warnings are cleared once they are reported.
	warnings []decode.Warning
}

// readMetadata returns previous, with the new stamp, if the content is the same.
func readMetadata(folder string, current stamp, previous *metadata) *metadata {
	if previous != nil && previous.stamp.equal(current) {
		return previous
	}
	content, warnings, err := bundle.ReadMetadata(folder, os.DirFS(folder))
	if previous != nil && reflect.DeepEqual(previous.Metadata, content) {
		previous.stamp = current
		return previous
	}
	if err != nil {
		warnings = append(warnings, decode.Warningf("%v", err))
	}
	warnings = append(warnings,
		decode.Warningf("%s: is a bundle, and --manifests takes only its CSV; install all of it with --bundle, or with a Bundle document", folder))
	return &metadata{Metadata: content, stamp: current, warnings: warnings}
}
