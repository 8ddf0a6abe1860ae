package bundle

import (
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"sigs.k8s.io/yaml"

	"github.com/psm-project/psm/pkg/internal/decode"
	"github.com/psm-project/psm/pkg/internal/desired"
	"github.com/psm-project/psm/test/fixture"
)

// Clusters store digests. If the digest of an unchanged bundle changes, an upgrade of psm
// takes the bundle for a new revision, and forgets that the bundle was rolled back.
const digestChanged = "the digest differs from the one that release 0728a61 stored in clusters"

func releasedDigests(t *testing.T) map[string]string {
	t.Helper()
	data, err := os.ReadFile("testdata/digests.yaml")
	require.NoError(t, err)
	var digests map[string]string
	require.NoError(t, yaml.UnmarshalStrict(data, &digests))
	return digests
}

func digestOf(t *testing.T, files fs.FS) string {
	t.Helper()
	revision, _, err := Read("bundle", files, Options{Namespace: "ns"})
	require.NoError(t, err)
	return revision.Digest()
}

func TestDigestsOfFixturesAreStable(t *testing.T) {
	released := releasedDigests(t)
	tests := map[string]with{
		"fixture/plain": nil,
		"fixture/webhook-and-secret": {
			fixture.WithVersion("2.0.0"), fixture.WithCRDVersions("v1", "v2"), withWebhook(v1alpha1.ValidatingAdmissionWebhook),
			withExtra("apiVersion: v1\nkind: Secret\nmetadata: {name: x}\nstringData: {set: value, empty: ''}"),
		},
	}
	for name, options := range tests {
		t.Run(name, func(t *testing.T) {
			assert.Equal(t, released[name], digestOf(t, fixture.NewBundle("w", options...).FS()), digestChanged)
		})
	}
	t.Run("fixture/lone-csv", func(t *testing.T) {
		result := decode.File("csv.yaml", []byte(fixture.YAML(fixture.New())))
		require.Len(t, result.Documents, 1)
		revision, err := desired.New("csv.yaml", result.Documents[0].CSV, "ns")
		require.NoError(t, err)
		assert.Equal(t, released["fixture/lone-csv"], revision.Digest(), digestChanged)
	})
}

func TestDigestsOfRealBundlesAreStable(t *testing.T) {
	released, folders := releasedDigests(t), fixture.Shared("bundles/*/*")
	if len(folders) == 0 {
		t.Skip("there are no published bundles beside the checkout")
	}
	for _, folder := range folders {
		name := filepath.Base(filepath.Dir(folder)) + "/" + filepath.Base(folder)
		t.Run(name, func(t *testing.T) {
			digest := digestOf(t, os.DirFS(folder))
			require.NotEmpty(t, released[name], "the bundle is new; add its digest %s to testdata/digests.yaml", digest)
			assert.Equal(t, released[name], digest, digestChanged)
		})
	}
}
