// Package text makes text from a cluster, a catalog or a file safe to store and to print.
package text

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

const ellipsis = "..."

// Line returns s as a single line of at most limit bytes. Control characters,
// and the marks that reorder text on a terminal, become spaces.
func Line(s string, limit int) string {
	s = strings.TrimSpace(strings.Map(func(r rune) rune {
		if steersTerminal(r) {
			return ' '
		}
		return r
	}, s))
	if len(s) <= limit {
		return s
	}
	end := max(limit-len(ellipsis), 0)
	for end > 0 && !utf8.RuneStart(s[end]) {
		end--
	}
	return s[:end] + ellipsis
}

// Printable keeps the lines of s and replaces every other control character.
func Printable(s string) string {
	return strings.Map(func(r rune) rune {
		if r != '\n' && steersTerminal(r) {
			return ' '
		}
		return r
	}, s)
}

func steersTerminal(r rune) bool {
	if r >= ' ' && r <= '~' {
		return false
	}
	return unicode.In(r, unicode.Cc, unicode.Bidi_Control, unicode.Zl, unicode.Zp)
}

// List joins the first limit items with commas and counts the rest.
func List(items []string, limit int) string {
	if len(items) <= limit {
		return strings.Join(items, ", ")
	}
	return fmt.Sprintf("%s and %d more", strings.Join(items[:limit], ", "), len(items)-limit)
}

// Errors joins the first limit errors about a source, and counts the rest.
func Errors(source string, errs []error, limit int) error {
	if len(errs) > limit {
		errs = append(errs[:limit:limit], fmt.Errorf("%s: %d more errors are not listed", source, len(errs)-limit))
	}
	return errors.Join(errs...)
}

// JSONAsYAML escapes the characters that JSON leaves as they are, and a YAML parser refuses or folds.
func JSONAsYAML(data []byte) []byte {
	return escape(data, func(r rune) bool { return (r >= 0x7f && r <= 0x9f) || r == 0xfeff || r == 0xfffe || r == 0xffff })
}

// NeedsEscape reports whether a character steers a terminal although a JSON or YAML encoder may leave the character as it is.
func NeedsEscape(r rune) bool { return r >= ' ' && steersTerminal(r) }

// EscapeControls escapes terminal controls in JSON, or in YAML that has them in double quotes only. The values stay the same.
func EscapeControls(data []byte) []byte { return escape(data, NeedsEscape) }

func escape(data []byte, troublesome func(rune) bool) []byte {
	if !bytes.ContainsFunc(data, troublesome) {
		return data
	}
	var escaped []byte
	for _, r := range string(data) {
		if troublesome(r) {
			escaped = fmt.Appendf(escaped, `\u%04x`, r)
		} else {
			escaped = utf8.AppendRune(escaped, r)
		}
	}
	return escaped
}

// Join leaves out empty parts.
func Join(separator string, parts ...string) string {
	return strings.Join(slices.DeleteFunc(slices.Clone(parts), func(s string) bool { return s == "" }), separator)
}

// FirstLines keeps at most count lines, each of at most width bytes. If there are more, the last line counts the rest.
func FirstLines(lines []string, count, width int) (kept []string) {
	for i, line := range lines {
		if i == count-1 && len(lines) > count {
			return append(kept, fmt.Sprintf("and %d more", len(lines)-i))
		}
		kept = append(kept, Line(line, width))
	}
	return kept
}
