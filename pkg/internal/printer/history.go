package printer

import (
	"cmp"
	"strconv"

	"github.com/psm-project/psm/pkg/internal/desired"
	"github.com/psm-project/psm/pkg/internal/state"
)

// History is a table of a component's revisions, the newest first, followed by why any failed.
func History(record state.Record, width int) string {
	p := &page{width: width}
	p.history("", record)
	return p.String()
}

func (p *page) history(indent string, record state.Record) {
	rows := [][]string{{"REVISION", "VERSION", "DIGEST", "TIME", "OUTCOME", "SOURCE"}}
	for _, r := range record.History {
		outcome := string(r.Outcome)
		if r.Number == record.InForce {
			outcome += ",InForce"
		}
		rows = append(rows, []string{strconv.Itoa(r.Number), r.Version, desired.ShortDigest(r.Digest), timestamp(r.Time.Time), outcome, cmp.Or(r.Image, r.Source)})
	}
	p.table(indent, rows)
	for _, r := range record.History {
		if r.Cause != "" {
			p.line(indent, "Revision %d was rolled back: %s", r.Number, r.Cause)
		}
	}
}
