package catalog

import (
	"bufio"
	"bytes"
	"context"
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

// readUntil appends one line, and then the lines before the next line that starts a document. Past limit it stops with errDocumentTooLarge.
func readUntil(text *bufio.Reader, data []byte, limit int, startsDocument func(line []byte) bool) ([]byte, error) {
	const longestMarker = 4
	for len(data) <= limit {
		line, err := text.ReadSlice('\n')
		data = append(data, line...)
		if errors.Is(err, bufio.ErrBufferFull) {
			continue
		}
		if next, _ := text.Peek(longestMarker); err != nil || startsDocument(next) {
			return data, err
		}
	}
	return data, errDocumentTooLarge
}

// readDocument is readUntil that drops what is past maxDocumentBytes.
func readDocument(text *bufio.Reader, data []byte, startsDocument func(line []byte) bool) ([]byte, error) {
	data, err := readUntil(text, data, maxDocumentBytes, startsDocument)
	for dropped := []byte(nil); errors.Is(err, errDocumentTooLarge); {
		dropped, err = readUntil(text, dropped[:0], bufferBytes, startsDocument)
	}
	return data, err
}

// packagePatterns find the packages in the text of a broken document: by the key package, and by the name of an olm.package.
type packagePatterns struct{ packageKey, packageSchema, nameKey *regexp.Regexp }

var compiledPatterns = sync.OnceValue(func() packagePatterns {
	key := func(name, value string) *regexp.Regexp {
		return regexp.MustCompile(`(?m)(?:^` + name + `: +["']?|"` + name + `"\s*:\s*")(` + value + `)["'\s]`)
	}
	return packagePatterns{key("package", `[\w.-]+`), key("schema", `olm\.package`), key("name", `[\w.-]+`)}
})

// fail records a text that cannot be parsed. The text names several packages if it lacks a separator or a line break.
func (f *fileParser) fail(where string, text []byte, cause error) {
	const searched = 1 << 20
	found := failure{message: where + ": " + cause.Error()}
	if bytes.Contains(text, []byte("olm.")) {
		found.extent = catalogDocument
	}
	text, patterns := text[:min(len(text), searched)], compiledPatterns()
	matches := patterns.packageKey.FindAllSubmatch(text, -1)
	if matches == nil && patterns.packageSchema.Match(text) {
		matches = patterns.nameKey.FindAllSubmatch(text, 1)
	}
	var names []string
	for _, match := range matches {
		names = append(names, string(match[1]))
	}
	if names == nil {
		f.addFailure(found)
	}
	for _, found.packageName = range sortedSet(names, strings.Compare) {
		f.addFailure(found)
	}
}
