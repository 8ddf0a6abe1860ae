package harness

import (
	"context"
	"slices"
	"strconv"
	"strings"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	corev1apply "k8s.io/client-go/applyconfigurations/core/v1"
	metav1apply "k8s.io/client-go/applyconfigurations/meta/v1"
	"k8s.io/client-go/util/retry"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/psm-project/psm/test/fixture"
	"github.com/psm-project/psm/test/olm"
)

const (
	// certificateSuffix makes the name of a certificate's Secret from the name of its Service.
	certificateSuffix = "-cert"
	caKey             = "olmCAKey"
)

// webhookService names the Service that OLM puts in front of a Deployment's webhooks.
func webhookService(deployment string) string {
	return strings.ReplaceAll(deployment, ".", "-") + "-service"
}

func conversionWebhooks(csv *fixture.CSV) []v1alpha1.WebhookDescription {
	return slices.DeleteFunc(slices.Clone(csv.Spec.WebhookDefinitions), func(webhook v1alpha1.WebhookDescription) bool {
		return webhook.Type != v1alpha1.ConversionWebhook
	})
}

// applyWebhookService takes the Service from the CSV that OLM installed before, but keeps an owner that someone else added.
func (o *olmStandIn) applyWebhookService(ctx context.Context, csv *fixture.CSV, deployment v1alpha1.StrategyDeploymentSpec) error {
	spec := corev1apply.ServiceSpec().WithSelector(deployment.Spec.Selector.MatchLabels)
	for _, webhook := range csv.Spec.WebhookDefinitions {
		port := webhook.ContainerPort
		listed := slices.ContainsFunc(spec.Ports, func(other corev1apply.ServicePortApplyConfiguration) bool { return *other.Port == port })
		if webhook.DeploymentName == deployment.Name && !listed {
			target := ptr.Deref(webhook.TargetPort, intstr.FromInt32(port))
			spec.WithPorts(corev1apply.ServicePort().WithName(strconv.Itoa(int(port))).WithPort(port).WithTargetPort(target))
		}
	}
	owner := metav1apply.OwnerReference().WithAPIVersion(csvKind.GroupVersion().String()).WithKind(csvKind.Kind).WithName(csv.Name).WithUID(csv.UID).
		WithController(false).WithBlockOwnerDeletion(false)
	service := corev1apply.Service(webhookService(deployment.Name), csv.Namespace).
		WithLabels(map[string]string{managedLabel: "true"}).WithOwnerReferences(owner).WithSpec(spec)
	return o.Apply(ctx, service, client.FieldOwner("olm.install"), client.ForceOwnership)
}

// ensureCertificate issues a Deployment's certificate unless its Secret exists, and returns the CA to trust.
func (o *olmStandIn) ensureCertificate(ctx context.Context, csv *fixture.CSV, deployment olm.DeploymentSpec) ([]byte, error) {
	service := webhookService(deployment.Name)
	secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: csv.Namespace, Name: service + certificateSuffix}}
	if err := o.Get(ctx, client.ObjectKeyFromObject(secret), secret); !apierrors.IsNotFound(err) {
		return secret.Data[caKey], err
	}
	certificate, err := issueCertificate(service + "." + csv.Namespace + ".svc")
	if err != nil {
		return nil, err
	}
	secret.Labels, secret.OwnerReferences = map[string]string{managedLabel: "true"}, []metav1.OwnerReference{OwnerReference(csv)}
	secret.Annotations = map[string]string{certificateAnnotation: deployment.Template.Certificate}
	secret.Type = corev1.SecretTypeTLS
	secret.Data = map[string][]byte{corev1.TLSCertKey: certificate.PEM, corev1.TLSPrivateKeyKey: certificate.KeyPEM, caKey: certificate.PEM}
	return certificate.PEM, o.Create(ctx, secret)
}

// armConversion points each CRD that a Deployment converts at the Deployment's Service.
func (o *olmStandIn) armConversion(ctx context.Context, csv *fixture.CSV, deployment string, caBundle []byte) error {
	for _, webhook := range conversionWebhooks(csv) {
		if webhook.DeploymentName != deployment {
			continue
		}
		service := &apiextensionsv1.ServiceReference{
			Namespace: csv.Namespace, Name: webhookService(deployment), Path: new(ptr.Deref(webhook.WebhookPath, "/")), Port: &webhook.ContainerPort,
		}
		conversion := &apiextensionsv1.CustomResourceConversion{Strategy: apiextensionsv1.WebhookConverter, Webhook: &apiextensionsv1.WebhookConversion{
			ClientConfig:             &apiextensionsv1.WebhookClientConfig{Service: service, CABundle: caBundle},
			ConversionReviewVersions: webhook.AdmissionReviewVersions,
		}}
		for _, name := range webhook.ConversionCRDs {
			if err := o.setConversion(ctx, name, conversion); err != nil {
				return err
			}
		}
	}
	return nil
}

func (o *olmStandIn) setConversion(ctx context.Context, name string, conversion *apiextensionsv1.CustomResourceConversion) error {
	return retry.RetryOnConflict(retry.DefaultRetry, func() error {
		var crd apiextensionsv1.CustomResourceDefinition
		if err := o.Get(ctx, client.ObjectKey{Name: name}, &crd); err != nil {
			return err
		}
		crd.Spec.Conversion = conversion.DeepCopy()
		return o.Update(ctx, &crd)
	})
}

func (o *olmStandIn) readConversions(ctx context.Context, model *olm.Namespace) error {
	for _, csv := range model.CSVs {
		for _, name := range csv.ConversionCRDs {
			var crd apiextensionsv1.CustomResourceDefinition
			if err := o.Get(ctx, client.ObjectKey{Name: name}, &crd); client.IgnoreNotFound(err) != nil {
				return err
			}
			if conversion := crd.Spec.Conversion; conversion != nil && conversion.Webhook != nil && len(conversion.Webhook.ClientConfig.CABundle) > 0 {
				model.ArmedCRDs = append(model.ArmedCRDs, name)
			}
		}
	}
	return nil
}

// handleDeletions resets conversion for the CSVs that have gone since the last pass, by the last spec that each had.
func (o *olmStandIn) handleDeletions(ctx context.Context, s *snapshot) error {
	for uid, last := range o.lastSeen {
		if slices.ContainsFunc(s.csvs, func(csv *fixture.CSV) bool { return csv.UID == uid }) {
			continue
		}
		for _, name := range s.model.ResetConversion(s.modelOfCSV(last)) {
			err := o.setConversion(ctx, name, &apiextensionsv1.CustomResourceConversion{Strategy: apiextensionsv1.NoneConverter})
			if client.IgnoreNotFound(err) != nil {
				return err
			}
		}
		delete(o.lastSeen, uid)
	}
	for _, csv := range s.csvs {
		o.lastSeen[csv.UID] = csv
	}
	return nil
}
