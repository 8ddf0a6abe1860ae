package harness

import (
	"context"
	"slices"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"github.com/psm-project/psm/test/fixture"
	"github.com/psm-project/psm/test/olm"
)

const (
	certificateAnnotation = "olmcahash"
	conditionVariable     = "OPERATOR_CONDITION_NAME"
)

// modelOfSpec digests the CSV's annotations with the spec, as they end up on the pods.
func modelOfSpec(csv *fixture.CSV, spec v1alpha1.StrategyDeploymentSpec) olm.DeploymentSpec {
	return olm.DeploymentSpec{
		Name: spec.Name, Selector: metav1.FormatLabelSelector(spec.Spec.Selector),
		Template: olm.Template{Image: images(spec.Spec.Template.Spec), Digest: digest(spec.Spec) + digest(csv.Annotations)},
		ServesWebhook: slices.ContainsFunc(csv.Spec.WebhookDefinitions, func(webhook v1alpha1.WebhookDescription) bool {
			return webhook.DeploymentName == spec.Name
		}),
	}
}

// renderDeployment returns the Deployment that OLM makes of a CSV's.
func renderDeployment(csv *fixture.CSV, spec v1alpha1.StrategyDeploymentSpec, desired olm.DeploymentSpec) *appsv1.Deployment {
	deployment := &appsv1.Deployment{Spec: *spec.Spec.DeepCopy(), ObjectMeta: metav1.ObjectMeta{
		Namespace: csv.Namespace, Name: spec.Name, Labels: labels.Merge(spec.Label, ownedLabels(csv)),
		OwnerReferences: []metav1.OwnerReference{OwnerReference(csv)},
	}}
	deployment.Labels[SpecHashLabel] = desired.Hash()
	deployment.Spec.RevisionHistoryLimit = new(int32(1))
	template := &deployment.Spec.Template
	template.Annotations = labels.Merge(template.Annotations, csv.Annotations)
	if desired.ServesWebhook {
		template.Annotations[certificateAnnotation] = desired.Template.Certificate
	}
	for i, container := range template.Spec.Containers {
		others := slices.DeleteFunc(container.Env, func(variable corev1.EnvVar) bool { return variable.Name == conditionVariable })
		template.Spec.Containers[i].Env = slices.Concat(others, []corev1.EnvVar{{Name: conditionVariable, Value: csv.Name}})
	}
	return deployment
}

// replaceDeployment writes a Deployment whole and without a precondition, so that nothing of another writer's stays.
func replaceDeployment(ctx context.Context, writer client.Writer, deployment *appsv1.Deployment) error {
	err := writer.Update(ctx, deployment)
	if apierrors.IsNotFound(err) {
		return writer.Create(ctx, deployment)
	}
	return err
}

func isRefusal(err error) bool { return apierrors.IsInvalid(err) || apierrors.IsForbidden(err) }

// install makes the writes of the model's sync.
func (o *olmStandIn) install(ctx context.Context, model *olm.Namespace, csv *fixture.CSV, writes olm.Writes) (err error) {
	for _, spec := range csv.Spec.InstallStrategy.StrategySpec.DeploymentSpecs {
		if !slices.Contains(writes.Installed, spec.Name) {
			continue
		}
		desired := model.Deployment(spec.Name).Spec
		var caBundle []byte
		if desired.ServesWebhook {
			if err = o.applyWebhookService(ctx, csv, spec); err != nil {
				return err
			}
			if caBundle, err = o.ensureCertificate(ctx, csv, desired); err != nil {
				return err
			}
		}
		if err := replaceDeployment(ctx, o, renderDeployment(csv, spec, desired)); err != nil {
			return err
		}
		if err := o.armConversion(ctx, csv, spec.Name, caBundle); err != nil {
			return err
		}
	}
	for _, name := range writes.Deleted {
		if err := o.Delete(ctx, &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Namespace: csv.Namespace, Name: name}}); client.IgnoreNotFound(err) != nil {
			return err
		}
	}
	return nil
}

func (o *olmStandIn) readCertificates(ctx context.Context, model *olm.Namespace) error {
	for _, csv := range model.CSVs {
		for _, spec := range csv.Deployments {
			if !spec.ServesWebhook || model.Certificate(spec.Name) != nil {
				continue
			}
			var secret corev1.Secret
			switch err := o.Get(ctx, client.ObjectKey{Namespace: o.namespace, Name: webhookService(spec.Name) + certificateSuffix}, &secret); {
			case err == nil:
				model.Certificates = append(model.Certificates, olm.Certificate{Deployment: spec.Name, Serial: secret.Annotations[certificateAnnotation]})
			case !apierrors.IsNotFound(err):
				return err
			}
		}
	}
	return nil
}

// finalize deletes the cluster-scoped objects that have a CSV's owner labels, and its copies, and then lets it go.
func (o *olmStandIn) finalize(ctx context.Context, csv *fixture.CSV) error {
	if !controllerutil.RemoveFinalizer(csv, OLMFinalizer) {
		return nil
	}
	owned := ownedLabels(csv)
	delete(owned, managedLabel)
	for _, kind := range []client.Object{
		&rbacv1.ClusterRoleBinding{}, &rbacv1.ClusterRole{}, &admissionv1.MutatingWebhookConfiguration{}, &admissionv1.ValidatingWebhookConfiguration{},
	} {
		if err := o.DeleteAllOf(ctx, kind, client.MatchingLabels(owned)); err != nil {
			return err
		}
	}
	if err := o.deleteCopies(ctx, csv, nil); err != nil {
		return err
	}
	return client.IgnoreNotFound(o.Update(ctx, csv))
}
