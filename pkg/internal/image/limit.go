package image

import (
	"io"

	v1 "github.com/google/go-containerregistry/pkg/v1"
)

// limitedImage fails once its layers have unpacked to too much. Counting after mutate.Extract would miss the files that upper layers hide.
type limitedImage struct {
	v1.Image
	left int64
}

func (i *limitedImage) Layers() ([]v1.Layer, error) {
	layers, err := i.Image.Layers()
	limited := make([]v1.Layer, len(layers))
	for at, layer := range layers {
		limited[at] = limitedLayer{layer, &i.left}
	}
	return limited, err
}

type limitedLayer struct {
	v1.Layer
	left *int64
}

func (l limitedLayer) Uncompressed() (io.ReadCloser, error) {
	content, err := l.Layer.Uncompressed()
	if err != nil {
		return nil, err
	}
	return limitedReader{content, l.left}, nil
}

type limitedReader struct {
	io.ReadCloser
	left *int64
}

func (r limitedReader) Read(p []byte) (int, error) {
	if *r.left <= 0 {
		return 0, errTooLarge
	}
	n, err := r.ReadCloser.Read(p)
	*r.left -= int64(n)
	return n, err
}
