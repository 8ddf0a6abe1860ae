package source

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// maxFiles stops a scan that was pointed at the wrong folder.
const maxFiles = 20_000

// scan is what the paths hold at one moment, by name and stat alone.
type scan struct {
	files  map[string]fs.FileInfo
	errors map[string]string
	empty  []string
	// resolved has each file and folder with its links followed, so that two ways to one count once and a loop ends.
	resolved map[string]bool
}

func scanPaths(paths []string) *scan {
	s := &scan{files: map[string]fs.FileInfo{}, errors: map[string]string{}, resolved: map[string]bool{}}
	for _, path := range paths {
		path = filepath.Clean(path)
		info, err := os.Stat(path)
		switch {
		case err != nil:
			s.fail(path, err)
		case info.IsDir():
			if !s.folder(path) && !isConfigMap(path) {
				s.empty = append(s.empty, path)
			}
		case s.firstVisit(path):
			s.files[path] = info
		}
	}
	return s
}

// folder adds the manifest files in and below path, and reports whether there are any.
func (s *scan) folder(path string) (found bool) {
	if !s.firstVisit(path) {
		return true
	}
	if isBundle(path) {
		return s.folder(filepath.Join(path, "manifests"))
	}
	entries, err := os.ReadDir(path)
	if err != nil {
		s.fail(path, err)
	}
	for _, entry := range entries {
		if len(s.files) >= maxFiles {
			s.errors[path] = fmt.Sprintf("%s: has more than the limit of %d manifest files; name a smaller folder", path, maxFiles)
			break
		}
		// Hidden entries are editors' files and a ConfigMap's ..data, whose files are linked from here too.
		if !strings.HasPrefix(entry.Name(), ".") && s.entry(filepath.Join(path, entry.Name())) {
			found = true
		}
	}
	return found
}

func (s *scan) entry(path string) (found bool) {
	isManifest := slices.Contains([]string{".yaml", ".yml", ".json"}, strings.ToLower(filepath.Ext(path)))
	info, err := os.Stat(path)
	switch {
	case err != nil && isManifest:
		s.fail(path, err)
	case err != nil:
	case info.IsDir():
		return s.folder(path)
	case isManifest && info.Mode().IsRegular() && s.firstVisit(path):
		s.files[path] = info
	}
	return isManifest
}

func (s *scan) firstVisit(path string) bool {
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target
	}
	if absolute, err := filepath.Abs(path); err == nil {
		path = absolute
	}
	seen := s.resolved[path]
	s.resolved[path] = true
	return !seen
}

func (s *scan) fail(path string, err error) { s.errors[path] = unreadable(path, err).Error() }

func unreadable(path string, err error) error {
	if cause, ok := errors.AsType[*fs.PathError](err); ok {
		err = cause.Err
	}
	return fmt.Errorf("%s: %w; check the path and its permissions", path, err)
}

func (s *scan) equal(other *scan) bool {
	return other != nil && maps.EqualFunc(s.files, other.files, unchanged) &&
		maps.Equal(s.errors, other.errors) && slices.Equal(s.empty, other.empty)
}

func unchanged(a, b fs.FileInfo) bool {
	return os.SameFile(a, b) && a.Size() == b.Size() && a.ModTime().Equal(b.ModTime()) && a.Mode() == b.Mode()
}

func isBundle(path string) bool {
	return exists(filepath.Join(path, "metadata", "annotations.yaml")) && exists(filepath.Join(path, "manifests"))
}

// isConfigMap tells a mounted ConfigMap without keys, which someone emptied, from a folder that is not mounted.
func isConfigMap(path string) bool { return exists(filepath.Join(path, "..data")) }

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}
