package apply

import (
	"cmp"
	"context"
	"encoding/json"
	"maps"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	"github.com/psm-project/psm/pkg/component"
	"github.com/psm-project/psm/pkg/internal/crd"
	"github.com/psm-project/psm/pkg/internal/drift"
	"github.com/psm-project/psm/pkg/internal/kube"
	"github.com/psm-project/psm/pkg/internal/text"
)

// configuration is what psm sends for one object.
type configuration struct {
	// apply is the server-side apply.
	apply []byte
	// replacement, unless nil, is a merge patch that goes first. It removes fields that others own, which an apply cannot.
	replacement []byte
	// preview, unless nil, is a merge patch with the effect of both writes. A dry run cannot show one write on top of another.
	preview []byte
	// recreates is set if the live object must be deleted first.
	recreates bool
	// dropped has the paths of the fields that the cluster's API lacks.
	dropped []string
	// labels and annotations are those in the apply.
	labels, annotations map[string]string
	// needsLive is set if the live object has a say in the configuration, so that no repair may go without reading it.
	needsLive bool
	// crd is the decision on a CRD, and provisional set if that is not the release's own CRD.
	crd         crd.Decision
	provisional bool
}

// manifest is an object's JSON by its top-level fields, which spares decoding a megabyte of schema.
type manifest map[string]json.RawMessage

// configure builds what to send. live is nil for an object that is missing or has not been read.
func (a *Objects) configure(ctx context.Context, t ObjectTarget, live *unstructured.Unstructured) (*configuration, error) {
	data, err := t.JSON()
	if err == nil && live != nil && len(t.Ignore) > 0 {
		data, err = keepIgnored(data, live, t.Ignore)
	}
	var fields manifest
	var metadata metav1.ObjectMeta
	if err := cmp.Or(err, json.Unmarshal(data, &fields), json.Unmarshal(fields["metadata"], &metadata)); err != nil {
		return nil, wrap("decode", t.Ref, err)
	}
	c := &configuration{needsLive: len(t.Ignore) > 0}
	switch t.GroupVersionKind() {
	case kube.CRDKind:
		err = a.configureCRD(ctx, t, live, fields, c)
	case kube.SecretKind, kube.ConfigMapKind:
		err = c.keepFilledKeys(fields, live, t.Manager)
	}
	if err != nil {
		return nil, err
	}

	metav1.SetMetaDataLabel(&metadata, component.LabelManaged, t.Label)
	if t.Owner != nil {
		metadata.OwnerReferences = []metav1.OwnerReference{*t.Owner}
	}
	if live != nil {
		leaveKeysOfOtherComponents(&metadata, live, t.Manager)
	}
	c.labels, c.annotations = metadata.Labels, metadata.Annotations
	return c, wrap("encode", t.Ref, c.encode(t, fields, metadata, live))
}

func (c *configuration) encode(t ObjectTarget, fields manifest, metadata metav1.ObjectMeta, live *unstructured.Unstructured) error {
	if live != nil && t.GroupVersionKind() == kube.ServiceKind {
		data, err := fields.with(metadata)
		if err == nil {
			err = c.replacePorts(data, live, t.Manager)
		}
		if err != nil {
			return err
		}
	}
	if live != nil && c.needsLive && c.replacement == nil {
		metadata.ResourceVersion = live.GetResourceVersion()
	}
	data, err := fields.with(metadata)
	c.apply = text.JSONAsYAML(data)
	return err
}

func (m manifest) with(metadata metav1.ObjectMeta) (_ []byte, err error) {
	if m["metadata"], err = json.Marshal(metadata); err != nil {
		return nil, err
	}
	return json.Marshal(m)
}

// asNew decodes the apply, without its condition on the live object.
func (c *configuration) asNew() (*unstructured.Unstructured, error) {
	object := &unstructured.Unstructured{}
	err := yaml.Unmarshal(c.apply, object)
	object.SetResourceVersion("")
	return object, err
}

func (c *configuration) set(object *unstructured.Unstructured) error {
	data, err := object.MarshalJSON()
	c.apply = text.JSONAsYAML(data)
	return err
}

func keepIgnored(data []byte, live *unstructured.Unstructured, ignored []drift.Pointer) ([]byte, error) {
	wanted := &unstructured.Unstructured{}
	if err := wanted.UnmarshalJSON(data); err != nil {
		return nil, err
	}
	return json.Marshal(drift.Document(wanted.Object).Keep(live.Object, ignored))
}

// keepFilledKeys leaves a key that the bundle ships empty to whoever has filled it in.
func (c *configuration) keepFilledKeys(fields manifest, live *unstructured.Unstructured, manager string) (err error) {
	for _, field := range []string{"data", "binaryData"} {
		var values map[string]string
		if json.Unmarshal(fields[field], &values) != nil {
			continue // the field is absent, or the server names its fault
		}
		maps.DeleteFunc(values, func(key, value string) bool {
			c.needsLive = c.needsLive || value == ""
			if value != "" || live == nil {
				return false
			}
			// A value that psm has applied is an earlier release's.
			filled, _, _ := unstructured.NestedString(live.Object, field, key)
			writers := drift.Owners(live.GetManagedFields(), field, key)
			return filled != "" && !slices.Equal(writers, []string{manager})
		})
		if fields[field], err = json.Marshal(values); err != nil {
			return err
		}
	}
	return nil
}

// leaveKeysOfOtherComponents gives way on a label or an annotation that another bundle has applied with another value.
func leaveKeysOfOtherComponents(metadata *metav1.ObjectMeta, live *unstructured.Unstructured, manager string) {
	others := drift.OtherComponents(live.GetManagedFields(), manager)
	leave := func(field string, wanted, actual map[string]string) {
		maps.DeleteFunc(wanted, func(key, value string) bool {
			return key != component.LabelManaged && actual[key] != value &&
				slices.ContainsFunc(drift.Owners(live.GetManagedFields(), "metadata", field, key), func(owner string) bool { return slices.Contains(others, owner) })
		})
	}
	if len(others) > 0 {
		leave("labels", metadata.Labels, live.GetLabels())
		leave("annotations", metadata.Annotations, live.GetAnnotations())
	}
}

// mergePatch replaces fields of an object's spec, on the condition that the object has not changed. A nil value removes its field.
func mergePatch(live metav1.Object, spec map[string]any) ([]byte, error) {
	return json.Marshal(map[string]any{"metadata": metav1.ObjectMeta{ResourceVersion: live.GetResourceVersion()}, "spec": spec})
}
