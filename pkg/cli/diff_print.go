package cli

import (
	"io"
	"os"
	"slices"

	"github.com/psm-project/psm/pkg/internal/desired"
	"github.com/psm-project/psm/pkg/internal/drift"
	"github.com/psm-project/psm/pkg/internal/preview"
	"github.com/psm-project/psm/pkg/internal/printer"
)

// diffResult is the JSON output.
type diffResult struct {
	itemList[diffItem]
	Removed []removedItem `json:"removed"`
}

// diffItem is one component. Missing, Changes and Patch are those of its CSV.
type diffItem struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	Component string `json:"component"`
	InSync    bool   `json:"inSync"`
	objectDiff
	Replaces string       `json:"replaces,omitempty"`
	Refusal  string       `json:"refusal,omitempty"`
	Rolls    []string     `json:"rolls"`
	Objects  []objectItem `json:"objects"`
}

type objectDiff struct {
	Missing bool              `json:"missing,omitempty"`
	Changes []drift.Change    `json:"changes"`
	Patch   []drift.Operation `json:"patch"`
}

// objectItem is one of a bundle's other objects that differs.
type objectItem struct {
	desired.Ref
	objectDiff
	Replaces string `json:"replaces,omitempty"`
	Summary  string `json:"summary,omitempty"`
}

// removedItem is an object that the manifests no longer have.
type removedItem struct {
	desired.Ref
	Component string `json:"component"`
	Deleted   bool   `json:"deleted"`
	Why       string `json:"why,omitempty"`
}

func (d *differ) print(out io.Writer) error {
	if d.format == formatJSON {
		return printData(out, d.format, d.result())
	}
	coloured := terminalWidth(out) > 0 && os.Getenv("NO_COLOR") == "" && os.Getenv("TERM") != "dumb"
	for _, p := range slices.Concat(d.previews, d.retirements) {
		diff, err := printer.Diff(p)
		if err != nil {
			return err
		}
		if coloured {
			diff = printer.Colour(diff)
		}
		if _, err := io.WriteString(out, diff); err != nil {
			return err
		}
	}
	return nil
}

func (d *differ) result() diffResult {
	var items []diffItem
	for _, p := range d.previews {
		items = append(items, diffItemOf(p))
	}
	result := diffResult{itemList: listOf(items), Removed: []removedItem{}}
	for _, p := range slices.Concat(d.previews, d.retirements) {
		for _, r := range p.Removals {
			result.Removed = append(result.Removed, removedItem{Ref: r.Ref, Component: p.Component.Name, Deleted: r.Kept == "", Why: r.Kept})
		}
	}
	return result
}

func diffItemOf(p *preview.Preview) diffItem {
	item := diffItem{
		Namespace: p.CSV.Namespace, Name: p.CSV.Name, Component: p.Component.Name, InSync: !differs(p), Replaces: p.Replaces, Refusal: p.Refusal,
		objectDiff: objectDiffOf(preview.Difference{}), Rolls: orEmpty(p.Rolls), Objects: []objectItem{},
	}
	for _, d := range p.Differences {
		if d.IsCSV() {
			item.objectDiff = objectDiffOf(d)
		} else {
			item.Objects = append(item.Objects, objectItem{d.Ref, objectDiffOf(d), d.Replaces, d.Summary})
		}
	}
	return item
}

func objectDiffOf(d preview.Difference) objectDiff {
	return objectDiff{Missing: d.Missing, Changes: orEmpty(d.Changes), Patch: orEmpty(d.Patch)}
}
