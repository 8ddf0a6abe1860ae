package cli

import (
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/psm-project/psm/pkg/internal/resolve"
	"github.com/psm-project/psm/pkg/internal/text"
)

func printResolutions(out io.Writer, format string, items []resolveItem) error {
	if format == formatJSON {
		return printData(out, format, listOf(items))
	}
	for _, item := range items {
		if len(item.Dependencies) == 0 {
			say(out, "%s/%s requires nothing", item.Namespace, item.Name)
		} else {
			say(out, "%s/%s", item.Namespace, item.Name)
			item.printBranches(out, item.Name, "", map[string]bool{item.Name: true})
		}
		for _, warning := range item.Warnings {
			say(out, "warning: %s", text.Line(warning, 2000))
		}
	}
	return nil
}

// printBranches shows a bundle's own requirements under its first mention only, which also ends cycles.
func (item resolveItem) printBranches(out io.Writer, parent, indent string, expanded map[string]bool) {
	children := slices.DeleteFunc(slices.Clone(item.Dependencies), func(d resolve.Dependency) bool { return d.RequiredBy != parent })
	for i, d := range children {
		branch, below := "├─ ", indent+"│  "
		if i == len(children)-1 {
			branch, below = "└─ ", indent+"   "
		}
		provider := d.Bundle
		if d.Catalog != "" {
			provider += fmt.Sprintf(" (package %s, channel %s, catalog %s)", d.Package, d.Channel, d.Catalog)
		}
		if !d.Reason.Resolved() {
			provider += " UNRESOLVED"
		}
		say(out, "%s%s%s", indent, branch, text.Line(strings.TrimSuffix(d.Subject()+": "+strings.TrimSpace(provider), ": "), 2000))
		say(out, "%s%s: %s", below, d.Reason, text.Line(d.Message, 2000))
		if d.Catalog != "" && !expanded[d.Bundle] {
			expanded[d.Bundle] = true
			item.printBranches(out, d.Bundle, below, expanded)
		}
	}
}
