package bundle

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"

	jsonpatch "github.com/evanphx/json-patch/v5"
	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/yaml"

	api "github.com/psm-project/psm/pkg/api/v1alpha1"
	"github.com/psm-project/psm/pkg/internal/decode"
)

// Patch changes objects of a bundle.
type Patch = api.Patch

// Target selects the objects that a Patch changes.
type Target = api.PatchTarget

func selects(t Target, kind schema.GroupVersionKind, name string) bool {
	matches := func(wanted, actual string) bool { return wanted == "" || wanted == actual }
	return t.Kind == kind.Kind && matches(t.Group, kind.Group) && matches(t.Version, kind.Version) && matches(t.Name, name)
}

// maxBytesPatched bounds the time that a bundle's patches take, since each operation parses its whole manifest.
const maxBytesPatched = 128 << 20

type edit func(manifest []byte) ([]byte, error)

// compile leaves the parsers' messages out of its errors, because they may quote a Secret's value.
func compile(p Patch) ([]edit, error) {
	if p.Target.Kind == "" {
		return nil, errors.New("has no target.kind; name the kind to patch")
	}
	body := bytes.TrimSpace(p.Patch)
	var asText string
	if json.Unmarshal(body, &asText) == nil {
		if !decode.WithinLimits([]byte(asText)) {
			return nil, errors.New("has a patch whose text is not valid YAML or JSON, or is past the limits on a file; check its indentation, quotes and aliases")
		}
		var err error
		if body, err = yaml.YAMLToJSON([]byte(asText)); err != nil {
			return nil, errors.New("has a patch whose text is not valid YAML or JSON; check its indentation and quotes")
		}
	}
	if bytes.HasPrefix(body, []byte("{")) {
		return []edit{func(manifest []byte) ([]byte, error) { return jsonpatch.MergePatch(manifest, body) }}, nil
	}
	operations, err := jsonpatch.DecodePatch(body)
	if err != nil || len(operations) == 0 {
		return nil, errors.New("has no valid patch; write a mapping to merge, or a list of operations, each with op, path and its value or from")
	}
	var steps []edit
	for _, operation := range operations {
		if pointer, _ := operation.Path(); strings.Count(pointer, "/") > decode.MaxDepth { // DecodePatch has checked the path
			return nil, fmt.Errorf("has a path deeper than the limit of %d levels; shorten the path", decode.MaxDepth)
		}
		steps = append(steps, func(manifest []byte) ([]byte, error) { return applyOperation(operation, manifest) })
	}
	return steps, nil
}

// applyOperation creates the missing parents of an added value, since an empty parent such as "labels: {}" is gone by now.
func applyOperation(operation jsonpatch.Operation, manifest []byte) ([]byte, error) {
	patch, options := jsonpatch.Patch{operation}, jsonpatch.NewApplyOptions()
	changed, err := patch.ApplyWithOptions(manifest, options)
	if err == nil || operation.Kind() != "add" {
		return changed, err
	}
	pointer, _ := operation.Path()
	if err := checkIndexes(manifest, pointer); err != nil {
		return nil, err
	}
	options.EnsurePathExistsOnAdd = true
	return patch.ApplyWithOptions(manifest, options)
}

// checkIndexes refuses an index past the end of its list. EnsurePathExistsOnAdd would fill the gap with nulls, however long it is.
func checkIndexes(manifest []byte, pointer string) error {
	var value any
	if err := json.Unmarshal(manifest, &value); err != nil {
		return err
	}
	unescape := strings.NewReplacer("~1", "/", "~0", "~")
	for _, key := range strings.Split(pointer, "/")[1:] {
		if mapping, ok := value.(map[string]any); ok {
			value = mapping[unescape.Replace(key)]
			continue
		}
		list, _ := value.([]any)
		index, err := strconv.Atoi(key)
		switch {
		case errors.Is(err, strconv.ErrSyntax), index == len(list):
			value = nil
		case index > len(list), index < -max(len(list), 1):
			return fmt.Errorf("the index %.20s is outside its list, which has the length %d; write - to append", key, len(list))
		case len(list) > 0:
			value = list[(index+len(list))%len(list)] // a negative index counts from the end
		}
	}
	return nil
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
	steps, err := compile(patch)
	if err != nil {
		return err
	}
	if selects(patch.Target, r.csv.CSV.GroupVersionKind(), r.csv.CSV.Name) {
		return r.editCSV(steps...)
	}
	matched := false
	for i, m := range r.shipped {
		if selects(patch.Target, m.GroupVersionKind(), m.GetName()) {
			matched = true
			if r.shipped[i], err = r.editManifest(m, steps); err != nil {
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
func (r *reader) edited(file string, fields any, steps []edit) (decode.Result, error) {
	data, err := json.Marshal(fields)
	for i := 0; err == nil && i < len(steps); i++ {
		switch r.bytesPatched += len(data); {
		case len(data) > decode.MaxFileBytes:
			err = fmt.Errorf("it grows past the limit of %d MiB; copy less", decode.MaxFileBytes>>20)
		case r.bytesPatched > maxBytesPatched:
			err = fmt.Errorf("the operations have gone through more than the limit of %d MiB; use fewer, or a merge patch", maxBytesPatched>>20)
		default:
			data, err = steps[i](data)
		}
	}
	if err != nil {
		return decode.Result{}, fmt.Errorf("cannot patch %s: %.300w", file, err)
	}
	result := decode.Value(file+", once changed", data)
	return result, errors.Join(result.Errors...)
}

func (r *reader) editCSV(steps ...edit) error {
	withoutStatus := struct {
		*v1alpha1.ClusterServiceVersion
		Status *struct{} `json:"status,omitempty"`
	}{ClusterServiceVersion: r.csv.CSV}
	result, err := r.edited(r.csvFile, withoutStatus, steps)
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

func (r *reader) editManifest(m *manifest, steps []edit) (*manifest, error) {
	result, err := r.edited(m.file, m.Object, steps)
	if err == nil {
		err = r.grow(decode.Size{Values: result.Size.Values - m.size.Values, Bytes: result.Size.Bytes - m.size.Bytes})
	}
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
