package desired

import (
	"testing"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	"github.com/stretchr/testify/assert"

	"github.com/psm-project/psm/test/fixture"
)

func TestSourceError(t *testing.T) {
	set := NewSet(nil, Sources{Errors: map[string]string{"/d/team": "folder", "./w/": "bundle", "oci://r/w:1": "image", ".": "here"}})
	for source, want := range map[string]string{
		"/d/team/deep/a.yaml": "folder", "/d/teams/a.yaml": "", "./w/": "bundle", "a.yaml": "here", "oci://r/w:1": "image", "oci://r/w:2": "", EmbeddedSource: "",
	} {
		assert.Equal(t, want, Gather(set, nil).Offer(Known{Source: source}).Fault, source)
	}
}

func TestFitsGroup(t *testing.T) {
	tests := map[string]struct {
		bundle  *Bundle
		targets []string
		want    string
	}{
		"its own namespace":     {targets: []string{"own"}},
		"an unsupported mode":   {targets: []string{""}, want: "cannot watch all namespaces from own, since it supports only OwnNamespace, MultiNamespace; change"},
		"no namespace":          {bundle: &Bundle{}, want: "cannot watch no namespace"},
		"those asked for":       {bundle: &Bundle{TargetNamespaces: []string{"a", "b"}}, targets: []string{"b", "a"}},
		"others than asked for": {bundle: &Bundle{TargetNamespaces: []string{"a", "b"}}, targets: []string{"own"}, want: "targets own, and the bundle asks for a, b"},
	}
	for name, tc := range tests {
		t.Run(name, func(t *testing.T) {
			modes := fixture.WithInstallModes(v1alpha1.InstallModeTypeOwnNamespace, v1alpha1.InstallModeTypeMultiNamespace)
			revision := &Revision{CSV: fixture.NewBundle("w", modes, fixture.WithCSV(fixture.WithNamespace("own"))).CSV, Bundle: tc.bundle}
			if err := revision.FitsGroup(tc.targets); tc.want == "" {
				assert.NoError(t, err)
			} else {
				assert.ErrorContains(t, err, tc.want)
			}
		})
	}
}
