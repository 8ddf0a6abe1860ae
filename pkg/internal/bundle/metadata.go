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
	Properties   []desired.Property
}

const annotationsFile = MetadataFolder + "/annotations.yaml"

// metadataFile is any file in metadata/, since OLM recognizes these files by their keys and not by name.
type metadataFile struct {
	Annotations struct {
		MediaType string `json:"operators.operatorframework.io.bundle.mediatype.v1"`
		Package   string `json:"operators.operatorframework.io.bundle.package.v1"`
		Manifests string `json:"operators.operatorframework.io.bundle.manifests.v1"`
	} `json:"annotations"`
	Dependencies []desired.Dependency `json:"dependencies"`
}

// ReadMetadata reads only metadata/. On an error, it still returns what it found.
func ReadMetadata(source string, fsys fs.FS) (metadata Metadata, warnings []decode.Warning, err error) {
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
		result := decode.File(f.name, f.data)
		if err := r.grow(result.Size); err != nil {
			return metadata, err
		}
		content, err := decodeMetadata[metadataFile](result)
		if err == nil && len(metadata.Properties) == 0 {
			metadata.Properties = r.propertiesIn(result)
		}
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
	annotations := r.nameOf(annotationsFile)
	if metadata.Package == "" {
		return metadata, cmp.Or(annotationsErr,
			fmt.Errorf("%s: names no package; set operators.operatorframework.io.bundle.package.v1 under annotations", annotations))
	}
	if mediaType != "" && mediaType != "registry+v1" {
		r.warn("%s: the media type is %.40q; read as registry+v1, the only one that OLM installs", annotations, mediaType)
	}
	return metadata, nil
}

// propertiesIn decodes the properties apart, so that a mistake in them costs nothing else in the file.
func (r *reader) propertiesIn(result decode.Result) []desired.Property {
	content, err := decodeMetadata[struct {
		Properties []desired.Property `json:"properties"`
	}](result)
	if err != nil {
		r.warn("%v; the properties are skipped", err)
	}
	return content.Properties
}

// FindManifests returns the folder to read a bundle's manifests from, and the folder that its annotation manifests.v1 names.
// If the bundle lacks the named folder, as when only its Dockerfile creates that folder, the folder to read is manifests.
func FindManifests(fsys fs.FS) (folder, named string) {
	named = ManifestsFolder
	if info, err := fs.Stat(fsys, annotationsFile); err == nil && info.Mode().IsRegular() {
		// readMetadata reports these errors.
		data, _ := (&reader{fsys: fsys}).readFile(annotationsFile)
		content, _ := decodeMetadata[metadataFile](decode.File(annotationsFile, data))
		named = path.Clean("/" + cmp.Or(content.Annotations.Manifests, named))[1:] // as in a container, nothing is above the root
	}
	if info, err := fs.Stat(fsys, named); named != "" && err == nil && info.IsDir() {
		return named, named
	}
	return ManifestsFolder, named
}

func decodeMetadata[T any](result decode.Result) (T, error) {
	var content, none T
	if len(result.Errors) > 0 && !errors.Is(result.Errors[0], decode.ErrEmpty) {
		return content, result.Errors[0]
	}
	for _, document := range result.Others {
		if err := document.Into(&content); err != nil {
			return none, err
		}
	}
	return content, nil
}
