package preview

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/psm-project/psm/pkg/internal/desired"
	"github.com/psm-project/psm/test/fixture"
)

func TestRolledBy(t *testing.T) {
	revision := &desired.Revision{CSV: fixture.New()}
	for path, want := range map[string][]string{
		"spec.install.spec.deployments[widget].spec.template.spec.containers[manager].image": {"widget"},
		"spec.install.spec.deployments[widget].spec.replicas":                                nil,
		"metadata.annotations.support":                                                       {"widget"},
		"spec.description":                                                                   nil,
	} {
		assert.Equal(t, want, rolledBy(revision, []string{path}), path)
	}
}
