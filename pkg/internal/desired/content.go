package desired

import (
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"io"
	"sync"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// NewObject encodes a manifest, which must already have its final namespace.
func NewObject(manifest *unstructured.Unstructured, phase Phase) (*Object, error) {
	kind := manifest.GroupVersionKind()
	ref := Ref{Group: kind.Group, Version: kind.Version, Kind: kind.Kind, Namespace: manifest.GetNamespace(), Name: manifest.GetName()}
	data, err := json.Marshal(manifest.Object)
	if err != nil {
		return nil, fmt.Errorf("encode %s: %w", ref, err)
	}
	return &Object{Ref: ref, Phase: phase, Digest: digestOf(data), Content: compress(data)}, nil
}

// Manifest returns a new copy of the content.
func (o *Object) Manifest() (*unstructured.Unstructured, error) {
	manifest := &unstructured.Unstructured{}
	data, err := o.JSON()
	if err == nil {
		err = manifest.UnmarshalJSON(data)
	}
	return manifest, err
}

// JSON returns the content without decoding it.
func (o *Object) JSON() ([]byte, error) {
	data, err := decompress(o.Content)
	if err != nil {
		return nil, fmt.Errorf("unpack %s: %w", o.Ref, err)
	}
	return data, nil
}

func digestOf(data []byte) string {
	sum := sha256.Sum256(data)
	return hex.EncodeToString(sum[:12])
}

// compressors are reused, since each has a megabyte of tables.
var compressors = sync.Pool{New: func() any { return gzip.NewWriter(nil) }}

func compress(data []byte) []byte {
	var packed bytes.Buffer
	writer, _ := compressors.Get().(*gzip.Writer)
	defer compressors.Put(writer)
	writer.Reset(&packed)
	_, _ = writer.Write(data) // a Buffer takes everything
	_ = writer.Close()
	return bytes.Clone(packed.Bytes())
}

func decompress(packed []byte) ([]byte, error) {
	// The limit is far above any bundle. It keeps a tampered stored revision from filling the memory.
	const limit = 128 << 20
	reader, err := gzip.NewReader(bytes.NewReader(packed))
	if err != nil {
		return nil, err
	}
	return io.ReadAll(io.LimitReader(reader, limit))
}
