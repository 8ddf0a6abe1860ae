package main

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"os"
)

// member is a file to pack, or a folder if it has no source.
type member struct {
	name, source string
	mode         int64
}

// pack returns a gzipped tar. It records no time or owner, so equal files give equal bytes.
func pack(members ...member) ([]byte, error) {
	var packed bytes.Buffer
	zipped := gzip.NewWriter(&packed)
	archive := tar.NewWriter(zipped)
	for _, m := range members {
		header := &tar.Header{Name: m.name, Mode: m.mode, Typeflag: tar.TypeDir}
		var content []byte
		if m.source != "" {
			var err error
			if content, err = os.ReadFile(m.source); err != nil {
				return nil, err
			}
			header.Typeflag, header.Size = tar.TypeReg, int64(len(content))
		}
		if err := archive.WriteHeader(header); err != nil {
			return nil, err
		}
		if _, err := archive.Write(content); err != nil {
			return nil, err
		}
	}
	if err := archive.Close(); err != nil {
		return nil, err
	}
	err := zipped.Close()
	return packed.Bytes(), err
}
