package decode

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

const (
	tagString = "!!str"
	tagInt    = "!!int"
	tagFloat  = "!!float"
	tagBool   = "!!bool"
	tagNull   = "!!null"
	tagMerge  = "!!merge"
)

// Size measures YAML with its aliases expanded.
type Size struct{ Values, Bytes int }

// add runs first, so no later walk meets a cycle or an oversized file.
func (s *Size) add(n *yaml.Node, depth int) *fileError {
	s.Values++
	s.Bytes += len(n.Value)
	switch {
	case depth > MaxDepth:
		return tooDeep(n.Line)
	case s.Values > maxValues:
		return tooManyValues(n.Line)
	case s.Bytes > MaxFileBytes:
		return &fileError{Line: n.Line, Message: "with its aliases expanded, " + ErrTooLarge.Error()}
	case n.Kind == yaml.AliasNode:
		return s.add(n.Alias, depth+1)
	}
	for _, c := range n.Content {
		if problem := s.add(c, depth+1); problem != nil {
			return problem
		}
	}
	return nil
}

func tooDeep(line int) *fileError {
	return &fileError{Line: line, Message: fmt.Sprintf(
		"is nested deeper than the limit of %d levels; look for an alias that contains itself", MaxDepth)}
}

func tooManyValues(line int) *fileError {
	return &fileError{Line: line, Message: fmt.Sprintf(
		"has more than the limit of %d lines or values, aliases expanded; keep one CSV in each file and use fewer aliases", maxValues)}
}

func unalias(n *yaml.Node) *yaml.Node {
	for n.Kind == yaml.AliasNode {
		n = n.Alias
	}
	return n
}

func isNull(n *yaml.Node) bool { return n.Kind == yaml.ScalarNode && n.ShortTag() == tagNull }

type entry struct {
	key      string
	line     int
	value    *yaml.Node
	repeated bool
}

// entries lists a mapping's keys, each once: the last of repeated keys wins, and any key wins over a merged (<<) one.
func entries(mapping *yaml.Node) []entry {
	own := make([]entry, 0, len(mapping.Content)/2)
	var merged []entry
	for pair := range slices.Chunk(mapping.Content, 2) {
		key, value := unalias(pair[0]), unalias(pair[1])
		if key.Tag == tagMerge {
			merged = append(merged, mergedEntries(value)...)
		} else {
			own = append(own, entry{key: key.Value, line: key.Line, value: value})
		}
	}
	result, position := own[:0], map[string]int{}
	for i, e := range append(own, merged...) {
		at, seen := position[e.key]
		switch {
		case !seen:
			position[e.key] = len(result)
			result = append(result, e)
		case i < len(own):
			e.repeated = true
			result[at] = e
		}
	}
	return result
}

func mergedEntries(source *yaml.Node) []entry {
	if source.Kind == yaml.MappingNode {
		return entries(source)
	}
	var all []entry
	for _, item := range source.Content {
		all = append(all, mergedEntries(unalias(item))...)
	}
	return all
}

// child returns the value of a key, ignoring case if it must, or nil. n may be nil.
func child(n *yaml.Node, key string) *yaml.Node {
	if n == nil || n.Kind != yaml.MappingNode {
		return nil
	}
	var respelled *yaml.Node
	for _, e := range entries(n) {
		if e.key == key {
			return e.value
		}
		if respelled == nil && strings.EqualFold(e.key, key) {
			respelled = e.value
		}
	}
	return respelled
}

func scalarAt(n *yaml.Node, key string) string {
	if c := child(n, key); c != nil && !isNull(c) {
		return c.Value
	}
	return ""
}

// lineOf follows nested keys and list indexes as far as they exist, and returns the line where it stops.
func lineOf(n *yaml.Node, field string) int {
	for key := range strings.FieldsFuncSeq(field, func(r rune) bool { return strings.ContainsRune(".[]", r) }) {
		next := child(n, key)
		if i, err := strconv.Atoi(key); err == nil && n.Kind == yaml.SequenceNode && i >= 0 && i < len(n.Content) {
			next = unalias(n.Content[i])
		}
		if next == nil {
			break
		}
		n = next
	}
	return n.Line
}
