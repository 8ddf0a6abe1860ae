package apply

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"reflect"
	"slices"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/psm-project/psm/pkg/internal/crd"
	"github.com/psm-project/psm/pkg/internal/desired"
	"github.com/psm-project/psm/pkg/internal/drift"
	"github.com/psm-project/psm/pkg/internal/kube"
)

// Unestablished says why a CRD is not served yet. It is empty once that is.
func (a *Objects) Unestablished(ctx context.Context, crd desired.Ref) (string, error) {
	var live apiextensionsv1.CustomResourceDefinition
	if err := a.Client.Get(ctx, crd.Key(), &live); err != nil {
		return "", wrap("read", crd, err)
	}
	why := fmt.Sprintf("%s is not established yet", crd)
	for _, c := range live.Status.Conditions {
		switch {
		case c.Type == apiextensionsv1.Established && c.Status == apiextensionsv1.ConditionTrue:
			return "", nil
		case c.Type == apiextensionsv1.NamesAccepted && c.Status == apiextensionsv1.ConditionFalse:
			why += ": " + c.Message
		}
	}
	return why, nil
}

// CRDTarget is what the decision on a CRD needs besides the CRD itself.
type CRDTarget struct {
	crd.Rollout
	// Revision ships the CRD. Newer is the revision that psm has gone back from, or nil.
	Revision, Newer *desired.Revision
	// Offered is set while Revision is not in force. Installed is then the one that is, or nil.
	Offered   bool
	Installed *desired.Revision
}

// shippedCRD decodes a revision's CRD, with the conversion that its CSV declares. It returns nil if there is no such revision or CRD.
func shippedCRD(revision *desired.Revision, ref desired.Ref) (*crd.CRD, error) {
	object := revision.Object(ref)
	if object == nil {
		return nil, nil
	}
	data, err := object.JSON()
	if err != nil {
		return nil, err
	}
	return decodeCRD(data, revision)
}

func decodeCRD(data []byte, revision *desired.Revision) (*crd.CRD, error) {
	shipped := &crd.CRD{}
	if err := json.Unmarshal(data, shipped); err != nil {
		return nil, fmt.Errorf("decode a CRD of %s: %w", revision.CSV.Name, err)
	}
	shipped.Spec.Conversion = cmp.Or(crd.DeclaredConversion(revision.CSV, shipped.Name), shipped.Spec.Conversion)
	return shipped, nil
}

func crdChange(t ObjectTarget, live *unstructured.Unstructured, fields manifest) (c crd.Change, _ error) {
	data, err := json.Marshal(fields)
	if err != nil {
		return c, err
	}
	var wantedErr, newerErr, installedErr error
	c.Rollout, c.Offered = t.CRD.Rollout, t.CRD.Offered
	c.Wanted, wantedErr = decodeCRD(data, t.CRD.Revision)
	c.Newer, newerErr = shippedCRD(t.CRD.Newer, t.Ref)
	c.Installed, installedErr = shippedCRD(t.CRD.Installed, t.Ref)
	if err := cmp.Or(wantedErr, newerErr, installedErr); err != nil || live == nil {
		return c, err
	}
	c.Live = &crd.CRD{}
	if data, err = live.MarshalJSON(); err == nil {
		err = json.Unmarshal(data, c.Live)
	}
	c.OwnsWebhook = slices.Contains(drift.Owners(live.GetManagedFields(), "spec", "conversion", "strategy"), t.Manager)
	if service := crd.WebhookService(c.Live); service != nil && service.Namespace == t.CRD.Revision.CSV.Namespace {
		c.OwnsWebhook = c.OwnsWebhook || slices.ContainsFunc(t.CRD.Revision.Version().Deployments, func(d string) bool { return crd.ServiceOf(d) == service.Name })
	}
	return c, err
}

