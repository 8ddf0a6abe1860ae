package source

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
)

// places records the absolute, resolved paths where a change would affect a scan.
type places struct {
	// Any change in one of folders matters. entries has links, named files and missing paths, whose siblings do not matter.
	folders, entries map[string]bool
	// targets caches resolved paths, since all keys of a ConfigMap go through the same links.
	targets map[string]string
}

func (p *places) watchFolder(target string) { p.folders[target] = true }

func (p *places) watchEntry(target string) { p.entries[target] = true }

// follow resolves a path. Unlike filepath.EvalSymlinks, it records each link on the way, and accepts a missing path.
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

// followEntry is follow for a folder's entry. It makes no system call unless the entry is a link.
func (p *places) followEntry(folder string, entry fs.DirEntry) string {
	target := filepath.Join(folder, entry.Name())
	if entry.Type()&fs.ModeSymlink != 0 {
		target = p.follow(target)
		p.watchEntry(target)
	}
	return target
}
