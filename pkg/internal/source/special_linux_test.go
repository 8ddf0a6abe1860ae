package source

import (
	"os"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/psm-project/psm/pkg/internal/desired"
)

func TestAPipeDoesNotStopReloading(t *testing.T) {
	given(t, withFile("d/a.yaml", csv("a")))
	for _, path := range []string{"pipe", "d/stray.yaml"} {
		require.NoError(t, syscall.Mkfifo(path, 0o600))
	}
	loader := NewLoader("ns", []string{"d", "pipe"})
	assert.Equal(t, "pipe is still being read", loader.Load().Set.SourcesIncomplete("d/a.yaml"))
	await := watch(t, loader)
	require.NoError(t, os.WriteFile("pipe", []byte(csv("piped")), 0o600))
	await(has("ns/piped"))
	withFile("d/b.yaml", csv("b"))(t)
	assert.Equal(t, []string{"ns/a", "ns/b", "ns/piped"}, usable(await(has("ns/b")).Set))
}

func TestAnUnreadableFileIsReportedOnce(t *testing.T) {
	// Not even root can read the first page of its own memory.
	given(t, withFile("d/a.yaml", csv("a")), withLink("d/b.yaml", "/proc/self/mem"))
	loader := NewLoader("ns", []string{"d"})
	assert.Contains(t, desired.Gather(loader.Load().Set, nil).Offer(desired.Known{Source: "d/b.yaml"}).Fault, "check the path and its permissions")
	for range 3 {
		_, loaded := loader.Poll()
		assert.False(t, loaded)
	}
}
