package bundle

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/psm-project/psm/pkg/internal/decode"
	"github.com/psm-project/psm/pkg/internal/desired"
)

const managedOperator = `apiVersion: psm-project.github.io/v1alpha1
kind: ManagedOperator
metadata: {name: w}
spec:
  namespace: widgets
  source: oci://r.example/w:1
`

const printedByKubectl = `apiVersion: psm-project.github.io/v1alpha1
kind: ManagedOperator
metadata:
  annotations:
    kubectl.kubernetes.io/last-applied-configuration: |
      {"apiVersion":"psm-project.github.io/v1alpha1","kind":"ManagedOperator"}
  creationTimestamp: "2026-01-02T03:04:05Z"
  generation: 2
  managedFields:
  - apiVersion: psm-project.github.io/v1alpha1
    fieldsType: FieldsV1
    fieldsV1:
      f:status:
        f:conditions:
          .: {}
          k:{"type":"Ready"}: {}
    manager: psm
    operation: Update
    subresource: status
    time: "2026-01-02T03:04:05Z"
  name: w
  resourceVersion: "4711"
  uid: 0b0e7c52-6f0e-4c57-9d55-0c3c1a1f3b11
spec:
  namespace: widgets
  source: oci://r.example/w:1
status:
  conditions:
  - {lastTransitionTime: "2026-01-02T03:04:05Z", message: "", observedGeneration: 2, reason: AsExpected, status: "True", type: Ready}
  observedGeneration: 2
  pause: {by: ann, until: "2026-01-02T04:04:05Z"}
  version: 1.0.0
`

func managedWith(old, replacement string) string {
	return strings.Replace(managedOperator, old, replacement, 1)
}

func TestParseManagedOperator(t *testing.T) {
	for name, tc := range map[string]struct {
		text     string
		rollback bool
	}{
		"the least":                  {managedOperator, true},
		"without rollback":           {managedOperator + "  rollout: {rollback: false}", false},
		"a deletion policy":          {managedOperator + "  deletionPolicy: Keep", true},
		"a namespace from kustomize": {managedWith("{name: w}", "{name: w, namespace: other}"), true},
		"one object from kubectl":    {printedByKubectl, true},
		"a list from kubectl":        {"apiVersion: v1\nkind: List\nitems:\n- " + strings.ReplaceAll(printedByKubectl, "\n", "\n  "), true},
	} {
		t.Run(name, func(t *testing.T) {
			document, err := parse(tc.text)
			require.NoError(t, err)
			want := Document{Source: "oci://r.example/w:1", Options: Options{Name: "w", Namespace: "widgets"}, Policy: desired.Policy{Rollback: &tc.rollback}}
			assert.Equal(t, want, document)
		})
	}
}

func TestAFileGetsTheChecksOfTheManagedOperatorCRD(t *testing.T) {
	for text, want := range map[string]string{
		managedWith("v1alpha1", "v1"):                            "doc.yaml:1: apiVersion: is",
		managedWith("psm-project.github.io/v1alpha1", "psm/v1"):  "write psm-project.github.io/v1alpha1",
		managedWith("ManagedOperator", "Bundle"):                 "write ManagedOperator",
		managedWith("name: w", ""):                               "metadata.name: is missing",
		managedWith("name: w", "name: "+strings.Repeat("w", 64)): "metadata.name",
		managedWith("  namespace: widgets\n", ""):                "spec.namespace: is missing",
		managedWith("widgets", "Widgets"):                        "doc.yaml:5: spec.namespace: a lowercase",
		managedWith("  source: oci://r.example/w:1\n", ""):       "spec.source: is no image",
		managedWith("oci://r.example/w:1", "./w"):                "doc.yaml:6: spec.source: is no image",
		managedOperator + "  deletionPolicy: Orphan":             "write Delete or Keep",
		managedOperator + "  colour: red":                        "doc.yaml:7: spec.colour: is not a known field",
		managedOperator + "  rollout: {healthyFor: 0s}":          "write a duration above zero",
		managedOperator + "  patches: [{target: {kind: A}}]":     "has no valid patch",
	} {
		_, err := parse(text)
		assert.ErrorContains(t, err, want)
	}
}

func TestWhichObjectsAreMeantAsManagedOperators(t *testing.T) {
	for apiVersion, want := range map[string]bool{
		"psm-project.github.io/v1alpha1": true, "psm-project.io/v1": true, "psm/v1": true, "v1alpha1": true, "fleet.example.com/v1": false,
	} {
		assert.Equal(t, want, IsDocument(decode.Object{APIVersion: apiVersion, Kind: "ManagedOperator"}), apiVersion)
	}
}
