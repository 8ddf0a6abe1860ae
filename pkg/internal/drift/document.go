package drift

import (
	"bytes"
	"encoding/json"
	"fmt"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
)

// object and list are generic JSON values. Comparing JSON gives paths with the manifest's field names.
type (
	object = map[string]any
	list   = []any
)

// Document is the part of an object that psm may enforce, as JSON values: labels, annotations and content.
type Document object

type enforced[Spec any] struct {
	Metadata struct {
		Labels      map[string]string `json:"labels,omitempty"`
		Annotations map[string]string `json:"annotations,omitempty"`
	} `json:"metadata"`
	Spec Spec `json:"spec"`
}

// DocumentOf returns the enforced part of csv.
func DocumentOf(csv *v1alpha1.ClusterServiceVersion) (Document, error) {
	return newDocument(csv, &csv.Spec)
}

func (l *Live) document() (Document, error) {
	if l.undecodable {
		return newDocument(l.CSV, l.stored)
	}
	return DocumentOf(l.CSV)
}

func newDocument[Spec any](csv *v1alpha1.ClusterServiceVersion, spec Spec) (Document, error) {
	part := enforced[Spec]{Spec: spec}
	part.Metadata.Labels, part.Metadata.Annotations = csv.Labels, csv.Annotations
	data, err := json.Marshal(part)
	if err != nil {
		return nil, fmt.Errorf("encode CSV %s: %w", csv.Name, err)
	}
	var document Document
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber()
	return document, decoder.Decode(&document)
}

// namesOf returns the name of each item, or false unless every item has a unique name.
func namesOf(items list) ([]string, bool) {
	names := make([]string, len(items))
	seen := make(map[string]bool, len(items))
	for i, item := range items {
		names[i] = nameOf(item)
		if names[i] == "" || seen[names[i]] {
			return nil, false
		}
		seen[names[i]] = true
	}
	return names, true
}

func nameOf(item any) string {
	fields, _ := item.(object)
	name, _ := fields["name"].(string)
	return name
}

func itemNamed(items list, name string) any {
	for _, item := range items {
		if nameOf(item) == name {
			return item
		}
	}
	return nil
}
