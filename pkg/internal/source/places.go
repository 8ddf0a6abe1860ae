package source

import (
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
)

// places follows links, and so learns where a change would change a scan. Its paths are absolute, with their links followed.
type places struct {
	// folders matter with all that is in them. entries are links, named files and missing paths, whose neighbors do not matter.
	folders, entries map[string]bool
	// targets remembers where each path led, since the keys of a ConfigMap all go through the same links.
	targets map[string]string
}

func newPlaces() *places {
	return &places{folders: map[string]bool{}, entries: map[string]bool{}, targets: map[string]string{}}
}

func (p *places) watchFolder(target string) { p.folders[target] = true }

func (p *places) watchEntry(target string) { p.entries[target] = true }

// follow returns where a path leads. Unlike filepath.EvalSymlinks, it notes each link on the way, and takes a path that is missing.
func (p *places) follow(path string) string {
	if absolute, err := filepath.Abs(path); err == nil {
		path = absolute
	}
	if target, known := p.targets[path]; known {
		return target
	}
	parent := filepath.Dir(path)
	if parent == path {
		return path
	}
	p.targets[path] = path // ends a loop of links
	target := filepath.Join(p.follow(parent), filepath.Base(path))
	switch link, err := os.Readlink(target); {
	case err == nil:
		p.watchEntry(target)
		if !filepath.IsAbs(link) {
			link = filepath.Join(filepath.Dir(target), link)
		}
		target = p.follow(link)
	case errors.Is(err, fs.ErrNotExist):
		p.watchEntry(target)
	}
	p.targets[path] = target
	return target
}

// followEntry is follow for what a folder lists, which costs nothing unless it is a link.
func (p *places) followEntry(folder string, entry fs.DirEntry) string {
	target := filepath.Join(folder, entry.Name())
	if entry.Type()&fs.ModeSymlink != 0 {
		target = p.follow(target)
		p.watchEntry(target)
	}
	return target
}

// toWatch returns the folders whose notifications cover all the places.
func (p *places) toWatch() map[string]bool {
	folders := maps.Clone(p.folders)
	for entry := range p.entries {
		folders[filepath.Dir(entry)] = true
	}
	return folders
}
