package desired

import (
	"testing"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	"github.com/stretchr/testify/assert"
)

func TestOnlyAnotherLimitChangesTheLiveProperties(t *testing.T) {
	plain := []Property{{Type: "olm.package", Value: []byte(`{}`)}}
	limited := []Property{{Type: "olm.maxOpenShiftVersion", Value: []byte(`"4.15"`)}}
	const (
		ours      = `{"properties":[{"type":"olm.maxOpenShiftVersion","value":"4.15"}]}`
		sameLimit = `{"properties":[{"type":"olm.label","value":{}},{"type":"olm.maxOpenShiftVersion","value":4.15}]}`
		lower     = `{"properties":[{"type":"olm.maxOpenShiftVersion","value":"4.14"}]}`
		noLimit   = `{"properties":[{"type":"olm.label","value":{}}]}`
	)
	for name, tc := range map[string]struct {
		properties []Property
		live, want string
	}{
		"a CSV without the annotation gets none": {properties: plain},
		"a value without a limit stays":          {properties: plain, live: noLimit, want: noLimit},
		"a limit is added":                       {properties: limited, want: ours},
		"a limit replaces a value without one":   {properties: limited, live: noLimit, want: ours},
		"a limit replaces another":               {properties: limited, live: lower, want: ours},
		"an InstallPlan's equal limit stays":     {properties: limited, live: sameLimit, want: sameLimit},
		"a lifted limit is no longer enforced":   {properties: plain, live: ours},
		"a revision from an earlier release":     {live: ours, want: ours},
	} {
		live, csv := map[string]string{}, &v1alpha1.ClusterServiceVersion{}
		if tc.live != "" {
			live[AnnotationProperties] = tc.live
		}
		(&Revision{Properties: tc.properties}).UpdateProperties(csv, live)
		assert.Equal(t, tc.want, csv.Annotations[AnnotationProperties], name)
	}
}

func TestMissingAnnotations(t *testing.T) {
	type annotations = map[string]string
	for name, tc := range map[string]struct{ wanted, live, want annotations }{
		"absent":          {annotations{"a": ""}, nil, annotations{"a": ""}},
		"another value":   {annotations{"a": "1", "b": "1"}, annotations{"a": "2", "b": "1"}, annotations{"a": "1"}},
		"Kubernetes' own": {annotations{"deployment.kubernetes.io/revision": "9"}, nil, annotations{}},
	} {
		revision := &Revision{Bundle: &Bundle{DeploymentAnnotations: tc.wanted}}
		assert.Equal(t, tc.want, revision.MissingAnnotations(tc.live), name)
	}
}
