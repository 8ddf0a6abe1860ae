package catalog

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"strings"

	"go.yaml.in/yaml/v3"
)

// maxKeys bounds a mapping, since the library compares each key with each other key.
const maxKeys = 2000

// readYAML gives the library one document at a time, so that a broken document hides no other.
func (f *fileParser) readYAML(text *bufio.Reader) error {
	var data []byte
	for line := 1; ; line += bytes.Count(data, []byte("\n")) {
		if err := f.goOn(); err != nil {
			return err
		}
		var err error
		if data, err = readUntil(text, data[:0], isSeparator); err != nil && !errors.Is(err, io.EOF) {
			return err
		}
		if cause := f.addYAML(line, data); cause != nil {
			f.fail(documentAt(line), data, explainYAML(cause, line))
		}
		if err != nil {
			return nil
		}
	}
}

func documentAt(line int) string { return fmt.Sprintf("the document at line %d", line) }

func isSeparator(line []byte) bool {
	rest, found := bytes.CutPrefix(line, []byte("---"))
	return found && (len(rest) == 0 || strings.ContainsRune(" \t\r\n", rune(rest[0])))
}

func (f *fileParser) addYAML(line int, data []byte) error {
	// Each value needs one of these marks, so the count bounds the parser's memory before it starts.
	marks := 0
	for _, mark := range []string{",", "[", "{", "- ", "-\n", "-\r", "? ", "?\n", "?\r", ": ", ":\n", ":\r", "\t"} {
		marks += bytes.Count(data, []byte(mark))
	}
	if len(data) > maxDocumentBytes || marks > maxDocumentValues {
		return errDocumentTooLarge
	}
	if isDirectives(data) {
		return nil
	}
	for decoder := yaml.NewDecoder(bytes.NewReader(data)); f.goOn() == nil; {
		var root yaml.Node
		if err := decoder.Decode(&root); errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return err
		}
		if err := (&expansion{}).add(&root, 0); err != nil {
			return err
		}
		switch top := root.Content[0]; {
		case top.Kind == yaml.MappingNode:
			var d document
			err := top.Decode(&d)
			if err != nil && d.Schema == "" { // a repeated key stops the library before it reads any field
				return err
			}
			f.add(documentAt(line), &d, explainYAML(err, line))
		case bytes.Contains(data, []byte("olm.")) && top.Tag != "!!null":
			return errors.New("is no mapping; write each of the catalog's objects as a document of its own")
		}
	}
	return nil
}

// isDirectives recognizes the lines such as %YAML 1.2 before a file's first separator.
func isDirectives(data []byte) bool {
	for line := range bytes.Lines(data) {
		if line = bytes.TrimSpace(line); len(line) > 0 && line[0] != '%' && line[0] != '#' {
			return false
		}
	}
	return true
}

// expansion measures a document as if its aliases were written out.
type expansion struct{ values, bytes int }

func (e *expansion) add(n *yaml.Node, depth int) error {
	const maxDepth = 200
	e.values, e.bytes = e.values+1, e.bytes+len(n.Value)
	switch {
	case e.values > 2*maxDocumentValues || e.bytes > maxDocumentBytes || depth > maxDepth:
		return errors.New("is past the limit of 48 MiB, 250,000 values or 200 levels once its aliases are expanded; use fewer aliases")
	case n.Kind == yaml.MappingNode && len(n.Content) > 2*maxKeys:
		return fmt.Errorf("has a mapping with more than the limit of %d keys", maxKeys)
	case n.Alias != nil:
		return e.add(n.Alias, depth+1)
	}
	for _, child := range n.Content {
		if err := e.add(child, depth+1); err != nil {
			return err
		}
	}
	return nil
}

// explainYAML counts the library's line from the start of the file, and leaves out Go's types.
func explainYAML(err error, firstLine int) error {
	if err == nil {
		return nil
	}
	message := strings.TrimPrefix(err.Error(), "yaml: ")
	if wrong, isType := errors.AsType[*yaml.TypeError](err); isType && len(wrong.Errors) > 0 {
		message, _, _ = strings.Cut(wrong.Errors[0], " into ")
		message, _, _ = strings.Cut(strings.Replace(message, "cannot unmarshal !!", "the field cannot be a YAML ", 1), " at line ")
	}
	var line int
	if _, err := fmt.Sscanf(message, "line %d:", &line); err == nil {
		_, rest, _ := strings.Cut(message, ":")
		return fmt.Errorf("line %d:%s", line+firstLine-1, rest)
	}
	return errors.New(message)
}
