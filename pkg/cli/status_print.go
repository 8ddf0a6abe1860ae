package cli

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/psm-project/psm/pkg/internal/health"
	"github.com/psm-project/psm/pkg/internal/state"
	"github.com/psm-project/psm/pkg/internal/text"
)

// printStatus fits width, unless that is 0. Stored text is cleaned again here, as others can write ConfigMaps too.
func printStatus(out io.Writer, r *report, width int) {
	for _, notice := range r.notices() {
		say(out, "%s", wrap(notice, "", width))
	}
	if len(r.entries) == 0 {
		return
	}
	const columns = "\tIN SYNC\tAVAILABLE\tPROGRESSING\tDEGRADED\tPAUSED"
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "NAME"+columns)
	for _, e := range r.entries {
		name := text.Line(shortName(e.Key(), r.namespace), state.MaxMessage)
		if width > 0 {
			name = shorten(name, max(width-len(columns)-strings.Count(columns, "\t"), 12))
		}
		fmt.Fprint(table, name)
		for _, conditionType := range []string{health.InSync, health.Available, health.Progressing, health.Degraded, health.Paused} {
			fmt.Fprint(table, "\t", text.Line(cmp.Or(string(health.VerdictOf(e.Conditions, conditionType).Status), "-"), len("Unknown")))
		}
		fmt.Fprintln(table)
	}
	_ = table.Flush() // out is a buffer
	for _, e := range r.entries {
		details := detailsOf(e)
		if len(details) == 0 {
			continue
		}
		heading := shortName(e.Key(), r.namespace)
		if slices.ContainsFunc(r.entries, func(other entry) bool { return other.instance != e.instance }) {
			heading += " (instance " + e.instance + ")"
		}
		say(out, "\n%s", wrap(text.Line(heading, state.MaxMessage), "", width))
		for _, detail := range details {
			say(out, "%s", wrap(text.Line(detail, 2*state.MaxMessage), "  ", width))
		}
	}
}

func detailsOf(e entry) []string {
	var details []string
	for _, c := range e.Conditions {
		routine := c.Type == health.LoadBalancerManaged && c.Status != metav1.ConditionUnknown
		if c.Message != "" && !routine {
			details = append(details, fmt.Sprintf("%s=%s (%s): %s", c.Type, c.Status, c.Reason, c.Message))
		}
	}
	for _, repair := range e.Repairs {
		details = append(details, fmt.Sprintf("Repaired at %s, changed by %s: %s",
			repair.Time.UTC().Format(time.RFC3339), repair.Writer, strings.Join(repair.Paths, ", ")))
	}
	return details
}

// shorten keeps both ends of a name, since its version is at the end.
func shorten(name string, limit int) string {
	runes := []rune(name)
	if len(runes) <= limit {
		return name
	}
	head := (limit - 3) / 2
	return string(runes[:head]) + "..." + string(runes[len(runes)-(limit-3-head):])
}
