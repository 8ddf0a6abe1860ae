package catalog

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"path"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/psm-project/psm/pkg/internal/channel"
)

const (
	// maxDocumentBytes leaves room for the largest bundle, inlined in base64.
	maxDocumentBytes = 48 << 20
	// maxDocumentValues bounds a parser's memory, which is many times the size of a document of small values.
	maxDocumentValues = 250_000
	maxFileBytes      = 16 << 30
	// maxKeptBytes bounds an estimate of the memory that a catalog takes.
	maxKeptBytes = 256 << 20
	// maxFailures is how many broken documents end the reading of a file.
	maxFailures    = 100
	maxIgnoreBytes = 64 << 10
	bufferBytes    = 32 << 10
)

var (
	errDocumentTooLarge = errors.New("is past the limit of 48 MiB or 250,000 values for one document; name the bundle's image instead of inlining the bundle")
	errFileTooLarge     = errors.New("is larger than the limit of 16 GiB")
)

// parser reads the files of one catalog, also several at once.
type parser struct {
	// wanted is the release whose inlined manifests are kept. It may be nil.
	wanted *channel.Release
	kept   atomic.Int64
}

// keep counts memory towards the limit.
func (p *parser) keep(size int) error {
	if p.kept.Add(int64(size)) > maxKeptBytes {
		return unusable("the catalog's names, edges and requirements take more than the limit of %d MiB; split the catalog", maxKeptBytes>>20)
	}
	return nil
}

// fileParser reads one file.
type fileParser struct {
	*parser
	*part
	// documents counts the documents so far, and stop is the error that ends the reading of the whole catalog.
	documents int
	stop      error
}

// parse records what is wrong with a file in the result. It fails only if the whole catalog cannot be read.
func (p *parser) parse(ctx context.Context, name string, content io.Reader) (*part, error) {
	f := &fileParser{parser: p, part: &part{}}
	if isProse(name) {
		return f.part, nil
	}
	limited := &io.LimitedReader{R: &contextReader{ctx, content}, N: maxFileBytes}
	text := bufio.NewReaderSize(transform.NewReader(limited, transform.Chain(unicode.BOMOverride(transform.Nop), withoutMarks{})), bufferBytes)
	var err error
	switch start, _ := text.Peek(512); { // the next read gives the error again
	case path.Base(name) == ignoreFile:
		err = f.readPatterns(text)
	case bytes.IndexByte(start, 0) >= 0:
		err = errors.New("is not UTF-8, nor UTF-16 with a byte order mark; save the file with the encoding UTF-8")
	case startsAsJSON(start):
		err = f.readJSON(text)
	default:
		err = f.readYAML(text)
	}
	if limited.N == 0 {
		err = errFileTooLarge
	}
	if err != nil && f.stop == nil {
		f.stop = f.keep(overhead)
		f.failures = append(f.failures, failure{message: err.Error(), extent: restOfFile})
	}
	if f.stop != nil {
		return nil, f.stop
	}
	return f.part, ctx.Err()
}

// withoutMarks drops the byte order marks between files that were joined. runes.Remove does the same, a rune at a time.
type withoutMarks struct{ transform.NopResetter }

func (withoutMarks) Transform(dst, src []byte, atEOF bool) (written, read int, err error) {
	mark := []byte("\ufeff")
	for {
		plain, _, found := bytes.Cut(src[read:], mark)
		for size := 1; !found && !atEOF && err == nil && size < len(mark); size++ {
			if bytes.HasSuffix(plain, mark[:size]) {
				plain, err = plain[:len(plain)-size], transform.ErrShortSrc
			}
		}
		n := copy(dst[written:], plain)
		written, read = written+n, read+n
		switch {
		case n < len(plain):
			return written, read, transform.ErrShortDst
		case !found:
			return written, read, err
		}
		read += len(mark)
	}
}

type contextReader struct {
	ctx     context.Context
	content io.Reader
}

func (r *contextReader) Read(p []byte) (int, error) {
	if err := r.ctx.Err(); err != nil {
		return 0, err
	}
	return r.content.Read(p)
}

func (f *fileParser) readPatterns(text io.Reader) error {
	const bytesPerCompiledByte = 200
	data, err := io.ReadAll(io.LimitReader(text, maxIgnoreBytes+1))
	switch {
	case err != nil:
		return err
	case len(data) > maxIgnoreBytes:
		return fmt.Errorf("is larger than the limit of %d KiB; use fewer patterns", maxIgnoreBytes>>10)
	}
	f.patterns, f.stop = strings.Split(string(data), "\n"), f.keep(len(data)*bytesPerCompiledByte)
	return nil
}

// startsAsJSON tells JSON from YAML, whose flow style also starts with a brace.
func startsAsJSON(data []byte) bool {
	rest, found := bytes.CutPrefix(bytes.TrimSpace(data), []byte("{"))
	return found && bytes.HasPrefix(bytes.TrimSpace(rest), []byte(`"`))
}

// goOn returns an error once the rest of the file is not worth reading.
func (f *fileParser) goOn() error {
	if f.stop == nil && len(f.failures) >= maxFailures {
		return fmt.Errorf("has more than %d broken documents", maxFailures)
	}
	return f.stop
}

// readJSON reads a stream of objects. After a syntax error it goes on at the next line that starts with a brace.
func (f *fileParser) readJSON(text io.Reader) error {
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
	skipped, err := readUntil(rest, nil, func(line []byte) bool { return bytes.HasPrefix(line, []byte("{")) })
	if err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	f.documents++
	f.fail(fmt.Sprintf("document %d", f.documents), skipped, explainJSON(cause))
	return nil
}

// readUntil appends one line, and then the lines before the next line that starts a document. It drops what is past maxDocumentBytes.
func readUntil(text *bufio.Reader, data []byte, startsDocument func(line []byte) bool) ([]byte, error) {
	const longestMarker = 8
	for {
		line, err := text.ReadSlice('\n')
		if len(data) <= maxDocumentBytes {
			data = append(data, line...)
		}
		if errors.Is(err, bufio.ErrBufferFull) {
			continue
		}
		if next, _ := text.Peek(longestMarker); err != nil || startsDocument(next) {
			return data, err
		}
	}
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

// packageKey finds the package in the text of a broken document: the key package, or else the name of an olm.package.
var packageKey = sync.OnceValue(func() [3]*regexp.Regexp {
	key := func(name, value string) *regexp.Regexp {
		return regexp.MustCompile(`(?m)(?:^` + name + `: +["']?|"` + name + `"\s*:\s*")(` + value + `)["'\s]`)
	}
	return [3]*regexp.Regexp{key("package", `[\w.-]+`), key("schema", `olm\.package`), key("name", `[\w.-]+`)}
})

// fail records a document that cannot be parsed.
func (f *fileParser) fail(where string, text []byte, cause error) {
	const searched = 1 << 20
	found := failure{message: where + ": " + cause.Error()}
	if bytes.Contains(text, []byte("olm.")) {
		found.extent = catalogDocument
	}
	text = text[:min(len(text), searched)]
	match := packageKey()[0].FindSubmatch(text)
	if match == nil && packageKey()[1].Match(text) {
		match = packageKey()[2].FindSubmatch(text)
	}
	if match != nil {
		found.packageName = string(match[1])
	}
	f.addFailure(found)
}
