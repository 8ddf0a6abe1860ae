package source

import (
	"os"
	"reflect"

	"github.com/psm-project/psm/pkg/internal/bundle"
)

type metadata struct {
	bundle.Metadata
	stamp stamp
	// warnings are cleared once they are reported.
	warnings []string
}

// readMetadata returns previous, with the new stamp, if the content is the same.
func readMetadata(folder string, current stamp, previous *metadata) *metadata {
	if previous != nil && previous.stamp.equal(current) {
		return previous
	}
	content, warnings, err := bundle.ReadMetadata(folder, os.DirFS(folder))
	if previous != nil && reflect.DeepEqual(previous.Metadata, content) {
		previous.stamp = current
		return previous
	}
	if err != nil {
		warnings = append(warnings, err.Error())
	}
	warnings = append(warnings, folder+": is a bundle, and --manifests takes only its CSV; install all of it with --bundle, or with a Bundle document")
	return &metadata{Metadata: content, stamp: current, warnings: warnings}
}
