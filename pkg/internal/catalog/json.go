package catalog

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"

	jsoniter "github.com/json-iterator/go"
)

func startsObject(line []byte) bool { return bytes.HasPrefix(line, []byte("{")) }

// readJSON reads the usual layout, where each object starts a line, with jsoniter. That library comes with Kubernetes' libraries,
// and skips text several times faster than encoding/json. At the first surprise readJSONStream takes over, and explains any error.
func (f *fileParser) readJSON(text *bufio.Reader) error {
	const usualBytes = 8 << 20
	for data := []byte(nil); f.goOn() == nil; {
		var err error
		data, err = readUntil(text, data[:0], usualBytes, startsObject)
		var d document
		isWhole := (err == nil || errors.Is(err, io.EOF)) && bytes.HasSuffix(bytes.TrimSpace(data), []byte("}"))
		if !isWhole || bytes.Count(data, []byte(",")) > maxDocumentValues || bytes.IndexByte(data, 0) >= 0 || jsoniter.Unmarshal(data, &d) != nil {
			return f.readJSONStream(io.MultiReader(bytes.NewReader(data), text))
		}
		f.documents++
		f.add(fmt.Sprintf("document %d", f.documents), &d, nil)
	}
	return f.goOn()
}

// readJSONStream reads objects in any layout. After a syntax error it goes on at the next line that starts with a brace.
func (f *fileParser) readJSONStream(text io.Reader) error {
	budget := &documentBudget{text: text}
	for decoder := json.NewDecoder(budget); ; {
		if err := f.goOn(); err != nil {
			return err
		}
		budget.bytes, budget.values = 0, 0
		var d document
		err := decoder.Decode(&d)
		if _, wrongType := errors.AsType[*json.UnmarshalTypeError](err); err == nil || wrongType {
			f.documents++
			f.add(fmt.Sprintf("document %d", f.documents), &d, explainJSON(err))
			continue
		}
		if _, wrongSyntax := errors.AsType[*json.SyntaxError](err); errors.Is(err, io.EOF) {
			return nil
		} else if !wrongSyntax && !errors.Is(err, io.ErrUnexpectedEOF) && !errors.Is(err, errDocumentTooLarge) {
			return err
		}
		buffered, _ := io.ReadAll(decoder.Buffered()) // it is in memory
		rest := bufio.NewReader(io.MultiReader(bytes.NewReader(bytes.TrimLeft(buffered, " \t\r\n")), budget.text))
		if next, _ := rest.Peek(len("---")); string(next) == "---" { // JSON documents with YAML's separator between them
			return f.readYAML(rest)
		}
		if err := f.skipJSON(rest, err); err != nil {
			return err
		}
		budget.text = rest
		decoder = json.NewDecoder(budget)
	}
}

// skipJSON passes over the text that the JSON decoder has refused.
func (f *fileParser) skipJSON(rest *bufio.Reader, cause error) error {
	skipped, err := readDocument(rest, nil, startsObject)
	if err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	f.documents++
	f.fail(fmt.Sprintf("document %d", f.documents), skipped, explainJSON(cause))
	return nil
}

func explainJSON(err error) error {
	if wrong, isType := errors.AsType[*json.UnmarshalTypeError](err); isType {
		return fmt.Errorf("the field %q cannot be a JSON %s", wrong.Field, wrong.Value)
	}
	if errors.Is(err, io.ErrUnexpectedEOF) {
		return errors.New("ends too early; check that the file is complete")
	}
	return err
}

// documentBudget fails once more has been read than one document may have.
type documentBudget struct {
	text          io.Reader
	bytes, values int
}

func (b *documentBudget) Read(p []byte) (int, error) {
	if b.bytes > maxDocumentBytes || b.values > maxDocumentValues {
		return 0, errDocumentTooLarge
	}
	n, err := b.text.Read(p[:min(len(p), bufferBytes)])
	b.bytes, b.values = b.bytes+n, b.values+bytes.Count(p[:n], []byte(","))
	return n, err
}
