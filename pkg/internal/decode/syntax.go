package decode

import (
	"bytes"
	"errors"
	"io"
	"regexp"
	"strconv"
	"strings"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// parse returns the root of every valid document. It splits the stream itself, because a YAML parser stops at a syntax error.
func parse(content []byte) (roots []*yaml.Node, problems []*fileError) {
	if isTooDense(content) {
		return nil, []*fileError{tooManyValues(0)}
	}
	jsonValues := 0
	for _, c := range split(content) {
		parsed, problem := c.parse(&jsonValues)
		roots = append(roots, parsed...)
		if problem != nil {
			problems = append(problems, problem)
		}
	}
	return roots, problems
}

// chunk is the text of one YAML document, or of a stream of JSON values.
type chunk struct {
	content     []byte
	linesBefore int
}

func split(content []byte) []chunk {
	var chunks []chunk
	start, startLine, offset, lines := 0, 0, 0, 0
	hasContent := false
	for line := range bytes.Lines(content) {
		trimmed := bytes.TrimSpace(line)
		if hasContent && (startsDocument(line) || line[0] == '%') {
			chunks = append(chunks, chunk{content[start:offset], startLine})
			start, startLine, hasContent = offset, lines, false
		}
		if len(trimmed) > 0 && trimmed[0] != '#' && line[0] != '%' {
			hasContent = true
		}
		offset += len(line)
		lines++
	}
	return append(chunks, chunk{content[start:], startLine})
}

func startsDocument(line []byte) bool {
	rest, found := bytes.CutPrefix(line, []byte("---"))
	return found && (len(rest) == 0 || strings.ContainsRune(" \t\n", rune(rest[0])))
}

// isTooDense estimates from punctuation whether a file exceeds maxValues, before the parser allocates 200 bytes for each value.
func isTooDense(content []byte) bool {
	separators, indicators := 0, 0
	for i, c := range content {
		switch c {
		case ',', '\n':
			separators++
		case ':', '[', '{':
			indicators++
		case '?':
			indicators += 2 // a mapping, and the empty value of its key
		case '-':
			if i+1 < len(content) && (content[i+1] <= ' ' || content[i+1] >= utf8.RuneSelf) {
				indicators++
			}
		}
	}
	// Indented JSON has the most punctuation of any usual form: three marks for two values.
	return separators > maxValues || separators+indicators > maxValues*3/2
}

var commentedJSON = regexp.MustCompile(`\A(?s:(?://[^\n]*\n|/\*.*?\*/)\s*)+[{\[]`)

func (c chunk) parse(jsonValues *int) ([]*yaml.Node, *fileError) {
	trimmed := bytes.TrimSpace(c.content)
	if startsComment(trimmed) && commentedJSON.Match(trimmed) {
		return nil, c.commentAt(0)
	}
	if len(trimmed) == 0 || (trimmed[0] != '{' && trimmed[0] != '[') {
		return c.parseYAML()
	}
	roots, problem := c.parseJSON(jsonValues)
	// YAML would read a comment as a part of the next key or value.
	if problem != nil && problem.Message != hasComment {
		if flowStyle, notYAML := c.parseYAML(); notYAML == nil {
			return flowStyle, nil
		}
	}
	return roots, problem
}

var yamlErrorPrefix = regexp.MustCompile(`^yaml: (?:line (\d+): )?`)

func (c chunk) parseYAML() ([]*yaml.Node, *fileError) {
	var roots []*yaml.Node
	for decoder := yaml.NewDecoder(bytes.NewReader(c.content)); ; {
		var document yaml.Node
		err := decoder.Decode(&document)
		if errors.Is(err, io.EOF) {
			return roots, nil
		}
		if err != nil {
			return roots, c.yamlProblem(err)
		}
		shiftLines(&document, c.linesBefore)
		roots = append(roots, document.Content...)
	}
}

func (c chunk) yamlProblem(err error) *fileError {
	problem := &fileError{Line: c.linesBefore + 1, Message: err.Error()}
	if match := yamlErrorPrefix.FindStringSubmatch(problem.Message); match != nil {
		problem.Message = problem.Message[len(match[0]):]
		if line, err := strconv.Atoi(match[1]); err == nil {
			problem.Line = c.linesBefore + line
		}
	}
	if strings.HasPrefix(problem.Message, "unknown anchor") { // the parser quotes the word, which may be a password
		problem.Message = "a value starts with * and names no anchor"
	}
	problem.Message = "is not valid YAML: " + problem.Message + "; " + c.advice()
	return problem
}

// likelyCauses are common pasting mistakes, which the parser's messages do not name.
var likelyCauses = []struct {
	sign   *regexp.Regexp
	advice string
}{
	{regexp.MustCompile("(?m)^```"), "remove the Markdown fence"},
	{regexp.MustCompile(`(?m)^\t`), "indent with spaces, not tabs"},
	{regexp.MustCompile(`(?m)(^ *-?|:)\x{A0}`), "replace the no-break spaces (U+00A0) with plain ones"},
	{regexp.MustCompile(`\x1a`), "remove the DOS end-of-file mark (Ctrl-Z)"},
}

func (c chunk) advice() string {
	for _, cause := range likelyCauses {
		if cause.sign.Match(c.content) {
			return cause.advice
		}
	}
	return "check the indentation and quotes there, and that the file is complete"
}

func shiftLines(n *yaml.Node, by int) {
	if by == 0 {
		return
	}
	n.Line += by
	for _, c := range n.Content {
		shiftLines(c, by)
	}
}

// toUTF8 returns a file as UTF-8 with \n line ends.
func toUTF8(data []byte) ([]byte, *fileError) {
	if len(data) > MaxFileBytes {
		return nil, &fileError{Message: ErrTooLarge.Error()}
	}
	data, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	if err != nil {
		return nil, &fileError{Message: notText}
	}
	if bytes.IndexByte(data, '\r') >= 0 {
		data = bytes.ReplaceAll(bytes.ReplaceAll(data, []byte("\r\n"), []byte("\n")), []byte("\r"), []byte("\n"))
	}
	line := 0
	for content := range bytes.Lines(data) {
		line++
		if !utf8.Valid(content) || bytes.IndexByte(content, 0) >= 0 {
			return nil, &fileError{Line: line, Message: notText}
		}
	}
	// Concatenated files have a byte order mark at the start of each part.
	const mark = "\ufeff"
	return bytes.TrimLeft(bytes.ReplaceAll(data, []byte("\n"+mark), []byte("\n")), mark), nil
}

// notText also fits UTF-16 without a byte order mark, which shows as zero bytes.
const notText = "is not UTF-8, nor UTF-16 with a byte order mark; save the file with the encoding UTF-8"
