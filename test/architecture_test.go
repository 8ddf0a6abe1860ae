// Package test checks the shape of the source tree.
package test

import (
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/psm-project/psm/test/fixture"
)

const module = "github.com/psm-project/psm/"

// The packages of docs/architecture.md. One may import only those before it, and a pure one no client.
var (
	pure = []string{"embed", "v1alpha1", "text", "decode", "component", "drift", "platform", "crd", "desired", "state", "resolve", "prune", "health",
		"signature", "rights", "channel", "bundle", "subscription", "rollout"}
	layers = append(slices.Clone(pure), "image", "registry", "catalog", "source", "kube", "watch", "event", "election", "serve", "openshift", "observe",
		"store", "installed", "snapshot", "plan", "status", "apply", "gate", "enforce", "reconciler", "preview", "dependency", "orphan",
		"clusteroperator", "managed", "wiring", "report", "uninstall", "printer", "controller", "cli", "psm")
)

func TestImportsGoOneWay(t *testing.T) {
	list := exec.Command("go", "list", "-deps", "-f", `{{.ImportPath}} {{join .Imports " "}}`, "./cmd/psm", "./pkg/controller")
	list.Dir = fixture.Root()
	out, err := list.Output()
	require.NoError(t, err)
	layerOf := func(path string) int { return slices.Index(layers, path[strings.LastIndex(path, "/")+1:]) }
	seen := 0
	for line := range strings.Lines(string(out)) {
		paths := strings.Fields(line)
		if !strings.HasPrefix(paths[0], module) {
			continue
		}
		seen++
		require.GreaterOrEqual(t, layerOf(paths[0]), 0, "%s has no place in the order", paths[0])
		for _, imported := range paths[1:] {
			if strings.HasPrefix(imported, module) {
				assert.Less(t, layerOf(imported), layerOf(paths[0]), "%s imports %s", paths[0], imported)
			} else if layer := layerOf(paths[0]); layer < len(pure) || layers[layer] == "plan" || layers[layer] == "status" {
				assert.NotRegexp(t, `^(os|net|net/http)$|client-go|controller-runtime|grpc`, imported, paths[0])
			}
		}
	}
	assert.Equal(t, len(layers), seen)
}
