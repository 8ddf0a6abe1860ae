package bundle

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"path"

	"github.com/psm-project/psm/pkg/internal/decode"
	"github.com/psm-project/psm/pkg/internal/desired"
)

// Metadata is the content of a bundle's metadata/ folder.
type Metadata struct {
	Package      string
	Dependencies []desired.Dependency
}

// metadataFile is any file in metadata/, since OLM recognizes these files by their keys and not by name.
type metadataFile struct {
	Annotations struct {
		MediaType string `json:"operators.operatorframework.io.bundle.mediatype.v1"`
		Package   string `json:"operators.operatorframework.io.bundle.package.v1"`
	} `json:"annotations"`
	Dependencies []desired.Dependency `json:"dependencies"`
}

// ReadMetadata reads only metadata/. On an error, it still returns what it found.
func ReadMetadata(source string, fsys fs.FS) (metadata Metadata, warnings []string, err error) {
	r := &reader{source: source, fsys: fsys}
	metadata, err = r.readMetadata()
	return metadata, r.warnings, err
}

func (r *reader) readMetadata() (Metadata, error) {
	var metadata Metadata
	files, err := r.readFolder(MetadataFolder)
	if err != nil {
		return metadata, err
	}
	var mediaType string
	var annotationsErr error
	for _, f := range files {
		content, err := decodeMetadata(f)
		switch {
		case err != nil && path.Base(f.name) == "annotations.yaml":
			annotationsErr = err
		case err != nil && HasManifestExtension(f.name):
			r.warn("%v; the file is skipped, as OLM does", err)
		}
		metadata.Package, mediaType = cmp.Or(metadata.Package, content.Annotations.Package), cmp.Or(mediaType, content.Annotations.MediaType)
		if len(metadata.Dependencies) == 0 {
			metadata.Dependencies = content.Dependencies
		}
	}
	annotations := r.nameOf(MetadataFolder + "/annotations.yaml")
	if metadata.Package == "" {
		return metadata, cmp.Or(annotationsErr,
			fmt.Errorf("%s: names no package; set operators.operatorframework.io.bundle.package.v1 under annotations", annotations))
	}
	if mediaType != "" && mediaType != "registry+v1" {
		r.warn("%s: the media type is %.40q; read as registry+v1, the only one that OLM installs", annotations, mediaType)
	}
	return metadata, nil
}

func decodeMetadata(f file) (metadataFile, error) {
	var content metadataFile
	result := decode.File(f.name, f.data)
	if len(result.Errors) > 0 && !errors.Is(result.Errors[0], decode.ErrEmpty) {
		return content, result.Errors[0]
	}
	for _, document := range result.Others {
		if err := document.Into(&content); err != nil {
			return metadataFile{}, err
		}
	}
	return content, nil
}
