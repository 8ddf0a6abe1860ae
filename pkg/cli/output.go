package cli

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/term"
	"sigs.k8s.io/yaml"

	"github.com/psm-project/psm/pkg/internal/text"
)

const (
	formatText = "text"
	formatJSON = "json"
	formatYAML = "yaml"
)

func outputFlag(cmd *cobra.Command, format *string, formats ...string) {
	choiceFlag(cmd, format, "output", "o", "output format", formats...)
}

// itemList is the outer shape of every command's JSON.
type itemList[T any] struct {
	Items []T `json:"items"`
}

func listOf[T any](items []T) itemList[T] { return itemList[T]{Items: orEmpty(items)} }

// orEmpty makes a nil list print as [], not null.
func orEmpty[T any](items []T) []T { return append([]T{}, items...) }

func printData[T any](out io.Writer, format string, value T) error {
	if format == formatJSON {
		encoder := json.NewEncoder(out)
		encoder.SetEscapeHTML(false)
		encoder.SetIndent("", "  ")
		return encoder.Encode(value)
	}
	data, err := toYAML(value)
	if err == nil {
		_, err = io.WriteString(out, data)
	}
	return err
}

// toYAML goes through JSON, for the field names. The YAML parser that reads
// that JSON refuses or folds some characters that JSON leaves unescaped.
func toYAML[T any](value T) (string, error) {
	data, err := json.Marshal(value)
	if err != nil {
		return "", err
	}
	data, err = yaml.JSONToYAML(text.JSONAsYAML(data))
	return string(data), err
}

// say prints a line that may hold other people's text.
func say(out io.Writer, format string, args ...any) {
	fmt.Fprintln(out, text.Printable(fmt.Sprintf(format, args...)))
}

func warn(cmd *cobra.Command, format string, args ...any) {
	say(cmd.ErrOrStderr(), "warning: "+format, args...)
}

// terminalWidth is 0 unless out is a terminal.
func terminalWidth(out io.Writer) int {
	file, isFile := out.(*os.File)
	if !isFile || !term.IsTerminal(int(file.Fd())) {
		return 0
	}
	if width, _, err := term.GetSize(int(file.Fd())); err == nil && width > 0 {
		return width
	}
	return 80
}

// wrap indents a text and breaks it into lines of at most width characters. A width of 0 means no limit.
func wrap(s, indent string, width int) string {
	const hanging = "  "
	var lines []string
	rest := []rune(s)
	for prefix := indent; ; prefix = indent + hanging {
		room := max(width-len(prefix), 20)
		if width == 0 || len(rest) <= room {
			return strings.Join(append(lines, prefix+string(rest)), "\n")
		}
		cut := room
		for cut > 0 && rest[cut] != ' ' {
			cut--
		}
		if cut == 0 {
			cut = room
		}
		lines = append(lines, prefix+string(rest[:cut]))
		rest = []rune(strings.TrimLeft(string(rest[cut:]), " "))
	}
}
