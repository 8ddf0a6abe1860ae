package state

import (
	"os"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/psm-project/psm/pkg/internal/desired"
	"github.com/psm-project/psm/test/fixture"
)

var owner = desired.Owner{Namespace: "olm", Instance: "default"}

// stored returns the values in testdata/format-1-records.yaml.
func stored() (Record, Request, Status, *desired.Revision) {
	at := metav1.NewTime(now.Local())
	ref := desired.Ref{Group: "rbac.authorization.k8s.io", Version: "v1", Kind: "Role", Namespace: "olm", Name: "widget"}
	record := Record{
		Namespace: "olm", Name: "widget", InForce: 1, CRDsFrom: 2, Rollback: &Rollback{Offered: "b", Cause: "stuck"}, Request: "id", Refusal: "no",
		History: []Revision{{
			Number: 1, Digest: "a", CSV: "widget.v1", Version: "1.0.0", Source: "widget", Image: "image", Bundle: true,
			Time: at, RolledOut: at, Outcome: Good, Cause: "none", Slot: 3, Secret: true,
		}},
		CSVs:      []CSV{{Name: "widget.v1", Created: true, Replaces: new(""), ReplacedBy: "widget.v2"}},
		Inventory: []Item{{Ref: ref, Phase: desired.PhaseOthers, Found: true}},
	}
	csv := CSVStatus{
		Name: "widget.v1", Version: "1.0.0", Image: "image", Phase: "Succeeded",
		Revision: "a", Repairs: []Repair{{Time: at, Object: "Role widget", Writer: "kubectl", Paths: []string{"rules"}}},
		HealthMemory: HealthMemory{
			Faults: map[string]metav1.Time{"Available": at}, Spec: "c",
			Installs: map[string]Install{"widget": {Spec: "d", Deployment: "e", Overridden: []string{"manager/A"}}},
		},
	}
	status := Status{Namespace: "olm", Name: "widget", Bundle: true, Offered: "b", CSVs: []CSVStatus{csv}}
	revision := &desired.Revision{Source: "widget", CSV: fixture.New(), Package: "widget", Bundle: &desired.Bundle{
		Name: "widget", Image: "image", TargetNamespaces: []string{""},
		Objects: []*desired.Object{{Ref: ref, Phase: desired.PhaseOthers, Served: []string{"v1"}, Digest: "f", Content: []byte("content")}},
	}}
	return record, Request{ID: "id", Namespace: "olm", Name: "widget", By: "ann", From: "b", RollBackTo: 1}, status, revision
}

// The sample is frozen. A change that fails this test would lose what is in clusters.
func TestRecordsOfFormat1OpenWhole(t *testing.T) {
	data, err := os.ReadFile("testdata/format-1-records.yaml")
	require.NoError(t, err)
	var sample []*corev1.ConfigMap
	require.NoError(t, yaml.Unmarshal(data, &sample))
	record, request, status, revision := stored()

	instances, problems := Read(sample)
	require.Empty(t, problems)
	converted := record.Clone()
	converted.CSVs[0].Enforced = Enforced{UID: "uid", Revision: "a"}
	assert.Equal(t, []Record{converted}, instances[0].Records)
	assert.Equal(t, []Status{status}, instances[0].Statuses)
	assert.Equal(t, []Request{request}, RequestsOf(sample[1]))
	joined, err := Join([]Part{{sample[3].ObjectMeta, sample[3].BinaryData[ContentKey]}}, revision.Digest())
	require.NoError(t, err)
	assert.Equal(t, revision.Digest(), joined.Digest())
	assert.EqualExportedValues(t, revision, joined)

	records, err := RecordShard(owner, ShardOf(record.Key()), []Record{record})
	require.NoError(t, err)
	requests := NoRequests(owner)
	require.NoError(t, SetRequest(requests, request))
	sample[0].Data[FormatKey] = "2"
	assert.Equal(t, sample[0], records)
	assert.Equal(t, sample[1], requests)
	parts, err := Split(owner, record.Key(), 3, revision)
	require.NoError(t, err)
	assert.Equal(t, sample[3].ObjectMeta, parts[0].ObjectMeta)
}

// The sample is frozen. A change that fails this test would lose what is in clusters.
func TestFormat2OpensWhole(t *testing.T) {
	data, err := os.ReadFile("testdata/format-2.yaml")
	require.NoError(t, err)
	var sample []*corev1.ConfigMap
	require.NoError(t, yaml.Unmarshal(data, &sample))
	instances, problems := Read(sample)
	require.Empty(t, problems)
	instance := instances[0]
	assert.False(t, instance.HasFormat1)
	assert.Equal(t, []CSV{{Name: "widget.v1", Permanent: true, Enforced: Enforced{UID: "u", Applied: "d", Revision: "a"}}}, instance.Records[0].CSVs)

	shard := ShardOf(instance.Records[0].Key())
	records, err := RecordShard(owner, shard, instance.Records)
	require.NoError(t, err)
	for i, again := range []*corev1.ConfigMap{records, statusShard(t, owner, shard, instance.Statuses)} {
		assert.Equal(t, sample[i].ObjectMeta, again.ObjectMeta)
		assert.Equal(t, sample[i].Data, again.Data)
	}
}

func TestOnlyAHigherNumberIsANewerFormat(t *testing.T) {
	for name, newer := range map[string][]string{
		RecordsName("a", 0): {"3", "10"}, StatusName("a", 0): {"3", "10"}, ControllerName("a"): {"3", "10"},
		RequestsName("a"): {"2", "3", "10"}, PausesName: {"2", "3", "10"},
	} {
		for _, format := range []string{"", "x", "1", "2", "3", "10"} {
			cm := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: name}, Data: map[string]string{FormatKey: format}}
			assert.Equal(t, slices.Contains(newer, format), IsNewer(cm), "%s in format %q", name, format)
		}
	}
}
