package cli

import (
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"github.com/aymanbagabas/go-udiff"

	"github.com/psm-project/psm/pkg/internal/drift"
	"github.com/psm-project/psm/pkg/internal/text"
)

func printDiffs(out io.Writer, format string, items []diffItem) error {
	if format == formatJSON {
		return printData(out, format, listOf(items))
	}
	coloured := terminalWidth(out) > 0 && os.Getenv("NO_COLOR") == "" && os.Getenv("TERM") != "dumb"
	for _, item := range items {
		if item.InSync {
			continue
		}
		diff, err := item.unified()
		if err != nil {
			return err
		}
		if diff = text.Printable(diff); coloured {
			diff = colour(diff)
		}
		if _, err := io.WriteString(out, diff); err != nil {
			return err
		}
	}
	return nil
}

// unified puts the writers in comments above the diff, which tools that read one skip.
func (item diffItem) unified() (string, error) {
	var b strings.Builder
	name := item.Namespace + "/" + item.Name
	if item.Missing {
		fmt.Fprintf(&b, "# %s does not exist\n", name)
	}
	for _, change := range item.Changes {
		fmt.Fprintf(&b, "# %s\n#   changed by %s", text.Line(change.Path, 1000), text.Line(change.Writer, 200))
		if !change.Time.IsZero() {
			fmt.Fprintf(&b, " at %s", change.Time.UTC().Format(time.RFC3339))
		}
		b.WriteString("\n")
	}
	var sides [2]string
	for i, document := range []drift.Document{item.before, item.after} {
		if document == nil {
			continue
		}
		var err error
		if sides[i], err = toYAML(document); err != nil {
			return "", fmt.Errorf("print %s: %w", name, err)
		}
	}
	return b.String() + udiff.Unified("live/"+name, "desired/"+name, sides[0], sides[1]), nil
}

func colour(diff string) string {
	codes := map[byte]string{'-': "31", '+': "32", '#': "33", '@': "36"}
	var b strings.Builder
	for line := range strings.Lines(diff) {
		if code := codes[line[0]]; code != "" {
			line = "\x1b[" + code + "m" + strings.TrimSuffix(line, "\n") + "\x1b[0m\n"
		}
		b.WriteString(line)
	}
	return b.String()
}
