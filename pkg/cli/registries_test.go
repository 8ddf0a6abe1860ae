package cli

import (
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/psm-project/psm/test/fixture"
)

const publicKeyFile = "../internal/signature/testdata/p256.pub"

func TestRegistryFlags(t *testing.T) {
	mirror := fixture.NewRegistry(t)
	pushed, host := fixture.NewBundle("widget").Push(t, mirror, "1"), mirror.Listener.Addr().String()
	gone := fixture.NewRegistry(t)
	gone.Close()
	source := gone.Listener.Addr().String()
	render := "render -n ops --bundle " + strings.Replace(pushed, host, source, 1)
	for line, want := range map[string]string{
		render: "cannot reach the registry",
		render + " --registry-mirror " + source + "=" + host:                                    "",
		render + " --registry-mirror " + source + "=" + host + " --verify-key " + publicKeyFile: "it has no signature",
		render + " --verify-key registries.go":                                                  "the file holds no PEM public key",
		render + " --verify-key=":                                                               "give a file with PEM public keys",
		"start --bundle oci://" + source + "/w --registry-mirror a=u:hunter2@b":                 "is not SOURCE=MIRROR",
	} {
		code, _, stderr := command(line).run(t)
		assert.Equal(t, want == "", code == 0, line)
		assert.Contains(t, stderr, want)
		assert.NotContains(t, stderr, "hunter2")
	}
}

func TestACommandTakesTheControllersKeysAndMirrors(t *testing.T) {
	parsed := func(args ...string) *manifestFlags {
		flags := &manifestFlags{}
		flags.bind(&cobra.Command{}, &globals{})
		require.NoError(t, flags.flags.Parse(args))
		return flags
	}
	controller, diff := parsed("--verify-key", publicKeyFile, "--registry-mirror", "a.example=b.example"), parsed()
	want, err := controller.registries(nil, "")
	require.NoError(t, err)
	require.Len(t, want.Keys, 1)
	require.Len(t, want.Mirrors, 1)
	diff.adoptRegistries(diff.flags, controller.settings())
	got, err := diff.registries(nil, "")
	require.NoError(t, err)
	assert.Equal(t, want, got)
}
