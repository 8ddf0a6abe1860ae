package decode

import (
	"fmt"
	"regexp"
)

const maxNotes = 50

// notes collects the warnings about one document. A warning that repeats across list items is listed once.
type notes struct {
	first   []fileError
	repeats []int
	index   map[string]int
	// total counts the warnings in first and their repeats. unlisted counts the warnings that did not fit.
	total, unlisted int
}

var listIndex = regexp.MustCompile(`\[\d+\]`)

func (n *notes) full() bool { return len(n.first) == maxNotes || n.total >= 20*maxNotes }

func (n *notes) add(line int, field, message string) {
	if n.full() {
		n.unlisted++
		return
	}
	n.total++
	kind := listIndex.ReplaceAllString(field, "[]") + message
	if at, seen := n.index[kind]; seen {
		n.repeats[at]++
		return
	}
	if n.index == nil {
		n.index = map[string]int{}
	}
	n.index[kind] = len(n.first)
	n.first = append(n.first, fileError{Line: line, Field: field, Message: message})
	n.repeats = append(n.repeats, 0)
}

func (n *notes) render(file string) []string {
	var warnings []string
	for i, p := range n.first {
		p.File = file
		if n.repeats[i] > 0 {
			p.Message += fmt.Sprintf(" (and in %d more list items)", n.repeats[i])
		}
		warnings = append(warnings, p.Error())
	}
	if n.unlisted > 0 {
		warnings = append(warnings, fmt.Sprintf("%s: %d more warnings are not listed", file, n.unlisted))
	}
	return warnings
}
