package main

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"os"
)

// member is an entry of a tar archive.
type member struct {
	header tar.Header
	// source is the file that holds the content. Without one, content does.
	source  string
	content []byte
}

func folder(name string) member {
	return member{header: tar.Header{Typeflag: tar.TypeDir, Name: name, Mode: 0o755}}
}

func fileFrom(name, source string, mode int64) member {
	return member{header: tar.Header{Typeflag: tar.TypeReg, Name: name, Mode: mode}, source: source}
}

func fileWith(name string, content []byte) member {
	return member{header: tar.Header{Typeflag: tar.TypeReg, Name: name, Mode: 0o644}, content: content}
}

func symlink(name, target string) member {
	return member{header: tar.Header{Typeflag: tar.TypeSymlink, Name: name, Linkname: target, Mode: 0o777}}
}

// pack returns a gzipped tar. It records no time or owner, so equal files give equal bytes.
func pack(members ...member) ([]byte, error) {
	var packed bytes.Buffer
	zipped := gzip.NewWriter(&packed)
	archive := tar.NewWriter(zipped)
	for _, m := range members {
		if m.source != "" {
			var err error
			if m.content, err = os.ReadFile(m.source); err != nil {
				return nil, err
			}
		}
		m.header.Size = int64(len(m.content))
		if err := archive.WriteHeader(&m.header); err != nil {
			return nil, err
		}
		if _, err := archive.Write(m.content); err != nil {
			return nil, err
		}
	}
	if err := archive.Close(); err != nil {
		return nil, err
	}
	err := zipped.Close()
	return packed.Bytes(), err
}
