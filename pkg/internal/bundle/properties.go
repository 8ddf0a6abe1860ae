package bundle

import (
	"bytes"
	"cmp"
	"encoding/json"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/psm-project/psm/pkg/internal/desired"
)

// properties lists what a catalog would say about the bundle, which an InstallPlan then writes to the CSV.
func (r *reader) properties(metadata Metadata) []desired.Property {
	csv := r.csv.CSV
	all := slices.Concat(metadata.Properties, r.declaredProperties(), r.apiProperties())
	all = append(all, newProperty("olm.package", map[string]string{"packageName": metadata.Package, "version": csv.Spec.Version.String()}))
	for _, dependency := range metadata.Dependencies {
		var value struct{ Group, Kind, Version, PackageName string }
		switch err := json.Unmarshal(dependency.Value, &value); {
		case err != nil: // the condition on dependencies reports this entry
		case dependency.Type == "olm.gvk":
			all = append(all, apiProperty("olm.gvk.required", value.Group, value.Kind, value.Version))
		case dependency.Type == "olm.package":
			all = append(all, newProperty("olm.package.required", map[string]string{"packageName": value.PackageName, "versionRange": value.Version}))
		case dependency.Type == "olm.constraint":
			all = append(all, desired.Property(dependency))
		}
	}
	for i, p := range all {
		all[i] = newProperty(p.Type, p.Value) // compact, so that equal values have equal bytes
	}
	return SortProperties(all)
}

// SortProperties sorts compact properties in place, and drops repeats.
func SortProperties(all []desired.Property) []desired.Property {
	order := func(a, b desired.Property) int {
		return cmp.Or(cmp.Compare(a.Type, b.Type), bytes.Compare(a.Value, b.Value))
	}
	slices.SortFunc(all, order)
	return slices.CompactFunc(all, func(a, b desired.Property) bool { return order(a, b) == 0 })
}

func (r *reader) declaredProperties() []desired.Property {
	var declared []desired.Property
	if written := r.csv.CSV.Annotations["olm.properties"]; written != "" && json.Unmarshal([]byte(written), &declared) != nil {
		r.warn(`%s: metadata.annotations.olm.properties: ignored, because it is no JSON list; write [{"type": "olm.maxOpenShiftVersion", "value": "4.18"}]`,
			r.csvFile)
		return nil
	}
	return declared
}

func (r *reader) apiProperties() []desired.Property {
	var all []desired.Property
	for _, m := range r.shipped {
		if m.GetKind() != kindCRD {
			continue
		}
		group, _, _ := unstructured.NestedString(m.Object, "spec", "group")
		kind, _, _ := unstructured.NestedString(m.Object, "spec", "names", "kind")
		for _, version := range mappingsAt(m.Object, "spec", "versions") {
			name, _ := version["name"].(string)
			all = append(all, apiProperty("olm.gvk", group, kind, name))
		}
	}
	spec := &r.csv.CSV.Spec
	for _, api := range spec.APIServiceDefinitions.Owned {
		all = append(all, apiProperty("olm.gvk", api.Group, api.Kind, api.Version))
	}
	for _, api := range spec.APIServiceDefinitions.Required {
		all = append(all, apiProperty("olm.gvk.required", api.Group, api.Kind, api.Version))
	}
	for _, crd := range spec.CustomResourceDefinitions.Required {
		_, group, _ := strings.Cut(crd.Name, ".")
		all = append(all, apiProperty("olm.gvk.required", group, crd.Kind, crd.Version))
	}
	return all
}

func apiProperty(propertyType, group, kind, version string) desired.Property {
	return newProperty(propertyType, map[string]string{"group": group, "kind": kind, "version": version})
}

func newProperty[T map[string]string | json.RawMessage](propertyType string, value T) desired.Property {
	data, _ := json.Marshal(value) // a raw value has been parsed before
	return desired.Property{Type: propertyType, Value: data}
}
