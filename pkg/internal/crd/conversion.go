package crd

import (
	"cmp"
	"slices"
	"strings"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/utils/ptr"
)

// ServiceOf names the Service that OLM creates for a Deployment's webhooks.
func ServiceOf(deployment string) string {
	return strings.ReplaceAll(deployment, ".", "-") + "-service"
}

// DeclaredConversion returns the conversion that OLM gives a CRD for a CSV, without the CA bundle, or nil.
// psm writes it along with the CRD, so that a write which needs converting fails until the webhook answers.
func DeclaredConversion(csv *v1alpha1.ClusterServiceVersion, crd string) *apiextensionsv1.CustomResourceConversion {
	for _, webhook := range slices.Backward(csv.Spec.WebhookDefinitions) {
		if webhook.Type != v1alpha1.ConversionWebhook || !slices.Contains(webhook.ConversionCRDs, crd) {
			continue
		}
		return &apiextensionsv1.CustomResourceConversion{Strategy: apiextensionsv1.WebhookConverter, Webhook: &apiextensionsv1.WebhookConversion{
			ConversionReviewVersions: webhook.AdmissionReviewVersions,
			ClientConfig: &apiextensionsv1.WebhookClientConfig{Service: &apiextensionsv1.ServiceReference{
				Namespace: csv.Namespace, Name: ServiceOf(webhook.DeploymentName),
				Path: new(ptr.Deref(webhook.WebhookPath, "/")), Port: new(cmp.Or(webhook.ContainerPort, 443)),
			}},
		}}
	}
	return nil
}

// WebhookService returns the Service of a CRD's conversion webhook, or nil.
func WebhookService(crd *CRD) *apiextensionsv1.ServiceReference {
	if !converts(crd) || crd.Spec.Conversion.Webhook == nil || crd.Spec.Conversion.Webhook.ClientConfig == nil {
		return nil
	}
	return crd.Spec.Conversion.Webhook.ClientConfig.Service
}

func converts(crd *CRD) bool {
	return crd.Spec.Conversion != nil && crd.Spec.Conversion.Strategy == apiextensionsv1.WebhookConverter
}

// conversion returns the conversion to apply, where nil leaves the live one alone, and whether the live webhook must go.
func (c Change) conversion() (_ *apiextensionsv1.CustomResourceConversion, reset bool) {
	switch {
	case c.OtherCSVConverts && WebhookService(c.Live) != nil:
		// OLM moves the webhook from one CSV to the next, and psm must not move it back.
		live := c.Live.Spec.Conversion.DeepCopy()
		live.Webhook.ClientConfig.CABundle = nil
		return live, false
	case converts(c.Wanted) || !converts(c.Live):
		return c.Wanted.Spec.Conversion.DeepCopy(), false
	}
	return nil, c.OwnsWebhook
}

// willConvert reports whether a webhook converts once the decision is written.
func (c Change) willConvert() bool {
	return c.endsConverted() || (c.OtherCSVConverts && converts(c.Live))
}

// endsConverted reports whether a webhook converts once the rollout has ended. Some operators set their webhook themselves.
func (c Change) endsConverted() bool {
	return converts(c.Wanted) || (converts(c.Live) && !c.OwnsWebhook && !c.OtherCSVConverts)
}

// Retained returns the form in which a CRD outlives the operator that ran in a namespace, or nil if the live form will do.
// Nothing converts any longer, so the CRD serves only the versions through which a write loses no field.
func Retained(live *CRD, namespace string) *CRD {
	service := WebhookService(live)
	if converts(live) && (service == nil || service.Namespace != namespace) {
		return nil
	}
	result := live.DeepCopy()
	result.Spec.Conversion = &apiextensionsv1.CustomResourceConversion{Strategy: apiextensionsv1.NoneConverter}
	changed := keepStoredFields(live, result) || converts(live)
	storage := storageOf(result)
	for i := range result.Spec.Versions {
		if v := &result.Spec.Versions[i]; v.Served && (lacksFields(v, storage) || lacksFields(storage, v)) {
			v.Served, storage.Served, changed = false, true, true
		}
	}
	if !changed {
		return nil
	}
	return result
}
