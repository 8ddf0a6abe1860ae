package catalog

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/psm-project/psm/pkg/internal/channel"
	"github.com/psm-project/psm/pkg/internal/text"
)

const (
	schemaPackage      = "olm.package"
	schemaChannel      = "olm.channel"
	schemaBundle       = "olm.bundle"
	schemaDeprecations = "olm.deprecations"

	maxMessageLength = 1000
	// overhead estimates the memory of a kept item beside its strings, and smallOverhead that of an item in a list.
	overhead, smallOverhead = 400, 64
)

// document has the fields of all four schemas that choosing a release needs.
type document struct {
	Schema         string     `json:"schema"         yaml:"schema"`
	Package        string     `json:"package"        yaml:"package"`
	Name           string     `json:"name"           yaml:"name"`
	DefaultChannel string     `json:"defaultChannel" yaml:"defaultChannel"`
	Image          string     `json:"image"          yaml:"image"`
	Entries        []entry    `json:"entries"        yaml:"entries"`
	Properties     []property `json:"properties"     yaml:"properties"`
}

// entry belongs to an olm.channel, or with Reference and Message to an olm.deprecations.
type entry struct {
	Name      string    `json:"name"      yaml:"name"`
	Replaces  string    `json:"replaces"  yaml:"replaces"`
	Skips     []string  `json:"skips"     yaml:"skips"`
	SkipRange string    `json:"skipRange" yaml:"skipRange"`
	Reference reference `json:"reference" yaml:"reference"`
	Message   string    `json:"message"   yaml:"message"`
}

type reference struct {
	Schema string `json:"schema" yaml:"schema"`
	Name   string `json:"name"   yaml:"name"`
}

type property struct {
	Type  string `json:"type"  yaml:"type"`
	Value value  `json:"value" yaml:"value"`
}

// value is decoded only once its property's type is known.
type value struct {
	json []byte
	yaml *yaml.Node
}

// UnmarshalJSON is part of json.Unmarshaler.
func (v *value) UnmarshalJSON(data []byte) error {
	v.json = bytes.Clone(data)
	return nil
}

// UnmarshalYAML is part of yaml.Unmarshaler.
func (v *value) UnmarshalYAML(n *yaml.Node) error {
	v.yaml = n
	return nil
}

func valueAs[T any](v value) (decoded T, err error) {
	switch {
	case v.yaml != nil:
		if v.yaml.Decode(&decoded) != nil {
			err = errors.New("a field is repeated or has the wrong type")
		}
	case v.json != nil:
		err = explainJSON(json.Unmarshal(v.json, &decoded))
	}
	return decoded, err
}

// part is what one file adds to a catalog.
type part struct {
	// packages, channels and deprecations have no properties.
	packages, channels, deprecations []*document
	releases                         []*channel.Release
	failures                         []failure
	// objects are the manifests of the parser's wanted release, sorted.
	objects [][]byte
	// patterns are the lines of an .indexignore.
	patterns []string
}

// failure is a piece of a file that cannot be read.
type failure struct {
	// packageName is empty if the piece does not tell.
	packageName, message string
	extent               extent
}

// extent says what a failure may have hidden.
type extent int

const (
	otherDocument extent = iota
	catalogDocument
	restOfFile
)

func (f *fileParser) addFailure(found failure) {
	found.message = strings.Clone(text.Line(found.message, maxMessageLength))
	f.failures, f.stop = append(f.failures, found), cmp.Or(f.stop, f.keep(overhead+len(found.packageName)+len(found.message)))
}

// add keeps a document of a known schema. cause is set if a field had the wrong type.
func (f *fileParser) add(where string, d *document, cause error) {
	switch d.Schema {
	case schemaPackage:
		d.Package = d.Name
	case schemaChannel, schemaBundle, schemaDeprecations:
	case "":
		if d.DefaultChannel != "" {
			d.Package = d.Name
		} else if len(d.Entries)+len(d.Properties) == 0 {
			return // some other file, such as a manifest
		}
		cause = errors.New("has no schema; check that the file is complete")
	default:
		return
	}
	switch {
	case cause != nil:
	case d.Package == "":
		cause = errors.New("names no package")
	case d.Name == "" && d.Schema != schemaDeprecations:
		cause = errors.New("has no name")
	case d.Schema == schemaBundle:
		cause = f.addRelease(d)
	default:
		f.addListing(d)
	}
	if cause != nil {
		f.addFailure(failure{d.Package, where + ": " + cause.Error(), catalogDocument})
	}
}

// addListing keeps a package, a channel or deprecations, in a form that does not depend on the order of its lists.
func (f *fileParser) addListing(d *document) {
	d.Properties, d.Image = nil, ""
	size := overhead + len(d.Package) + len(d.Name) + len(d.DefaultChannel)
	for i := range d.Entries {
		e := &d.Entries[i]
		e.Skips, e.Message = sortedSet(e.Skips, strings.Compare), strings.Clone(text.Line(e.Message, maxMessageLength))
		size += overhead/2 + len(e.Name) + len(e.Replaces) + len(e.SkipRange) + len(e.Message) + len(e.Reference.Schema) + len(e.Reference.Name)
		for _, skipped := range e.Skips {
			size += smallOverhead/4 + len(skipped)
		}
	}
	slices.SortStableFunc(d.Entries, func(a, b entry) int { return cmp.Compare(a.Name, b.Name) })
	f.stop = cmp.Or(f.stop, f.keep(size))
	switch d.Schema {
	case schemaPackage:
		f.packages = append(f.packages, d)
	case schemaChannel:
		f.channels = append(f.channels, d)
	default:
		f.deprecations = append(f.deprecations, d)
	}
}

func (f *fileParser) addRelease(d *document) error {
	b := &releaseBuilder{Release: channel.Release{Package: d.Package, Name: d.Name, Image: d.Image}}
	for _, p := range d.Properties {
		if err := b.addProperty(p); err != nil {
			return fmt.Errorf("the property %.40s of the bundle %.100s: %w", p.Type, d.Name, err)
		}
	}
	return f.finishRelease(b)
}

func (f *fileParser) finishRelease(b *releaseBuilder) error {
	release, size, err := b.finish()
	if err != nil {
		return fmt.Errorf("the bundle %.100s %w", b.Name, err)
	}
	if f.wanted != nil && f.wanted.Package == b.Package && f.wanted.Name == b.Name {
		objects := sortedSet(b.objects, bytes.Compare)
		if f.objects != nil && !slices.EqualFunc(f.objects, objects, bytes.Equal) {
			return fmt.Errorf("the bundle %.100s is there twice, with different manifests", b.Name)
		}
		for _, object := range objects {
			size += len(object)
		}
		f.objects = objects
	}
	f.releases, f.stop = append(f.releases, release), cmp.Or(f.stop, f.keep(size))
	return nil
}

// sortedSet sorts items in place and drops repeats. An empty list becomes nil.
func sortedSet[T any](items []T, order func(a, b T) int) []T {
	if len(items) == 0 {
		return nil
	}
	slices.SortFunc(items, order)
	return slices.CompactFunc(items, func(a, b T) bool { return order(a, b) == 0 })
}
