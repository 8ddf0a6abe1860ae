package component_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/psm-project/psm/pkg/component"
	"github.com/psm-project/psm/test/fixture"
)

func TestParseRefuses(t *testing.T) {
	valid := fixture.YAML(fixture.New())
	tests := map[string]struct {
		data    string
		options []component.Option
		want    string
	}{
		"a manifest that does not parse": {data: "kind: [", want: "csv.yaml:1: is not valid YAML"},
		"no CSV":                         {data: "kind: Service", want: "csv.yaml: expected one ClusterServiceVersion, found 0 CSVs, Service"},
		"two CSVs":                       {data: valid + "---\n" + valid, want: "found 2 CSVs"},
		"an option that fails": {
			data: valid, options: []component.Option{component.WithReplicas("gadget", 1)}, want: `csv.yaml: CSV widget.v1 has no deployment "gadget"`,
		},
	}
	for name, tc := range tests {
		t.Run(name, func(t *testing.T) {
			_, err := component.Parse("csv.yaml", []byte(tc.data), tc.options...)
			require.ErrorContains(t, err, tc.want)
		})
	}
}

func TestManifestNeverChanges(t *testing.T) {
	m, err := component.Parse("csv.yaml", []byte(fixture.YAML(fixture.New())+"colour: red\n"), component.WithReplicas("widget", 3))
	require.NoError(t, err)
	require.Len(t, m.Warnings(), 1)
	assert.Contains(t, m.Warnings()[0], "colour: dropped")

	_, err = m.Desired(component.WithImage("widget", "manager", "other"))
	require.NoError(t, err)
	csv, err := m.Desired()
	require.NoError(t, err)
	assert.Equal(t, fixture.Image, fixture.Container(csv).Image)
	assert.EqualValues(t, 3, *fixture.Deployment(csv).Replicas)
}
