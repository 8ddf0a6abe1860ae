package state

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"k8s.io/apimachinery/pkg/types"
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
		"the embedded CSV":    {old: old{oldStatus(v1, withUID("1"), permanent)}, want: record(CSV{Name: v1, Permanent: true, Enforced: Enforced{UID: "1"}}), rows: 1},
		"two versions":        {old: old{oldStatus(v2, withUID("2")), oldStatus(v1, withUID("1"))}, want: record(enforced(v1, "1"), enforced(v2, "2")), rows: 2},
		"replaced by someone": {old: old{oldStatus(v1, replacedBy(v2))}, want: record(CSV{Name: v1, ReplacedBy: v2}), rows: 1},
		"replaced by psm":     {old: old{oldStatus(v1, replacedBy(v2)), oldStatus(v2, withUID("2"))}, want: record(enforced(v2, "2")), rows: 2},
		"replaced, no record": {old: old{oldStatus(v1, ofComponent, replacedBy(v2))}, rows: 1},
		"a bundle, no record": {old: old{oldStatus(v1, ofBundle)}, rows: 1},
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
