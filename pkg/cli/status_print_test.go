package cli

import (
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/psm-project/psm/pkg/internal/state"
)

func withName(name string) func(*entry) { return func(e *entry) { e.Name = name } }

func withCause(message string) func(*entry) {
	return func(e *entry) {
		e.Conditions = append(e.Conditions, metav1.Condition{Type: "Available", Status: "False", Reason: "WarningEvent", Message: message})
	}
}

func withRepair(writer string) func(*entry) {
	return func(e *entry) { e.AddRepair(metav1.Unix(0, 0), "", writer, []string{"spec.version"}) }
}

func reportOf(options ...func(*entry)) *report {
	e := entry{Status: state.Status{Namespace: "olm", Name: "widget.v1", Conditions: []metav1.Condition{{Type: "InSync", Status: "True"}}}}
	for _, option := range options {
		option(&e)
	}
	return &report{namespace: "olm", entries: []entry{e}}
}

func TestPrintStatus(t *testing.T) {
	for name, c := range map[string]struct {
		report *report
		has    string
	}{
		"the table":           {reportOf(), "NAME       IN SYNC  AVAILABLE  PROGRESSING  DEGRADED  PAUSED\nwidget.v1  True     -"},
		"a cause underneath":  {reportOf(withCause("no nodes")), "\nwidget.v1\n  Available=False (WarningEvent): no nodes\n"},
		"a repair underneath": {reportOf(withRepair("helm")), "  Repaired at 1970-01-01T00:00:00Z, changed by helm: spec.version\n"},
		"a long name":         {reportOf(withName(strings.Repeat("x", 240)+".v1.2.3"), withCause("a")), "x.v1.2.3  True"},
		"a long cause":        {reportOf(withCause(strings.Repeat("größer ", 90))), "größer\n    größer"},
		"control characters":  {reportOf(withCause("a\x1b[2J\rb\u009b")), "[2J"},
		"nothing":             {&report{namespace: "olm"}, "no psm is running in namespace olm"},
	} {
		t.Run(name, func(t *testing.T) {
			var out strings.Builder
			printStatus(&out, c.report, 80)
			assert.Contains(t, out.String(), c.has)
			for line := range strings.SplitSeq(out.String(), "\n") {
				assert.LessOrEqual(t, utf8.RuneCountInString(line), 80, line)
				assert.NotRegexp(t, `\p{Cc}`, line)
			}
		})
	}
}

func TestColour(t *testing.T) {
	assert.Equal(t, " a\n\x1b[31m-b\x1b[0m\n\x1b[32m+c\x1b[0m\n", colour(" a\n-b\n+c\n"))
}
