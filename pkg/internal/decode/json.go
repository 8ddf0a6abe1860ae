package decode

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"

	"go.yaml.in/yaml/v3"
)

// parseJSON builds YAML nodes from JSON. A YAML parser would refuse surrogate pairs and concatenated values.
func (c chunk) parseJSON(values *int) ([]*yaml.Node, *fileError) {
	r := &jsonReader{content: c.content, decoder: json.NewDecoder(bytes.NewReader(c.content)), line: c.linesBefore + 1, values: values}
	r.decoder.UseNumber()
	var roots []*yaml.Node
	for len(bytes.TrimSpace(c.content[r.offset:])) > 0 {
		root, err := r.value(0)
		if errors.Is(err, errTooDeep) {
			return roots, tooDeep(r.line)
		}
		if errors.Is(err, errTooMany) {
			return nil, tooManyValues(r.line)
		}
		if comment := c.commentAt(r.offset); err != nil && comment != nil {
			return roots, comment
		}
		if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
			return roots, &fileError{Line: r.line, Message: "ends in the middle of a JSON value; check that the file is complete"}
		}
		if err != nil {
			return roots, &fileError{Line: r.line, Message: fmt.Sprintf("is not valid JSON: %v; check the commas and quotes there", err)}
		}
		roots = append(roots, root)
	}
	return roots, nil
}

const hasComment = "has a comment, which JSON does not allow; remove it, or write the file as YAML with # comments"

func startsComment(content []byte) bool {
	return bytes.HasPrefix(content, []byte("//")) || bytes.HasPrefix(content, []byte("/*"))
}

func (c chunk) commentAt(offset int) *fileError {
	rest := bytes.TrimLeft(c.content[offset:], " \t\n,:")
	if !startsComment(rest) {
		return nil
	}
	return &fileError{Line: c.linesBefore + 1 + bytes.Count(c.content[:len(c.content)-len(rest)], []byte("\n")), Message: hasComment}
}

var (
	errTooDeep = errors.New("nested too deeply")
	errTooMany = errors.New("too many values")
)

type jsonReader struct {
	content      []byte
	decoder      *json.Decoder
	offset, line int
	// values counts across chunks, because isTooDense misses values that follow one another without a comma.
	values *int
}

func (r *jsonReader) token() (json.Token, error) {
	token, err := r.decoder.Token()
	offset := int(r.decoder.InputOffset())
	r.line += bytes.Count(r.content[r.offset:offset], []byte("\n"))
	r.offset = offset
	return token, err
}

func (r *jsonReader) value(depth int) (*yaml.Node, error) {
	if depth > MaxDepth {
		return nil, errTooDeep
	}
	*r.values++
	if *r.values > maxValues {
		return nil, errTooMany
	}
	token, err := r.token()
	if err != nil {
		return nil, err
	}
	n := &yaml.Node{Kind: yaml.ScalarNode, Line: r.line}
	switch t := token.(type) {
	case json.Delim:
		return n, r.collection(n, t, depth)
	case string:
		n.Tag, n.Value, n.Style = tagString, t, yaml.DoubleQuotedStyle
	case json.Number:
		n.Tag, n.Value = tagInt, t.String()
		if strings.ContainsAny(n.Value, ".eE") {
			n.Tag = tagFloat
		}
	case bool:
		n.Tag, n.Value = tagBool, fmt.Sprint(t)
	default:
		n.Tag, n.Value = tagNull, "null"
	}
	return n, nil
}

func (r *jsonReader) collection(n *yaml.Node, opening json.Delim, depth int) error {
	n.Kind = yaml.SequenceNode
	if opening == '{' {
		n.Kind = yaml.MappingNode
	}
	for r.decoder.More() {
		item, err := r.value(depth + 1)
		if err != nil {
			return err
		}
		n.Content = append(n.Content, item)
	}
	_, err := r.token()
	return err
}
