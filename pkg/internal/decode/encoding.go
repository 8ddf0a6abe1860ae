package decode

import (
	"bytes"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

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
