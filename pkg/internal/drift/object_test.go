package drift

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"
)

func parseObject(t *testing.T, manifest string) *unstructured.Unstructured {
	u := &unstructured.Unstructured{}
	require.NoError(t, yaml.Unmarshal([]byte(manifest), u))
	return u
}

func TestLost(t *testing.T) {
	entry := func(manager string, operation metav1.ManagedFieldsOperationType, data string) metav1.ManagedFieldsEntry {
		return metav1.ManagedFieldsEntry{Manager: manager, Operation: operation, FieldsV1: metav1.NewFieldsV1(`{"f:data": {` + data + `}}`)}
	}
	type entries = []metav1.ManagedFieldsEntry
	whole, half := entry("own", "Apply", `"f:a": {}, "f:b": {}`), entry("own", "Apply", `"f:a": {}`)
	for name, tc := range map[string]struct {
		entries entries
		paths   []string
		writer  string
	}{
		"a field is added":   {entries: entries{whole, entry("kubectl", "Update", `"f:c": {}`)}},
		"a field is changed": {entries{half, entry("kubectl", "Update", `"f:b": {}`)}, []string{"data.b"}, "kubectl"},
		"a field is removed": {entries: entries{half}, paths: []string{"data.b"}},
		"all are removed":    {paths: []string{"data.a", "data.b"}},
	} {
		report := Lost(Applied(entries{whole}, "own"), tc.entries, "own")
		assert.ElementsMatch(t, tc.paths, report.Paths(), name)
		if tc.writer != "" {
			assert.Equal(t, []string{tc.writer}, report.Writers(), name)
		}
	}
}

func TestCompareObjectsLeavesOutBookkeeping(t *testing.T) {
	live := parseObject(t, `{apiVersion: v1, kind: Service, metadata: {resourceVersion: "1", labels: {a: x}}, spec: {type: NodePort}, status: {a: b}}`)
	after := parseObject(t, `{apiVersion: v1, kind: Service, metadata: {resourceVersion: "2", labels: {a: z}}, spec: {type: ClusterIP}}`)
	assert.ElementsMatch(t, []string{"metadata.labels.a", "spec.type"}, CompareObjects(live, after, "own").Paths())
}

func TestSecretValuesAreHidden(t *testing.T) {
	const secret = `{apiVersion: v1, kind: Secret, data: {same: TOKEN0, changed: %s},
		metadata: {annotations: {kubectl.kubernetes.io/last-applied-configuration: TOKEN3}}}`
	live := parseObject(t, fmt.Sprintf(strings.ReplaceAll(secret, "\t", " "), "TOKEN1"))
	after := parseObject(t, fmt.Sprintf(strings.ReplaceAll(secret, "\t", " "), "TOKEN2"))
	untouched := live.DeepCopy()
	report := CompareObjects(live, after, "own")
	summary, err := report.Summary()
	require.NoError(t, err)
	assert.Equal(t, []string{"data.changed"}, report.Paths())
	assert.Contains(t, summary, "hidden")
	assert.NotContains(t, fmt.Sprint(*report, summary, Shown(live)), "TOKEN")
	assert.Equal(t, untouched, live)
}
