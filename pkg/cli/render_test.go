package cli

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/psm-project/psm/pkg/internal/preview"
	"github.com/psm-project/psm/pkg/internal/state"
	"github.com/psm-project/psm/test/fixture"
)

func TestRenderImages(t *testing.T) {
	operands := fixture.WithCSV(fixture.WithEnv("RELATED_IMAGE_DB", "example.com/db:1"), fixture.WithEnv("OTHER", "example.com/no:1"), func(csv *fixture.CSV) {
		csv.Spec.RelatedImages = []v1alpha1.RelatedImage{{Name: "db", Image: "example.com/db:1"}, {Name: "ui", Image: "example.com/ui:1"}}
		fixture.Deployment(csv).Template.Spec.InitContainers = []corev1.Container{{Name: "init", Image: "example.com/init:1"}}
	})
	pushed := fixture.NewBundle("app", operands).Push(t, fixture.NewRegistry(t), "v1")
	folder := fixture.NewBundle("other", operands).Write(t, filepath.Join(t.TempDir(), "bundle"))
	code, stdout, stderr := command("render -n team -o images --bundle " + pushed + " --bundle " + folder).run(t)
	require.Zero(t, code, stderr)
	first, rest, _ := strings.Cut(stdout, "\n")
	assert.Regexp(t, `^127\.0\.0\.1:\d+/\S+@sha256:[0-9a-f]{64}$`, first)
	assert.Equal(t, "example.com/db:1\nexample.com/init:1\nexample.com/ui:1\nregistry.example/app:1.0.0\nregistry.example/other:1.0.0\n", rest)
}

func TestJSONHasTheRights(t *testing.T) {
	gained := []string{"get secrets in all namespaces"}
	assert.Equal(t, gained, diffItemOf(&preview.Preview{Rights: gained}).NewRights)
	first := diffItemOf(&preview.Preview{Rights: gained, IsFirstInstall: true})
	assert.Equal(t, gained, first.GrantedRights)
	assert.Equal(t, []string{}, first.NewRights)

	var out strings.Builder
	require.NoError(t, printHistory(&out, formatJSON, state.Record{History: []state.Revision{{SignedBy: "key", ApprovedBy: "ada", NewRights: gained}}}))
	for _, field := range []string{`"signedBy": "key"`, `"approvedBy": "ada"`, `"newRights": [`, gained[0]} {
		assert.Contains(t, out.String(), field)
	}
}
