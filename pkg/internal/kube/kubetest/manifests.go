package kubetest

import (
	"github.com/psm-project/psm/pkg/internal/desired"
)

// Manifests returns revisions as an instance takes them.
func Manifests(revisions ...*desired.Revision) *desired.Latest[desired.Set] {
	return desired.NewLatest(desired.NewSet(revisions, desired.Sources{}))
}
