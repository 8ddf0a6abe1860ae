// Package printer formats output for people. It sanitizes all text, because others can write to psm's ConfigMaps too.
package printer

import (
	"cmp"
	"fmt"
	"strings"
	"text/tabwriter"
	"time"
	"unicode/utf8"

	"github.com/psm-project/psm/pkg/internal/state"
	"github.com/psm-project/psm/pkg/internal/text"
)

// maxLine is long enough for the longest message and its heading.
const maxLine = 2 * state.MaxMessage

// page collects lines, and fits them to a width. A width of 0 means no limit.
type page struct {
	strings.Builder
	width int
}

// line adds a paragraph.
func (p *page) line(indent, format string, args ...any) {
	p.WriteString(wrap(text.Line(fmt.Sprintf(format, args...), maxLine), indent, p.width) + "\n")
}

// heading starts a section.
func (p *page) heading(title string) {
	p.WriteString("\n")
	p.line("", "%s", title)
}

// table aligns rows, and shows an empty cell as a dash so that awk counts the same columns in each.
func (p *page) table(indent string, rows [][]string) {
	table := tabwriter.NewWriter(p, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		cells := make([]string, len(row))
		for i, cell := range row {
			cells[i] = cmp.Or(text.Line(cell, state.MaxMessage), "-")
		}
		fmt.Fprintln(table, indent+strings.Join(cells, "\t"))
	}
	_ = table.Flush() // writing to a Builder cannot fail
}

// fit shortens one column until the table fits the page, or the column would become unreadable.
func (p *page) fit(rows [][]string, column int) {
	const narrowest, gap = 12, 2
	if p.width == 0 || len(rows) == 0 {
		return
	}
	room := p.width
	for i := range rows[0] {
		widest := 1
		for _, row := range rows {
			widest = max(widest, utf8.RuneCountInString(row[i]))
		}
		if i != column {
			room -= widest + gap
		}
	}
	for _, row := range rows {
		row[column] = shorten(row[column], max(room, narrowest))
	}
}

// shorten keeps both ends of a name, since its version is at the end.
func shorten(name string, limit int) string {
	runes := []rune(name)
	if len(runes) <= limit {
		return name
	}
	head := (limit - 3) / 2
	return string(runes[:head]) + "..." + string(runes[len(runes)-(limit-3-head):])
}

// wrap indents a text and breaks it into lines of at most width characters. A width of 0 means no limit.
func wrap(s, indent string, width int) string {
	const hanging = "  "
	var lines []string
	rest := []rune(s)
	for prefix := indent; ; prefix = indent + hanging {
		room := max(width-len(prefix), 20)
		if width == 0 || len(rest) <= room {
			return strings.Join(append(lines, prefix+string(rest)), "\n")
		}
		cut := room
		for cut > 0 && rest[cut] != ' ' {
			cut--
		}
		if cut == 0 {
			cut = room
		}
		lines = append(lines, prefix+string(rest[:cut]))
		rest = []rune(strings.TrimLeft(string(rest[cut:]), " "))
	}
}

// foldPaths writes the common prefix of neighbouring paths once: a.b.{c, d}.
func foldPaths(paths []string) string {
	const worthwhile = 20
	var groups []string
	for len(paths) > 0 {
		prefix, count := paths[0], 1
		for ; count < len(paths) && len(commonParent(prefix, paths[count])) >= worthwhile; count++ {
			prefix = commonParent(prefix, paths[count])
		}
		var tails []string
		for _, path := range paths[:count] {
			tails = append(tails, strings.TrimPrefix(path, prefix))
		}
		if count > 1 {
			prefix += "{" + strings.Join(tails, ", ") + "}"
		}
		groups, paths = append(groups, prefix), paths[count:]
	}
	return strings.Join(groups, ", ")
}

// commonParent returns the common prefix of two paths up to a dot. A dot within a list item's name does not count.
func commonParent(a, b string) string {
	end, depth := 0, 0
	for i := 0; i < min(len(a), len(b)) && a[i] == b[i]; i++ {
		switch {
		case a[i] == '[':
			depth++
		case a[i] == ']':
			depth--
		case a[i] == '.' && depth == 0:
			end = i + 1
		}
	}
	return a[:end]
}

func timestamp(t time.Time) string { return t.UTC().Format(time.RFC3339) }
