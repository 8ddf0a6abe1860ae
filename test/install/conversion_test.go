package install

import (
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/psm-project/psm/test/fixture"
	"github.com/psm-project/psm/test/harness"
)

// installConverting runs psm for a lone CSV whose CRD has a conversion webhook. It returns the webhook's Service, which does not exist.
func installConverting(t *testing.T, components ...string) (*harness.World, *corev1.Service) {
	w := install(t, components...)
	bundle := fixture.NewBundle("widget", fixture.WithConversion())
	webhook := bundle.CRD.Spec.Conversion.Webhook.ClientConfig.Service
	webhook.Namespace = w.Namespace
	require.NoError(t, w.Cluster.InstallCRDs(bundle.CRD))
	w.WriteManifest(func(csv *fixture.CSV) { csv.Spec.CustomResourceDefinitions = bundle.CSV.Spec.CustomResourceDefinitions })
	w.RunPod("psm")
	w.AwaitInSync(fixture.Name)
	w.Install(fixture.Name)
	return w, &corev1.Service{ObjectMeta: w.Meta(webhook.Name), Spec: corev1.ServiceSpec{Ports: []corev1.ServicePort{{Port: 443}}}}
}

func TestTheNarrowRolesShowAWebhookWithoutItsService(t *testing.T) {
	w, service := installConverting(t, "own-manifests")
	w.Await(fixture.Name, "Available=False/ConversionFailed", service.Name, "does not exist")
}

// RunPod fails the test if the probe may not list the custom resources.
func TestTheBundlesComponentLetsPSMProbeAConversion(t *testing.T) {
	w, service := installConverting(t, "own-manifests", "bundles")
	w.Await(fixture.Name, "Available=False/ConversionFailed")
	w.Create(service)
	w.Await(fixture.Name, "Available=True/AsExpected")
}
