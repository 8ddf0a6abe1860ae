package source

import (
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"strings"

	"github.com/psm-project/psm/pkg/internal/bundle"
)

// stamp has the stat of each file of a bundle, by path, or nil for what cannot be read.
type stamp map[string]fs.FileInfo

func (s stamp) equal(other stamp) bool { return maps.EqualFunc(s, other, unchanged) }

func (s *scan) stampOf(root string, folders ...string) stamp {
	result := stamp{}
	s.places.watchFolder(s.places.follow(root))
	for _, folder := range folders {
		folder = filepath.Join(root, folder)
		target := s.places.follow(folder)
		s.places.watchFolder(target)
		entries, err := readDir(folder, bundle.MaxFiles)
		if err != nil {
			result[folder] = nil
		}
		for _, entry := range entries {
			if !strings.HasPrefix(entry.Name(), ".") {
				s.places.followEntry(target, entry)
				path := filepath.Join(folder, entry.Name())
				result[path], _ = os.Stat(path) // reading the bundle gives the error
			}
		}
	}
	return result
}

func (s *scan) addBundle(root string) stamp {
	if s.bundles[root] == nil {
		s.bundles[root] = s.stampOf(root, bundle.ManifestsFolder, bundle.MetadataFolder)
	}
	return s.bundles[root]
}
