package cli

import (
	"os"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/spf13/pflag"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/psm-project/psm/test/fixture"
)

func readSource(t *testing.T, path string) string {
	data, err := os.ReadFile(filepath.Join(fixture.Root(), path))
	require.NoError(t, err)
	return string(data)
}

func matches(pattern, text string) []string {
	var found []string
	for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
		found = append(found, match[1])
	}
	return found
}

func TestTheReferenceHasEveryFlagAndNoOther(t *testing.T) {
	var flags []string
	for _, cmd := range newRoot(false).Commands() {
		cmd.InheritedFlags() // merges them in
		cmd.Flags().VisitAll(func(f *pflag.Flag) { flags = append(flags, f.Name) })
	}
	documented := matches("`--([a-z-]+)", readSource(t, "docs/commands.md"))
	assert.Subset(t, documented, flags)
	assert.Subset(t, flags, documented)
}

func TestTheDocsHaveEveryReasonAndMetric(t *testing.T) {
	for _, c := range []struct{ source, pattern, page string }{
		{"pkg/internal/health/reasons.go", `= "(\w+)"`, "docs/conditions.md"},
		{"pkg/internal/resolve/result.go", `Reason = "(\w+)"`, "docs/dependencies.md"},
		{"pkg/internal/event/recorder.go", `= "(\w+)"`, "docs/metrics.md"},
		{"pkg/internal/wiring/metrics.go", `"(psm_\w+)"`, "docs/metrics.md"},
		{"pkg/cli/start.go", `"(psm_\w+)"`, "docs/metrics.md"},
	} {
		names := matches(c.pattern, readSource(t, c.source))
		require.NotEmpty(t, names, c.source)
		assert.Subset(t, matches("`(\\w+)`", readSource(t, c.page)), names, c.page)
	}
}
