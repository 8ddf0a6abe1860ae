package catalog

import (
	"path"
	"strings"

	gitignore "github.com/sabhiram/go-gitignore"
)

const ignoreFile = ".indexignore"

// ignoreRules has the .indexignore files by folder. A folder's name is empty or ends with a slash.
type ignoreRules map[string]ignorePatterns

// ignorePatterns has one file's patterns twice, because the library cannot continue from a parent folder's verdict.
type ignorePatterns struct{ ifIncluded, ifExcluded *gitignore.GitIgnore }

func (r ignoreRules) add(name string, file *part) {
	if folder, base := path.Split(name); base == ignoreFile && len(file.patterns) > 0 {
		r[folder] = ignorePatterns{gitignore.CompileIgnoreLines(file.patterns...), gitignore.CompileIgnoreLines(append([]string{"*"}, file.patterns...)...)}
	}
}

// exclude reports whether a file is no part of the catalog. As in opm, the last pattern that matches decides, and a deeper file's patterns come last.
func (r ignoreRules) exclude(name string) bool {
	excluded, start := false, 0
	for element := range strings.SplitSeq(name, "/") {
		if isPrivate(element) {
			return true
		}
		if patterns, found := r[name[:start]]; found && excluded {
			excluded = patterns.ifExcluded.MatchesPath(name[start:])
		} else if found {
			excluded = patterns.ifIncluded.MatchesPath(name[start:])
		}
		start += len(element) + 1
	}
	return path.Base(name) != ignoreFile && (excluded || isProse(name))
}

// isPrivate recognizes the folders of git, and the folders behind the links of a mounted ConfigMap.
func isPrivate(base string) bool { return base == ".git" || strings.HasPrefix(base, "..") }

// isProse recognizes documentation, whose examples must not count as a part of the catalog.
func isProse(name string) bool {
	base := strings.ToLower(path.Base(name))
	extension := path.Ext(base)
	return base == "readme" || base == "readme.txt" || extension == ".md" || extension == ".adoc" || extension == ".rst"
}
