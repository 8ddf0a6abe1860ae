package printer

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"sigs.k8s.io/yaml"

	"github.com/psm-project/psm/pkg/internal/text"
)

func TestDataHasNoTerminalControlsAndKeepsItsValues(t *testing.T) {
	for name, note := range map[string]string{
		"an escape sequence": "\x1b[2J", "an eight-bit control": "\u009b2J", "a delete": "a\x7f", "an override": "a\u202eb", "lines": "a\u202e\nb\n",
		"a line separator": "a\u2028b", "after a backslash": "\\\u202e", "a long line": strings.Repeat("word \u2066 ", 40),
	} {
		t.Run(name, func(t *testing.T) {
			value := map[string]any{note: []any{note, "yes", "1.0", 1.5}}
			var asJSON strings.Builder
			require.NoError(t, json.NewEncoder(JSONWriter{Out: &asJSON}).Encode(value))
			asYAML, err := YAML(value)
			require.NoError(t, err)
			for _, output := range []string{asJSON.String(), asYAML} {
				assert.Equal(t, text.Printable(output), output)
				var read map[string]any
				require.NoError(t, yaml.Unmarshal([]byte(output), &read))
				assert.Equal(t, value, read)
			}
		})
	}
}
