package printer

import (
	"cmp"
	"fmt"
	"reflect"
	"strings"

	"github.com/aymanbagabas/go-udiff"

	"github.com/psm-project/psm/pkg/internal/desired"
	"github.com/psm-project/psm/pkg/internal/drift"
	"github.com/psm-project/psm/pkg/internal/preview"
	"github.com/psm-project/psm/pkg/internal/text"
)

// listedPaths is how many of one writer's paths stand above a diff, which has them all.
const listedPaths = 8

// Diff is a unified diff from the live objects to the desired ones. All else is in comments, which tools that read a diff skip.
func Diff(p *preview.Preview) (string, error) {
	out := &page{}
	out.rights(p)
	if p.Waiting != "" {
		out.line("# ", "%s: %s", p.Component, p.Waiting)
	}
	if p.Replaces != "" {
		out.line("# ", "%s replaces %s", p.CSV, p.Replaces)
	}
	if p.Refusal != "" {
		out.line("# ", "%s would be REFUSED: %s", p.CSV, p.Refusal)
	}
	if len(p.Rolls) > 0 {
		out.line("# ", "Pods would roll in Deployment %s", strings.Join(p.Rolls, ", "))
	}
	for _, d := range p.Differences {
		if err := out.difference(d); err != nil {
			return "", err
		}
	}
	for _, r := range p.Removals {
		switch {
		case r.Withdrawn:
			out.line("# ", "%s would be deleted: it never succeeded, and its pods go back to the version that it was to replace", objectName(r.Ref))
		case r.Lifted && r.Kept == "":
			out.line("# ", "%s would be deleted: it is OLM's cluster-wide copy of a right that the operator no longer needs there", objectName(r.Ref))
		case r.Kept == "":
			out.line("# ", "%s would be deleted: the manifests no longer have it", objectName(r.Ref))
		default:
			out.line("# ", "%s is no longer in the manifests, and would stay: %s", objectName(r.Ref), r.Kept)
		}
	}
	return out.String(), nil
}

// listedRights is how many lines of rights stand above a diff. The JSON has them all.
const listedRights = 12

func (p *page) rights(of *preview.Preview) {
	if len(of.Rights) == 0 {
		return
	}
	if of.IsFirstInstall {
		p.line("# ", "%s would be granted these rights:", of.CSV)
	} else {
		p.line("# ", "%s would gain NEW RIGHTS:", of.CSV)
	}
	for _, right := range of.Rights[:min(len(of.Rights), listedRights)] {
		p.line("#   ", "%s", right)
	}
	if more := len(of.Rights) - listedRights; more > 0 {
		p.line("#   ", "and %d more, which -o json lists", more)
	}
}

func objectName(object desired.Ref) string {
	return object.Kind + " " + text.Join("/", object.Namespace, object.Name)
}

func (p *page) difference(d preview.Difference) error {
	if d.Summary != "" {
		p.line("# ", "%s", d.Summary)
		return nil
	}
	folder := text.Join("/", d.Namespace, d.Kind)
	if d.IsCSV() {
		folder = d.Namespace
	}
	from, to := folder+"/"+cmp.Or(d.Replaces, d.Name), folder+"/"+d.Name
	switch {
	case d.Before == nil:
		p.line("# ", "%s does not exist", to)
	case d.Replaces != "" && reflect.DeepEqual(d.Before, d.After):
		p.line("# ", "%s is the same as the installed version's", objectName(d.Ref))
	}
	p.writers(d.Changes)
	var sides [2]string
	for i, document := range []drift.Document{d.Before, d.After} {
		if document == nil {
			continue
		}
		var err error
		if sides[i], err = YAML(document); err != nil {
			return fmt.Errorf("print %s: %w", to, err)
		}
	}
	p.WriteString(text.Printable(udiff.Unified("live/"+from, "desired/"+to, sides[0], sides[1])))
	return nil
}

// writers lists the paths of each writer together.
func (p *page) writers(changes []drift.Change) {
	var authors []string
	paths := map[string][]string{}
	for _, change := range changes {
		author := "changed by " + text.Line(change.Writer, 200)
		if change.Writer == preview.PendingWriter {
			author = "changed in the manifests"
		} else if !change.Time.IsZero() {
			author += " at " + timestamp(change.Time)
		}
		if paths[author] == nil {
			authors = append(authors, author)
		}
		paths[author] = append(paths[author], change.Path)
	}
	for _, author := range authors {
		for _, path := range paths[author][:min(len(paths[author]), listedPaths)] {
			p.line("# ", "%s", path)
		}
		if more := len(paths[author]) - listedPaths; more > 0 {
			p.line("# ", "and %d more", more)
		}
		p.line("#   ", "%s", author)
	}
}

// Colour marks a diff's lines for a terminal.
func Colour(diff string) string {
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
