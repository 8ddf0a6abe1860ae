package cli

import (
	"strings"
	"testing"

	"github.com/go-logr/logr"
	"github.com/stretchr/testify/assert"

	"github.com/psm-project/psm/pkg/internal/printer"
)

func TestALogLineBecomesAStep(t *testing.T) {
	for message, c := range map[string]struct {
		values []any
		want   string
	}{
		"Created the CSV":     {[]any{"csv", "ns/widget.v1", "source", "widget.yaml"}, "Created the CSV: ns/widget.v1\n"},
		"Rolling back":        {[]any{"component", "ns/widget", "cause", "no pod is ready"}, "Rolling back: ns/widget: no pod is ready\n"},
		"A condition changed": {[]any{"csv", "ns/widget.v1", "reason", "Installing"}, ""},
		"Prompted OLM": {
			[]any{"csv", "ns/widget.v2", "did", "Deleted Deployment widget", "why", "its selector has changed"},
			"Deleted Deployment widget: ns/widget.v2: its selector has changed\n",
		},
	} {
		var out strings.Builder
		logr.New(&stepSink{display: &printer.Progress{Out: &out}}).Info(message, c.values...)
		assert.Equal(t, c.want, out.String(), message)
	}
}
