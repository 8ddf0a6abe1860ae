// Package decode reads ClusterServiceVersions and other objects as leniently as OLM does.
// Its warnings and errors name the file, line and field.
package decode

import (
	"cmp"
	"errors"
	"fmt"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	"go.yaml.in/yaml/v3"

	"github.com/psm-project/psm/pkg/internal/text"
)

// Limits on one file. The largest published CSV has 740 kB, 20,000 values and 20 levels.
const (
	MaxFileBytes = 8 << 20
	MaxDepth     = 100
	maxValues    = 500_000
	maxErrors    = 10
	maxKinds     = 50
)

// ErrTooLarge is the reason for refusing a file above MaxFileBytes.
var ErrTooLarge = fmt.Errorf("is larger than the limit of %d MiB; keep one CSV in each file", MaxFileBytes>>20)

// ErrEmpty is the reason for refusing a file without a document.
var ErrEmpty = errors.New("is empty; write a manifest to it, or delete it")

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
		place += ": " + text.Line(p.Field, 300)
	}
	return place + ": " + text.Line(p.Message, 500)
}

// Document is one CSV of a file.
type Document struct {
	CSV      *v1alpha1.ClusterServiceVersion
	Warnings []Warning
	// Defects are mistakes that were not corrected, and keep OLM from running the CSV.
	Defects []Warning
	// Copy is set for a copy that OLM made, as `kubectl get csv -A` exports them.
	Copy bool
}

// Result is everything in a file. A bad document does not affect the others.
type Result struct {
	Documents []Document
	// Others are the documents that are not CSVs, and Skipped has their kinds, each once.
	Others  []Object
	Skipped []string
	Errors  []error
	// Size is that of the file with its aliases expanded, as far as it was read.
	Size Size
}

// File decodes YAML or JSON: one document, several, or a List.
func File(name string, data []byte) Result {
	f := &file{name: name}
	content, problem := toUTF8(data)
	if problem != nil {
		f.fail(problem)
		return f.Result
	}
	return f.decode(parse(content))
}

// Value decodes a generated manifest, whose messages have no line numbers.
func Value(name string, compactJSON []byte) Result {
	roots, problems := parse(compactJSON)
	for _, root := range roots {
		shiftLines(root, -1)
	}
	return (&file{name: name}).decode(roots, problems)
}

// WithinLimits reports whether YAML that is meant for another parser keeps to the limits on one file.
func WithinLimits(content []byte) bool {
	roots, problems := parse(content)
	var size Size
	return len(problems) == 0 && !slices.ContainsFunc(roots, func(root *yaml.Node) bool { return size.add(root, 0) != nil })
}

type file struct {
	Result
	name     string
	unlisted int
}

func (f *file) decode(roots []*yaml.Node, problems []*fileError) Result {
	for _, p := range problems {
		f.fail(p)
	}
	for _, root := range roots {
		if problem := f.Size.add(root, 0); problem != nil {
			f.fail(problem)
			break
		}
		f.add(root, "")
	}
	f.Skipped = KindsOf(f.Others)
	if f.unlisted > 0 {
		f.Errors = append(f.Errors, fmt.Errorf("%s: %d more errors are not listed", f.name, f.unlisted))
	}
	if len(f.Documents)+len(f.Others)+len(f.Errors) == 0 {
		f.Errors = append(f.Errors, fmt.Errorf("%s: %w", f.name, ErrEmpty))
	}
	return f.Result
}

func (f *file) fail(p *fileError) {
	if len(f.Errors) == maxErrors {
		f.unlisted++
		return
	}
	p.File = f.name
	f.Errors = append(f.Errors, p)
}

// add takes one document or list item. The items of a typed list may omit their kind.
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
	kind := cmp.Or(scalarAt(root, "kind"), impliedKind)
	switch items := child(root, "items"); {
	case kind == v1alpha1.ClusterServiceVersionKind:
		f.addCSV(root)
	case strings.HasSuffix(kind, "List") && items != nil:
		f.add(items, strings.TrimSuffix(kind, "List"))
	case resemblesCSV(root, kind):
		f.fail(&fileError{Line: root.Line, Field: "kind", Message: fmt.Sprintf(
			"is %.60q, but the document looks like a CSV; set it to %s", kind, v1alpha1.ClusterServiceVersionKind)})
	default:
		f.Others = append(f.Others, Object{File: f.name, Line: root.Line, APIVersion: scalarAt(root, "apiVersion"), Kind: kind, root: root})
	}
}

// resemblesCSV catches a CSV with a mistyped or truncated kind, which must not be skipped as another kind.
func resemblesCSV(root *yaml.Node, kind string) bool {
	if child(child(child(child(root, "spec"), "install"), "spec"), "deployments") != nil {
		return true
	}
	return strings.HasPrefix(scalarAt(root, "apiVersion"), v1alpha1.GroupName) &&
		strings.HasPrefix(strings.ToLower(v1alpha1.ClusterServiceVersionKind), strings.ToLower(kind))
}

// KindsOf names the first few kinds among objects, each once.
func KindsOf(objects []Object) []string {
	var kinds []string
	for _, o := range objects {
		kind := cmp.Or(text.Line(o.Kind, 63), "a document without a kind")
		if len(kinds) < maxKinds && !slices.Contains(kinds, kind) {
			kinds = append(kinds, kind)
		}
	}
	return kinds
}

func (f *file) addCSV(root *yaml.Node) {
	csv := &v1alpha1.ClusterServiceVersion{}
	filler := &filler{subject: "a CSV", isCSV: true}
	problem := filler.fill(reflect.ValueOf(csv).Elem(), root, "")
	copied := isCopy(csv, root)
	if problem == nil {
		filler.correct(csv, root)
		problem = validate(csv, root)
	}
	if problem != nil {
		f.fail(problem)
		return
	}
	applyDefaults(csv)
	f.Documents = append(f.Documents, Document{
		CSV: csv, Warnings: filler.warnings(f.name), Defects: defectsOf(csv, root).render(f.name, false), Copy: copied,
	})
}

const maxNotes = 50

// notes collects the warnings about one document. A warning that repeats across list items is listed once.
type notes struct {
	first   []fileError
	repeats []int
	index   map[string]int
	// total counts the warnings in first and their repeats. unlisted counts the warnings that did not fit.
	total, unlisted int
}

var listIndex = regexp.MustCompile(`\[\d+\]`)

func (n *notes) full() bool { return len(n.first) == maxNotes || n.total >= 20*maxNotes }

func (n *notes) add(line int, field, message string) {
	if n.full() {
		n.unlisted++
		return
	}
	n.total++
	kind := listIndex.ReplaceAllString(field, "[]") + message
	if at, seen := n.index[kind]; seen {
		n.repeats[at]++
		return
	}
	if n.index == nil {
		n.index = map[string]int{}
	}
	n.index[kind] = len(n.first)
	n.first = append(n.first, fileError{Line: line, Field: field, Message: message})
	n.repeats = append(n.repeats, 0)
}

func (n *notes) render(file string, cosmetic bool) []Warning {
	var warnings []Warning
	for i, p := range n.first {
		p.File = file
		if n.repeats[i] > 0 {
			p.Message += fmt.Sprintf(" (and in %d more list items)", n.repeats[i])
		}
		warnings = append(warnings, Warning{p.Error(), cosmetic})
	}
	if n.unlisted > 0 {
		warnings = append(warnings, Warning{fmt.Sprintf("%s: %d more warnings are not listed", file, n.unlisted), cosmetic})
	}
	return warnings
}
