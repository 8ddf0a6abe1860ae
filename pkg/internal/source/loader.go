// Package source reads manifests from files and folders, and notices when they change.
package source

import (
	"context"
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/psm-project/psm/pkg/internal/desired"
	"github.com/psm-project/psm/pkg/internal/text"
)

// pollPeriod is how often files are checked. Polling sees through symlink
// swaps, bind mounts and network file systems, which notifications do not.
const pollPeriod = time.Second

const stdin = "standard input"

// Loader reads one list of paths. It is for one goroutine at a time.
type Loader struct {
	namespace string
	paths     []string
	fixed     []*file
	files     map[string]*file
	// loaded is the scan that files came from, and seen the latest one.
	loaded, seen *scan
}

// Result is one reading of the sources.
type Result struct {
	Set *desired.Set
	// Warnings are about the files that this reading found new or changed.
	Warnings []string
}

// NewLoader reads paths, and puts manifests without a namespace in namespace.
func NewLoader(namespace string, paths []string) *Loader {
	return &Loader{namespace: namespace, paths: paths}
}

// Add includes a component that comes from no file.
func (l *Loader) Add(c *desired.Revision) {
	l.fixed = append(l.fixed, &file{components: []*desired.Revision{c}})
}

// AddStdin includes what standard input holds, read once.
func (l *Loader) AddStdin(r io.Reader) {
	l.fixed = append(l.fixed, read(stdin, r, l.namespace))
}

// Load reads the sources now.
func (l *Loader) Load() Result {
	l.seen = scanPaths(l.paths)
	return l.load(l.seen)
}

// Poll reads the sources if they have changed and then held still since the last call, so that
// a file is not read while it is being written. It returns false when there is nothing new.
func (l *Loader) Poll() (Result, bool) {
	current := scanPaths(l.paths)
	still := current.equal(l.seen)
	l.seen = current
	retry := slices.ContainsFunc(slices.Collect(maps.Values(l.files)), func(f *file) bool { return f.retry })
	if !still || (current.equal(l.loaded) && !retry) {
		return Result{}, false
	}
	return l.load(current), true
}

// Watch polls until ctx ends, and calls changed with each new reading.
func (l *Loader) Watch(ctx context.Context, changed func(Result)) {
	if len(l.paths) == 0 {
		return
	}
	ticker := time.NewTicker(pollPeriod)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
			if result, ok := l.Poll(); ok {
				changed(result)
			}
		}
	}
}

func (l *Loader) load(s *scan) Result {
	files := map[string]*file{}
	var changed []string
	for _, path := range slices.Sorted(maps.Keys(s.files)) {
		if f := l.files[path]; f != nil && !f.retry && unchanged(f.info, s.files[path]) {
			files[path] = f
		} else {
			changed = append(changed, path)
		}
	}
	fresh := l.readAll(changed, s)
	for i, path := range changed {
		files[path] = fresh[i]
	}
	if l.loaded == nil {
		fresh = slices.Concat(l.fixed, fresh)
	}
	for path, f := range l.files {
		if files[path] == nil && under(path, s.errors) {
			files[path] = f // out of reach, not removed
		}
	}
	l.files, l.loaded = files, s
	return Result{Set: l.set(s), Warnings: warningsOf(fresh)}
}

// readAll parses side by side, because nothing is enforced until the first load is done.
func (l *Loader) readAll(paths []string, s *scan) []*file {
	const mostReaders = 4 // each may hold a file of the largest size
	files := make([]*file, len(paths))
	var readers errgroup.Group
	readers.SetLimit(mostReaders)
	for i, path := range paths {
		readers.Go(func() error {
			files[i] = readFile(path, s.files[path], l.namespace)
			files[i].keepLastGood(path, l.files[path])
			return nil
		})
	}
	_ = readers.Wait() // each file holds its own error
	return files
}

func under(path string, failed map[string]string) bool {
	for parent := range failed {
		if path == parent || strings.HasPrefix(path, parent+"/") {
			return true
		}
	}
	return false
}

func (l *Loader) set(s *scan) *desired.Set {
	sources := desired.Sources{Errors: maps.Clone(s.errors), EmptyFolders: s.empty, WithoutCSV: map[string]bool{}}
	var components []*desired.Revision
	include := func(path string, f *file) {
		components = append(components, f.components...)
		if f.err != nil {
			sources.Errors[path] = f.err.Error()
		} else if len(f.components) == 0 {
			sources.WithoutCSV[path] = true
		}
	}
	for _, f := range l.fixed {
		include(stdin, f)
	}
	for path, f := range l.files {
		include(path, f)
	}
	return desired.NewSet(components, sources)
}

func warningsOf(files []*file) []string {
	var warnings, skipped []string
	for _, f := range files {
		warnings = append(warnings, f.warnings...)
		skipped = append(skipped, f.skipped...)
	}
	if len(skipped) > 0 {
		slices.Sort(skipped)
		warnings = append(warnings, text.Line(
			"psm enforces only ClusterServiceVersions; install these some other way: skipped "+text.List(slices.Compact(skipped), 20), 1000))
	}
	return warnings
}
