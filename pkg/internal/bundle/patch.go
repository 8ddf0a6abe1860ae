package bundle

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"

	jsonpatch "github.com/evanphx/json-patch/v5"
	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/yaml"

	"github.com/psm-project/psm/pkg/internal/decode"
)

// Patch changes the shipped manifests that its target selects.
type Patch struct {
	Target Target `json:"target"`
	// Patch is a list for a JSON patch, a mapping for a JSON merge patch, or a string with either as YAML.
	Patch json.RawMessage `json:"patch"`
}

// Target selects manifests. Kind is required, and any other field that is empty matches all.
type Target struct {
	Group   string `json:"group,omitempty"`
	Version string `json:"version,omitempty"`
	Kind    string `json:"kind"`
	Name    string `json:"name,omitempty"`
}

func (t Target) selects(kind schema.GroupVersionKind, name string) bool {
	matches := func(wanted, actual string) bool { return wanted == "" || wanted == actual }
	return t.Kind == kind.Kind && matches(t.Group, kind.Group) && matches(t.Version, kind.Version) && matches(t.Name, name)
}

type edit func(manifest []byte) ([]byte, error)

// compile leaves the parsers' messages out of its errors, because they may quote a Secret's value.
func (p Patch) compile() (edit, error) {
	if p.Target.Kind == "" {
		return nil, errors.New("has no target.kind; name the kind to patch")
	}
	body := bytes.TrimSpace(p.Patch)
	var asText string
	if json.Unmarshal(body, &asText) == nil {
		var err error
		if body, err = yaml.YAMLToJSON([]byte(asText)); err != nil {
			return nil, errors.New("has a patch whose text is not valid YAML or JSON; check its indentation and quotes")
		}
	}
	if bytes.HasPrefix(body, []byte("{")) {
		return func(manifest []byte) ([]byte, error) { return jsonpatch.MergePatch(manifest, body) }, nil
	}
	operations, err := jsonpatch.DecodePatch(body)
	if err != nil || len(operations) == 0 {
		return nil, errors.New("has no valid patch; write a mapping to merge, or a list of operations, each with op, path and its value or from")
	}
	options := jsonpatch.NewApplyOptions()
	options.EnsurePathExistsOnAdd = true // an empty parent, such as "labels: {}", is gone by now
	options.AccumulatedCopySizeLimit = decode.MaxFileBytes
	return func(manifest []byte) ([]byte, error) { return operations.ApplyWithOptions(manifest, options) }, nil
}

func (r *reader) applyPatches() error {
	for i, patch := range r.options.Patches {
		if err := r.applyPatch(patch); err != nil {
			return fmt.Errorf("%s: spec.patches[%d]: %w", r.source, i, err)
		}
	}
	return nil
}

func (r *reader) applyPatch(patch Patch) error {
	change, err := patch.compile()
	if err != nil {
		return err
	}
	if patch.Target.selects(r.csv.CSV.GroupVersionKind(), r.csv.CSV.Name) {
		return r.editCSV(change)
	}
	matched := false
	for i, m := range r.shipped {
		if patch.Target.selects(m.GroupVersionKind(), m.GetName()) {
			matched = true
			if r.shipped[i], err = r.editManifest(m, change); err != nil {
				return err
			}
		}
	}
	if !matched {
		return errors.New("its target matches none of the bundle's manifests; check the kind and the name")
	}
	return nil
}

// edited decodes the result of an edit like any file, so that the result gets the same checks and defaults.
func edited(file string, fields any, change edit) (decode.Result, error) {
	data, err := json.Marshal(fields)
	if err == nil {
		data, err = change(data)
	}
	if err != nil {
		return decode.Result{}, fmt.Errorf("cannot patch %s: %.300w", file, err)
	}
	result := decode.Value(file+", once changed", data)
	return result, errors.Join(result.Errors...)
}

func (r *reader) editCSV(change edit) error {
	withoutStatus := struct {
		*v1alpha1.ClusterServiceVersion
		Status *struct{} `json:"status,omitempty"`
	}{ClusterServiceVersion: r.csv.CSV}
	result, err := edited(r.csvFile, withoutStatus, change)
	if err != nil {
		return err
	}
	if len(result.Documents) != 1 {
		return fmt.Errorf("%s is no longer a ClusterServiceVersion; leave its kind as it is", r.csvFile)
	}
	r.csv = &result.Documents[0]
	r.warnings = append(r.warnings, r.csv.Warnings...)
	return nil
}

func (r *reader) editManifest(m *manifest, change edit) (*manifest, error) {
	result, err := edited(m.file, m.Object, change)
	if err != nil {
		return nil, err
	}
	if len(result.Others) == 1 && result.Others[0].Kind == m.GetKind() {
		changed, err := r.manifestOf(result.Others[0])
		if changed != nil {
			changed.file = m.file
		}
		if changed != nil || err != nil {
			return changed, err
		}
	}
	return nil, fmt.Errorf("%s is no longer a %s; leave its kind and group as they are", m.file, m.GetKind())
}
