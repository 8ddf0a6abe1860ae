// Package component describes what a ClusterServiceVersion (CSV) should be: a manifest, and options that change it.
// It does no I/O. Package controller enforces the result.
package component

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"

	"github.com/psm-project/psm/pkg/internal/decode"
)

// Manifest is one validated CSV. It never changes, so it may be shared.
type Manifest struct {
	source   string
	warnings []string
	csv      *v1alpha1.ClusterServiceVersion
}

// Parse reads the one CSV in data, which is YAML or JSON, and applies options to it.
// It skips documents of other kinds. Errors and warnings name source as the file.
func Parse(source string, data []byte, options ...Option) (*Manifest, error) {
	result := decode.File(source, data)
	if len(result.Errors) > 0 {
		return nil, errors.Join(result.Errors...)
	}
	if len(result.Documents) != 1 {
		found := append([]string{fmt.Sprintf("%d CSVs", len(result.Documents))}, result.Skipped...)
		return nil, fmt.Errorf("%s: expected one ClusterServiceVersion, found %s", source, strings.Join(found, ", "))
	}
	document := result.Documents[0]
	m := &Manifest{source: source, warnings: decode.Texts(document.Warnings), csv: document.CSV}
	var err error
	if m.csv, err = m.Desired(options...); err != nil {
		return nil, err
	}
	return m, nil
}

// Source is the name that Parse was given.
func (m *Manifest) Source() string { return m.source }

// Warnings lists what Parse corrected or dropped.
func (m *Manifest) Warnings() []string { return slices.Clone(m.warnings) }

// Desired returns a new copy of the CSV with options applied in order.
func (m *Manifest) Desired(options ...Option) (*v1alpha1.ClusterServiceVersion, error) {
	csv := m.csv.DeepCopy()
	for _, option := range options {
		if err := option(csv); err != nil {
			return nil, fmt.Errorf("%s: %w", m.source, err)
		}
	}
	return csv, nil
}
