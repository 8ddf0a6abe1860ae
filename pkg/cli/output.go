package cli

import (
	"encoding/json"
	"fmt"
	"io"
	"os"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/psm-project/psm/pkg/internal/printer"
	"github.com/psm-project/psm/pkg/internal/text"
)

const (
	formatText = "text"
	formatJSON = "json"
	formatYAML = "yaml"
	formatWide = "wide"
	formatName = "name"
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
		encoder := json.NewEncoder(printer.JSONWriter{Out: out})
		encoder.SetEscapeHTML(false)
		encoder.SetIndent("", "  ")
		return encoder.Encode(value)
	}
	data, err := printer.YAML(value)
	if err == nil {
		_, err = io.WriteString(out, data)
	}
	return err
}

// say prints a line, sanitized because it may contain text from the cluster.
func say(out io.Writer, format string, args ...any) {
	fmt.Fprintln(out, text.Printable(fmt.Sprintf(format, args...)))
}

func warn(cmd *cobra.Command, format string, args ...any) {
	say(cmd.ErrOrStderr(), "warning: "+format, args...)
}

// terminalWidth is 0 unless out is a terminal.
func terminalWidth(out io.Writer) int {
	if checked, isChecked := out.(*checkedWriter); isChecked {
		out = checked.Writer
	}
	file, isFile := out.(*os.File)
	if !isFile || !term.IsTerminal(int(file.Fd())) {
		return 0
	}
	if width, _, err := term.GetSize(int(file.Fd())); err == nil && width > 0 {
		return width
	}
	return 80
}

// checkedWriter remembers the first write error, so that a command fails if its output is lost.
type checkedWriter struct {
	io.Writer
	err error
}

func (w *checkedWriter) Write(data []byte) (int, error) {
	n, err := w.Writer.Write(data)
	if err != nil && w.err == nil {
		w.err = fmt.Errorf("print the output: %w", err)
	}
	return n, err
}

// listedProblems bounds a list of faults, since a folder can hold thousands of broken files.
const listedProblems = 20

func firstFew(lines []string, plural string) []string {
	if len(lines) <= listedProblems {
		return lines
	}
	return append(lines[:listedProblems:listedProblems], fmt.Sprintf("and %d more %s", len(lines)-listedProblems, plural))
}
