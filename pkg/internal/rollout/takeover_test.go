package rollout

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/psm-project/psm/pkg/internal/desired"
	"github.com/psm-project/psm/pkg/internal/state"
)

func TestARecordFollowsWhatHappenedWithoutIt(t *testing.T) {
	version := func(name string) desired.Version { return desired.Version{Name: name, Deployments: []string{"widget"}} }
	inherited := func(name string) func(*Facts) {
		return func(f *Facts) { f.CSVs = append(f.CSVs, CSV{Version: version(name), Inherited: true}) }
	}
	replacing := func(f *Facts) { f.Record.CSVs[0].Replaces = new("widget.v0") }
	moved := func(f *Facts) { f.Offer.Entry.Source = "team/widget.yaml" }
	for name, tc := range map[string]struct {
		options []func(*Facts)
		inForce int
		source  string
	}{
		"a deleted CSV is still in force":     {inForce: 1},
		"another instance has upgraded it":    {options: []func(*Facts){inherited("widget.v2")}},
		"another has changed it in place":     {options: []func(*Facts){inherited("widget.v1")}},
		"it is taking over from another's":    {options: []func(*Facts){inherited("widget.v0"), replacing}, inForce: 1},
		"its file has moved with a held edit": {options: []func(*Facts){moved}, inForce: 1, source: "team/widget.yaml"},
	} {
		t.Run(name, func(t *testing.T) {
			f := Facts{Refused: true, Offer: &Offer{Version: version("widget.v3"), Entry: state.Revision{Digest: "3", CSV: "widget.v3", Source: "widget.yaml"}}}
			f.Record = state.Record{
				InForce: 1, History: []state.Revision{{Number: 1, Digest: "1", CSV: "widget.v1", Source: "widget.yaml", Outcome: state.Good}},
				CSVs: []state.CSV{{Name: "widget.v1"}},
			}
			for _, option := range tc.options {
				option(&f)
			}
			record := Choose(f, time.Now()).Record
			assert.Equal(t, tc.inForce, record.InForce)
			assert.Equal(t, tc.source, record.Source)
		})
	}
}
