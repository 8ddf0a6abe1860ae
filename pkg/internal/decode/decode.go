// Package decode turns the bytes of a file into ClusterServiceVersions, as
// leniently as OLM does, and says by file, line and field what it corrected or
// could not accept.
package decode

import (
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	"go.yaml.in/yaml/v3"
)

// Limits on one file. The largest published CSV has 740 kB, about 20,000
// values and 20 levels, and the API server stores no more than 1.5 MiB.
const (
	MaxFileBytes = 8 << 20
	maxDepth     = 100
	maxValues    = 500_000
)

// ErrTooLarge is the reason for refusing a file above MaxFileBytes.
var ErrTooLarge = fmt.Errorf("is larger than the limit of %d MiB; keep one CSV in each file", MaxFileBytes>>20)

// fileError is something wrong at one place in a file.
type fileError struct {
	File    string
	Line    int    // 0 when unknown
	Field   string // empty when it concerns the whole document
	Message string
}

func (p *fileError) Error() string {
	place := p.File
	if p.Line > 0 {
		place = fmt.Sprintf("%s:%d", place, p.Line)
	}
	if p.Field != "" {
		place += ": " + p.Field
	}
	return place + ": " + p.Message
}

// Document is one CSV of a file.
type Document struct {
	CSV      *v1alpha1.ClusterServiceVersion
	Warnings []string
}

// Result is all that a file holds. A bad document costs the others nothing.
type Result struct {
	Documents []Document
	// Skipped has the kinds of the documents that are not CSVs, each once.
	Skipped []string
	Errors  []error
}

// File decodes YAML or JSON: one document, several, or a List.
func File(name string, data []byte) Result {
	f := &file{name: name}
	content, problem := toUTF8(data)
	if problem != nil {
		f.fail(problem)
		return f.Result
	}
	roots, problems := parse(content)
	for _, p := range problems {
		f.fail(p)
	}
	for _, root := range roots {
		if problem := f.budget.spend(root, 0); problem != nil {
			f.fail(problem)
			break
		}
		f.add(root, "")
	}
	if len(f.Documents)+len(f.Skipped)+len(f.Errors) == 0 {
		f.fail(&fileError{Message: "is empty; write a ClusterServiceVersion to it, or delete it"})
	}
	return f.Result
}

type file struct {
	Result
	name   string
	budget budget
}

func (f *file) fail(p *fileError) {
	p.File = f.name
	f.Errors = append(f.Errors, p)
}

// add takes one document or list item. The items of a typed list may leave their kind implied.
func (f *file) add(root *yaml.Node, impliedKind string) {
	root = unalias(root)
	if isNull(root) {
		return
	}
	if root.Kind == yaml.SequenceNode {
		for _, item := range root.Content {
			f.add(item, impliedKind)
		}
		return
	}
	if root.Kind != yaml.MappingNode {
		f.fail(&fileError{Line: root.Line, Message: "is not a Kubernetes object; a manifest has apiVersion, kind, metadata and spec"})
		return
	}
	kind := scalarAt(root, "kind")
	if kind == "" {
		kind = impliedKind
	}
	switch items := child(root, "items"); {
	case kind == v1alpha1.ClusterServiceVersionKind:
		f.addCSV(root)
	case strings.HasSuffix(kind, "List") && items != nil:
		f.add(items, strings.TrimSuffix(kind, "List"))
	case resemblesCSV(root, kind):
		f.fail(&fileError{Line: root.Line, Field: "kind", Message: fmt.Sprintf(
			"is %q, but the document looks like a CSV; set it to %s", kind, v1alpha1.ClusterServiceVersionKind)})
	default:
		f.skip(kind)
	}
}

// resemblesCSV catches a mistyped kind and a file cut off early, which must not pass for another kind of object.
func resemblesCSV(root *yaml.Node, kind string) bool {
	if child(child(child(child(root, "spec"), "install"), "spec"), "deployments") != nil {
		return true
	}
	return strings.HasPrefix(scalarAt(root, "apiVersion"), v1alpha1.GroupName) &&
		strings.HasPrefix(strings.ToLower(v1alpha1.ClusterServiceVersionKind), strings.ToLower(kind))
}

func (f *file) skip(kind string) {
	if kind == "" {
		kind = "a document without a kind"
	}
	if !slices.Contains(f.Skipped, kind) {
		f.Skipped = append(f.Skipped, kind)
	}
}

func (f *file) addCSV(root *yaml.Node) {
	csv := &v1alpha1.ClusterServiceVersion{}
	filler := &filler{}
	problem := filler.fill(reflect.ValueOf(csv).Elem(), root, "")
	if problem == nil {
		correct(csv, root, &filler.notes)
		problem = validate(csv, root)
	}
	if problem != nil {
		f.fail(problem)
		return
	}
	applyDefaults(csv)
	f.Documents = append(f.Documents, Document{CSV: csv, Warnings: filler.notes.render(f.name)})
}
