package decode

import (
	"fmt"
	"regexp"

	"github.com/psm-project/psm/pkg/internal/text"
)

// notes collects the corrections made to one CSV. The same correction in many items of a list counts as one.
type notes struct {
	first   []fileError
	repeats []int
	index   map[string]int
}

var listIndex = regexp.MustCompile(`\[\d+\]`)

func (n *notes) add(line int, field, message string) {
	kind := listIndex.ReplaceAllString(field, "[]") + message
	if at, seen := n.index[kind]; seen {
		n.repeats[at]++
		return
	}
	if n.index == nil {
		n.index = map[string]int{}
	}
	n.index[kind] = len(n.first)
	n.first = append(n.first, fileError{Line: line, Field: text.Line(field, 300), Message: message})
	n.repeats = append(n.repeats, 0)
}

func (n *notes) render(file string) []string {
	const maxWarnings = 50
	var warnings []string
	for i, p := range n.first {
		if i == maxWarnings {
			return append(warnings, fmt.Sprintf("%s: %d more corrections are not listed", file, len(n.first)-i))
		}
		p.File = file
		if n.repeats[i] > 0 {
			p.Message += fmt.Sprintf(" (and in %d more list items)", n.repeats[i])
		}
		warnings = append(warnings, p.Error())
	}
	return warnings
}
