package printer

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/psm-project/psm/pkg/internal/desired"
	"github.com/psm-project/psm/pkg/internal/health"
	"github.com/psm-project/psm/pkg/internal/report"
	"github.com/psm-project/psm/pkg/internal/state"
	"github.com/psm-project/psm/pkg/internal/text"
)

// StatusOptions choose what the status shows. A Width of 0 means no limit.
type StatusOptions struct {
	Width int
	Wide  bool
	// RowsOnly leaves out the headers and all that is not in the table.
	RowsOnly bool
}

var statusColumns = []string{health.InSync, health.Available, health.Progressing, health.Degraded, health.Paused}

// Status formats a table of the entries, followed by each entry's messages.
func Status(r *report.Report, o StatusOptions) string {
	if len(r.Entries) == 0 {
		return ""
	}
	p := &page{width: o.Width}
	rows := statusRows(r, o.Wide)
	if o.RowsOnly {
		p.table("", rows[1:])
		return p.String()
	}
	for _, notice := range r.Notices() {
		p.line("", "%s", notice)
	}
	if !o.Wide {
		p.fit(rows, slices.Index(rows[0], "NAME"))
	}
	p.table("", rows)
	severalInstances := slices.ContainsFunc(r.Entries, func(e report.Entry) bool { return e.Owner != r.Entries[0].Owner })
	for _, e := range r.Entries {
		details := detailsOf(e)
		if len(details) == 0 {
			continue
		}
		heading := r.Name(e.Key())
		if severalInstances {
			heading += " (instance " + r.InstanceName(e.Owner) + ")"
		}
		p.heading(heading)
		for _, detail := range details {
			p.line("  ", "%s", detail)
		}
	}
	return p.String()
}

func statusRows(r *report.Report, wide bool) [][]string {
	rows := [][]string{{"NAME", "VERSION", "IN SYNC", "AVAILABLE", "PROGRESSING", "DEGRADED", "PAUSED"}}
	if wide {
		rows[0] = append(rows[0], "PHASE", "COMPONENT", "REVISION", "INSTANCE", "SOURCE")
	}
	if r.Namespace == "" {
		rows[0] = slices.Insert(rows[0], 0, "NAMESPACE")
	}
	for _, e := range r.Entries {
		row := []string{r.Name(e.Key()), e.Version}
		if r.Namespace == "" {
			row = []string{e.Namespace, e.Name, e.Version}
		}
		for _, conditionType := range statusColumns {
			row = append(row, text.Line(string(health.ConditionOf(e.Conditions, conditionType).Status), len(metav1.ConditionUnknown)))
		}
		if wide {
			row = append(row, e.Phase, e.ComponentKey().Name, desired.ShortDigest(e.Revision), r.InstanceName(e.Owner), cmp.Or(e.Image, e.Source))
		}
		rows = append(rows, row)
	}
	return rows
}

func detailsOf(e report.Entry) []string {
	var details []string
	for _, c := range e.Conditions {
		routine := c.Type == health.LoadBalancerManaged && c.Status != metav1.ConditionUnknown
		if c.Message != "" && !routine {
			details = append(details, conditionLine(c))
		}
	}
	if w := e.Waiting; w != nil && w.Digest != "" {
		details = append(details, text.Join("; ", "Waiting: "+w.Version+", with the digest "+w.Digest, rightsOf(w)))
	}
	if e.Unsettled != "" {
		details = append(details, unsettledLine(e))
	}
	for _, repair := range e.Repairs {
		details = append(details, repairLine(repair))
	}
	return details
}

func rightsOf(w *state.Waiting) string {
	if len(w.NewRights) == 0 {
		return ""
	}
	return "its new rights: " + strings.Join(w.NewRights, "; ")
}

func conditionLine(c metav1.Condition) string {
	return text.Join(": ", fmt.Sprintf("%s=%s (%s)", c.Type, c.Status, c.Reason), c.Message)
}

func unsettledLine(e report.Entry) string { return "Not settled yet: " + e.Unsettled }

func repairLine(repair state.Repair) string {
	what := fmt.Sprintf("%s at %s, changed by %s", text.Join(" ", "Repaired", repair.Object), timestamp(repair.Time.Time), repair.Writer)
	return text.Join(": ", what, foldPaths(repair.Paths))
}

// Names prints each entry's name on a line, in the form that the other commands accept.
func Names(r *report.Report) string {
	p := &page{}
	for _, e := range r.Entries {
		p.line("", "%s", r.Name(e.Key()))
	}
	return p.String()
}
