package decode

import (
	"bytes"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// toUTF8 returns a file's text with the line ends that the rest of the package counts on.
func toUTF8(data []byte) ([]byte, *fileError) {
	if len(data) > MaxFileBytes {
		return nil, &fileError{Message: ErrTooLarge.Error()}
	}
	data, _, err := transform.Bytes(unicode.BOMOverride(withoutMark(data)), data)
	if err != nil {
		return nil, &fileError{Message: notText}
	}
	if bytes.IndexByte(data, '\r') >= 0 {
		data = bytes.ReplaceAll(bytes.ReplaceAll(data, []byte("\r\n"), []byte("\n")), []byte("\r"), []byte("\n"))
	}
	data = bytes.TrimSuffix(data, []byte("\x1a")) // DOS's end-of-file mark
	line := 0
	for content := range bytes.Lines(data) {
		line++
		if !utf8.Valid(content) || bytes.IndexByte(content, 0) >= 0 {
			return nil, &fileError{Line: line, Message: notText}
		}
	}
	// Joining files leaves a mark at the start of each.
	const mark = "\ufeff"
	return bytes.TrimLeft(bytes.ReplaceAll(data, []byte("\n"+mark), []byte("\n")), mark), nil
}

const notText = "is not UTF-8 or UTF-16 text; save the file with the encoding UTF-8"

// withoutMark is the decoder for a file that has no byte order mark. YAML 1.2, section 5.2, tells UTF-16 by the zero byte of the first character.
func withoutMark(data []byte) transform.Transformer {
	switch bytes.IndexByte(data[:min(len(data), 2)], 0) {
	case 0:
		return unicode.UTF16(unicode.BigEndian, unicode.IgnoreBOM).NewDecoder()
	case 1:
		return unicode.UTF16(unicode.LittleEndian, unicode.IgnoreBOM).NewDecoder()
	}
	return transform.Nop
}
