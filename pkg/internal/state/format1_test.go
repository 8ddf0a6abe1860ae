package state

import (
	"encoding/json"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/yaml"
)

type format1Option func(*format1Status)

func withUID(uid types.UID) format1Option { return func(s *format1Status) { s.UID = uid } }
func replacedBy(csv string) format1Option { return func(s *format1Status) { s.ReplacedBy = csv } }
func ofComponent(s *format1Status)        { s.Component = "widget" }
func applied(s *format1Status)            { s.Applied, s.Revision = "applied", "revision" }
func permanent(s *format1Status)          { s.Permanent = true }
func ofBundle(s *format1Status)           { s.Component, s.Bundle, s.BundleUID = "widget", true, "bundle" }

func oldStatus(name string, options ...format1Option) format1Status {
	s := format1Status{CSVStatus: CSVStatus{Name: name}}
	for _, option := range options {
		option(&s)
	}
	return s
}

func TestConvertFormat1(t *testing.T) {
	const v1, v2 = "widget.v1", "widget.v2"
	type old = []format1Status
	record := func(csvs ...CSV) []Record { return []Record{{Name: "widget", CSVs: csvs}} }
	enforced := func(name string, uid types.UID) CSV { return CSV{Name: name, Enforced: Enforced{UID: uid}} }
	for name, tc := range map[string]struct {
		stored Instance
		old    old
		want   []Record
		rows   int
	}{
		"an enforced CSV":     {old: old{oldStatus(v1, withUID("1"))}, want: record(enforced(v1, "1")), rows: 1},
		"a CSV only observed": {old: old{oldStatus(v1, applied)}, rows: 1},
		"two versions":        {old: old{oldStatus(v2, withUID("2")), oldStatus(v1, withUID("1"))}, want: record(enforced(v1, "1"), enforced(v2, "2")), rows: 2},
		"replaced by someone": {old: old{oldStatus(v1, replacedBy(v2))}, want: record(CSV{Name: v1, ReplacedBy: v2}), rows: 1},
		"replaced by psm":     {old: old{oldStatus(v1, replacedBy(v2)), oldStatus(v2, withUID("2"))}, want: record(enforced(v2, "2")), rows: 2},
		"replaced, no record": {old: old{oldStatus(v1, ofComponent, replacedBy(v2))}, rows: 1},
		"a bundle, no record": {old: old{oldStatus(v1, ofBundle)}, rows: 1},
		"the embedded CSV": {
			old: old{oldStatus(v1, withUID("1"), permanent)}, want: record(CSV{Name: v1, Permanent: true, Enforced: Enforced{UID: "1"}}), rows: 1,
		},
		"a bundle": {
			stored: Instance{Records: record(CSV{Name: v1, Created: true})}, old: old{oldStatus(v1, ofBundle, applied)},
			want: record(CSV{Name: v1, Created: true, Enforced: Enforced{UID: "bundle", Applied: "applied", Revision: "revision"}}), rows: 1,
		},
		"the record was converted before a crash": {
			stored: Instance{Records: record(enforced(v1, "later"))}, old: old{oldStatus(v1, withUID("1"))}, want: record(enforced(v1, "later")), rows: 1,
		},
		"the status was converted before a crash": {
			stored: Instance{Statuses: []Status{{Name: "widget", CSVs: []CSVStatus{{Name: v2}}}}}, old: old{oldStatus(v1, withUID("1"))}, rows: 1,
		},
	} {
		t.Run(name, func(t *testing.T) {
			tc.stored.convertFormat1(tc.old)
			assert.Equal(t, tc.want, tc.stored.Records)
			assert.Equal(t, tc.want, tc.stored.Converted)
			if assert.Len(t, tc.stored.Statuses, 1) {
				assert.Len(t, tc.stored.Statuses[0].Rows(), tc.rows)
			}
		})
	}
}

func fieldsOf(t *testing.T, value any) (fields map[string]any) {
	encoded, err := encode(value)
	require.NoError(t, err)
	require.NoError(t, json.Unmarshal([]byte(encoded), &fields))
	return fields
}

// asFormat1 undoes the conversion of one status, so that a lost field shows as a difference.
func asFormat1(t *testing.T, row Row, record Record) map[string]any {
	fields := fieldsOf(t, row.CSVStatus)
	fields["namespace"], fields["component"], fields["bundle"] = row.Namespace, row.Component, row.Bundle
	fields["offered"], fields["pauseID"] = row.Offered, row.PauseID
	csv := record.CSV(row.Name)
	require.NotNil(t, csv, row.Name)
	assert.Equal(t, row.Revision, csv.Enforced.Revision)
	fields["uid"], fields["bundleUID"], fields["applied"] = string(csv.Enforced.UID), string(csv.Enforced.UID), csv.Enforced.Applied
	return fields
}

func TestWhatTheReleasesStoredOpensWhole(t *testing.T) {
	for name, want := range map[string]struct {
		components, revisions int
		paused                string
	}{
		"4f35a56-csvs":   {components: 4, paused: "widget.v1"},
		"0728a61-csvs":   {components: 4, revisions: 4, paused: "widget.v1"},
		"0728a61-bundle": {components: 1, revisions: 2, paused: "sprocket"},
	} {
		t.Run(name, func(t *testing.T) {
			data, err := os.ReadFile("testdata/release-" + name + ".yaml")
			require.NoError(t, err)
			var sample []*corev1.ConfigMap
			require.NoError(t, yaml.Unmarshal(data, &sample))
			instances, problems := Read(sample)
			require.Empty(t, problems)
			instance := instances[0]
			require.Len(t, instance.Statuses, want.components)
			require.Len(t, instance.Records, want.components)

			opened, parts, revisions := map[string]map[string]any{}, []Part{}, 0
			for _, cm := range sample {
				parts = append(parts, Part{cm.ObjectMeta, cm.BinaryData[ContentKey]})
				if cm.Name == PausesName {
					assert.Equal(t, "ticket 4711", PausesOf(cm).Of(types.NamespacedName{Namespace: cm.Namespace, Name: want.paused}, now).Reason)
				}
			}
			for _, status := range instance.Statuses {
				row, record := status.Rows()[0], find(instance.Records, func(r Record) bool { return r.Key() == status.Key() })
				opened[kindStatus+entryKey(row.Key())] = asFormat1(t, row, *record)
				record.CSV(row.Name).Enforced = Enforced{}
				opened[kindRecords+entryKey(record.Key())] = fieldsOf(t, record)
				for _, entry := range record.History {
					revision, err := Join(parts, entry.Digest)
					require.NoError(t, err)
					assert.Equal(t, entry.Digest, revision.Digest())
					revisions++
				}
			}
			assert.Equal(t, want.revisions, revisions)
			for _, cm := range sample {
				for key, value := range cm.Data {
					if kind := cm.Labels[Label]; key != FormatKey && (kind == kindStatus || kind == kindRecords) {
						assert.Subset(t, opened[kind+key], fieldsOf(t, json.RawMessage(value)))
					}
				}
			}
		})
	}
}
