package text

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestLine(t *testing.T) {
	tests := map[string]struct{ in, want string }{
		"plain":                    {"Équipe", "Équipe"},
		"escape sequence":          {"a\x1b[2Jb", "a [2Jb"},
		"eight-bit control":        {"a\u009bb", "a b"},
		"line breaks":              {"a\r\nb\n", "a  b"},
		"right-to-left override":   {"a\u202eb", "a b"},
		"invalid UTF-8":            {"a\x9b", "a\ufffd"},
		"cut between two letters":  {"設計設計設", "設計..."},
		"exactly the limit is all": {"0123456789", "0123456789"},
	}
	for name, tc := range tests {
		t.Run(name, func(t *testing.T) { assert.Equal(t, tc.want, Line(tc.in, 10)) })
	}
}

func TestLongListsAreCut(t *testing.T) {
	assert.EqualError(t, Errors("f", []error{errors.New("a"), errors.New("b"), errors.New("c")}, 1), "a\nf: 2 more errors are not listed")
}

func TestPrintableKeepsLines(t *testing.T) { assert.Equal(t, "a\n b", Printable("a\n\x07b")) }

func TestJSONAsYAML(t *testing.T) {
	assert.Equal(t, `"é\u0085\ufeff😀"`, string(JSONAsYAML([]byte("\"é\u0085\ufeff😀\""))))
}

func TestListCountsTheRest(t *testing.T) {
	assert.Equal(t, "a, b", List([]string{"a", "b"}, 2))
	assert.Equal(t, "a and 2 more", List([]string{"a", "b", "c"}, 1))
}
