package printer

import (
	"bytes"
	"encoding/json"
	"io"
	"strings"

	goyaml "go.yaml.in/yaml/v3"
	"sigs.k8s.io/yaml"

	"github.com/psm-project/psm/pkg/internal/text"
)

// JSONWriter escapes terminal controls in the JSON that passes through. Each Write must have whole characters.
type JSONWriter struct{ Out io.Writer }

func (w JSONWriter) Write(data []byte) (int, error) {
	if _, err := w.Out.Write(text.EscapeControls(data)); err != nil {
		return 0, err
	}
	return len(data), nil
}

// YAML goes through JSON, for the field names. It escapes terminal controls.
func YAML[T any](value T) (string, error) {
	data, err := json.Marshal(value)
	if err != nil {
		return "", err
	}
	data, err = yaml.JSONToYAML(text.JSONAsYAML(data))
	if err != nil || !bytes.ContainsFunc(data, text.NeedsEscape) {
		return string(data), err
	}
	var document goyaml.Node
	if err := goyaml.Unmarshal(data, &document); err != nil {
		return "", err
	}
	quoteControls(&document)
	var quoted bytes.Buffer
	encoder := goyaml.NewEncoder(&quoted)
	encoder.SetIndent(2)
	encoder.CompactSeqIndent()
	if err := encoder.Encode(&document); err != nil {
		return "", err
	}
	err = encoder.Close()
	return string(text.EscapeControls(quoted.Bytes())), err
}

// quoteControls puts each string with a terminal control in double quotes, the only style of YAML that has escapes.
func quoteControls(node *goyaml.Node) {
	if strings.ContainsFunc(node.Value, text.NeedsEscape) {
		node.Style = goyaml.DoubleQuotedStyle
	}
	for _, child := range node.Content {
		quoteControls(child)
	}
}