// configureCRD puts the versions and the conversion that package crd decides on into the manifest.
func (a *Objects) configureCRD(ctx context.Context, t ObjectTarget, live *unstructured.Unstructured, fields manifest, c *configuration) error {
	change, err := crdChange(t, live, fields)
	if err != nil {
		return wrap("decode", t.Ref, err)
	}
	c.crd, err = crd.Decide(change, func(version string, visit func(*unstructured.Unstructured)) error {
		resource := schema.GroupVersionResource{Group: change.Live.Spec.Group, Version: version, Resource: change.Live.Spec.Names.Plural}
		return a.Client.EachCustomResource(ctx, resource, func(object *unstructured.Unstructured) error { visit(object); return nil })
	})
	if err != nil {
		return wrap("list the objects of", t.Ref, err)
	}
	decided := c.crd.CRD.Spec
	c.needsLive, c.provisional = true, !reflect.DeepEqual(decided, change.Wanted.Spec)
	if c.crd.ResetsConversion {
		if c.replacement, err = withoutConversion(live, decided.Versions); err != nil {
			return err
		}
	}
	var spec manifest
	err = json.Unmarshal(fields["spec"], &spec)
	if err == nil && c.provisional {
		spec["versions"], err = json.Marshal(decided.Versions)
	}
	if delete(spec, "conversion"); err == nil && decided.Conversion != nil {
		spec["conversion"], err = json.Marshal(decided.Conversion)
	}
	if err == nil {
		fields["spec"], err = json.Marshal(spec)
	}
	return wrap("encode", t.Ref, err)
}

// withoutConversion turns the webhook off in the same write that sets the versions, so that none is served unconverted for a moment.
func withoutConversion(live metav1.Object, versions []apiextensionsv1.CustomResourceDefinitionVersion) ([]byte, error) {
	return mergePatch(live, map[string]any{"versions": versions, "conversion": map[string]any{"strategy": apiextensionsv1.NoneConverter, "webhook": nil}})
}

// foreignCRDDifference reports how the owner of a CRD that psm only shares has changed its versions. It returns nil if they are the release's.
func foreignCRDDifference(t ObjectTarget, live *unstructured.Unstructured) (*drift.Report, error) {
	wanted, err := t.Manifest()
	if err != nil {
		return nil, err
	}
	type versions struct {
		Spec struct {
			Versions []apiextensionsv1.CustomResourceDefinitionVersion `json:"versions"`
		} `json:"spec"`
	}
	if equality.Semantic.DeepEqual(kube.Fields[versions](wanted), kube.Fields[versions](live)) {
		return nil, nil
	}
	after := live.DeepCopy()
	shipped, _, _ := unstructured.NestedSlice(wanted.Object, "spec", "versions")
	err = unstructured.SetNestedSlice(after.Object, shipped, "spec", "versions")
	return drift.CompareObjects(live, after, t.Manager), err
}

// Webhook says what becomes of a conversion webhook while a CRD is prepared to outlive its operator.
type Webhook bool

// The webhook stays for as long as the operator runs.
const (
	KeepWebhook   Webhook = true
	RemoveWebhook Webhook = false
)

// RetainCRD has a CRD whose operator goes accept no write that loses a field.
func RetainCRD(ctx context.Context, c *kube.Client, ref desired.Ref, namespace string, webhook Webhook) error {
	live := &crd.CRD{}
	if found, err := c.Find(ctx, ref.Key(), live); !found {
		return wrap("read", ref, err)
	}
	retained := crd.Retained(live, namespace)
	if retained == nil {
		return nil
	}
	patch, err := withoutConversion(live, retained.Spec.Versions)
	if webhook == KeepWebhook {
		patch, err = mergePatch(live, map[string]any{"versions": retained.Spec.Versions})
	}
	if err == nil {
		err = c.Patch(ctx, kube.Metadata(kube.CRDKind, ref.Key()), client.RawPatch(types.MergePatchType, patch))
	}
	if kube.IsStale(err) {
		return ErrStale
	}
	return wrap("patch", ref, err)
}
