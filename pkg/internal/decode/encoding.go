package decode

import (
	"bytes"
	"encoding/binary"
	"unicode/utf16"
	"unicode/utf8"
)

// toUTF8 undoes what editors and shells do to a text file: a byte order mark, UTF-16, and CRLF or CR line ends.
func toUTF8(data []byte) ([]byte, *fileError) {
	if len(data) > MaxFileBytes {
		return nil, &fileError{Message: ErrTooLarge.Error()}
	}
	if order := utf16Order(data); order != nil {
		if len(data)%2 != 0 {
			return nil, &fileError{Message: "is UTF-16 that ends in the middle of a character; save it again"}
		}
		units := make([]uint16, len(data)/2)
		for i := range units {
			units[i] = order.Uint16(data[2*i:])
		}
		data = []byte(string(utf16.Decode(units)))
	}
	if bytes.IndexByte(data, '\r') >= 0 {
		data = bytes.ReplaceAll(bytes.ReplaceAll(data, []byte("\r\n"), []byte("\n")), []byte("\r"), []byte("\n"))
	}
	data = bytes.TrimSuffix(data, []byte("\x1a")) // DOS's end-of-file mark
	line := 0
	for content := range bytes.Lines(data) {
		line++
		if !utf8.Valid(content) || bytes.IndexByte(content, 0) >= 0 {
			return nil, &fileError{Line: line, Message: "is not UTF-8 or UTF-16 text; save the file with the encoding UTF-8"}
		}
	}
	// Joining files leaves a mark at the start of each.
	const mark = "\ufeff"
	return bytes.TrimLeft(bytes.ReplaceAll(data, []byte("\n"+mark), []byte("\n")), mark), nil
}

// utf16Order knows UTF-16 by its mark, or by the zero byte beside the ASCII character that a manifest starts with.
func utf16Order(data []byte) binary.ByteOrder {
	switch {
	case len(data) < 2:
		return nil
	case data[0] == 0xff && data[1] == 0xfe, data[0] != 0 && data[1] == 0:
		return binary.LittleEndian
	case data[0] == 0xfe && data[1] == 0xff, data[0] == 0 && data[1] != 0:
		return binary.BigEndian
	}
	return nil
}
