package harness

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	"github.com/stretchr/testify/require"
	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apiextensions-apiserver/pkg/apihelpers"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/psm-project/psm/test/fixture"
)

// requirements checks a CSV's CRDs, ServiceAccounts and rules.
func (o *olmStandIn) requirements(ctx context.Context, csv *fixture.CSV) ([]v1alpha1.RequirementStatus, error) {
	var statuses []v1alpha1.RequirementStatus
	for _, description := range csv.GetAllCRDDescriptions() {
		status, err := o.checkCRD(ctx, csv, description)
		if err != nil {
			return nil, err
		}
		statuses = append(statuses, status)
	}
	strategy := csv.Spec.InstallStrategy.StrategySpec
	for i, permission := range slices.Concat(strategy.Permissions, strategy.ClusterPermissions) {
		namespace, name := csv.Namespace, permission.ServiceAccountName
		if i >= len(strategy.Permissions) {
			namespace = metav1.NamespaceAll
		}
		at := slices.IndexFunc(statuses, func(s v1alpha1.RequirementStatus) bool { return s.Kind == accountKind.Kind && s.Name == name })
		if at < 0 {
			at = len(statuses)
			statuses = append(statuses, v1alpha1.RequirementStatus{
				Version: accountKind.Version, Kind: accountKind.Kind, Name: name, Status: v1alpha1.RequirementStatusReasonPresent,
			})
		}
		if err := o.checkPermission(ctx, csv, namespace, permission, &statuses[at]); err != nil {
			return nil, err
		}
	}
	return statuses, nil
}

func allMet(requirements []v1alpha1.RequirementStatus) bool {
	return !slices.ContainsFunc(requirements, func(r v1alpha1.RequirementStatus) bool { return r.Status != v1alpha1.RequirementStatusReasonPresent })
}

func (o *olmStandIn) checkCRD(ctx context.Context, csv *fixture.CSV, description v1alpha1.CRDDescription) (v1alpha1.RequirementStatus, error) {
	status := v1alpha1.RequirementStatus{Group: apiextensionsv1.GroupName, Version: "v1", Kind: "CustomResourceDefinition", Name: description.Name}
	crd := &apiextensionsv1.CustomResourceDefinition{}
	switch err := o.Get(ctx, client.ObjectKey{Name: description.Name}, crd); {
	case apierrors.IsNotFound(err):
		status.Status, status.Message = v1alpha1.RequirementStatusReasonNotPresent, "CRD is not present"
	case err != nil:
		return status, err
	case csv.OwnsCRD(crd.Name) && o.isPredecessorsOnly(ctx, crd, csv):
		status.Status, status.Message = v1alpha1.RequirementStatusReasonPresentNotSatisfied, "CRD installed alongside other CSV(s): "+csv.Spec.Replaces
	case !apihelpers.HasServedCRDVersion(crd, description.Version):
		status.Status, status.Message = v1alpha1.RequirementStatusReasonNotPresent, "CRD version not served"
	case !apihelpers.IsCRDConditionTrue(crd, apiextensionsv1.Established):
		status.Status, status.Message = v1alpha1.RequirementStatusReasonNotAvailable, "CRD is present but the Established condition is False (not available)"
	default:
		status.Status, status.Message = v1alpha1.RequirementStatusReasonPresent, "CRD is present and Established condition is true"
		status.UUID = string(crd.UID)
	}
	return status, nil
}

// isPredecessorsOnly reports whether a CRD is marked as installed for the CSV that csv replaces, which still exists, and not for csv.
func (o *olmStandIn) isPredecessorsOnly(ctx context.Context, crd *apiextensionsv1.CustomResourceDefinition, csv *fixture.CSV) bool {
	installedFor := map[string]bool{}
	for key, value := range crd.Annotations {
		if name, here := strings.CutPrefix(value, csv.Namespace+"/"); here && strings.HasPrefix(key, "operatorframework.io/installed-alongside-") {
			installedFor[name] = true
		}
	}
	return !installedFor[csv.Name] && installedFor[csv.Spec.Replaces] &&
		o.Get(ctx, client.ObjectKey{Namespace: csv.Namespace, Name: csv.Spec.Replaces}, metadataOf(csvKind)) == nil
}

// checkPermission adds what it finds to the status of the permission's ServiceAccount.
func (o *olmStandIn) checkPermission(
	ctx context.Context, csv *fixture.CSV, namespace string, permission v1alpha1.StrategyDeploymentPermissions, status *v1alpha1.RequirementStatus,
) error {
	account := &corev1.ServiceAccount{}
	switch err := o.Get(ctx, client.ObjectKey{Namespace: csv.Namespace, Name: permission.ServiceAccountName}, account); {
	case apierrors.IsNotFound(err):
		status.Status, status.Message = v1alpha1.RequirementStatusReasonNotPresent, "Service account does not exist"
		return nil
	case err != nil:
		return err
	case len(csvOwners(account)) > 0 && !isOwnedBy(account, csv):
		status.Status, status.Message = v1alpha1.RequirementStatusReasonPresentNotSatisfied, "Service account is owned by another ClusterServiceVersion"
		return nil
	}
	scope := "namespaced"
	if namespace == metav1.NamespaceAll {
		scope = "cluster"
	}
	for _, rule := range permission.Rules {
		text, err := json.Marshal(rule)
		if err != nil {
			return err
		}
		allowed, err := allows(ctx, o, client.ObjectKeyFromObject(account), namespace, rule)
		if err != nil {
			return err
		}
		dependent := v1alpha1.DependentStatus{
			Group: rbacv1.GroupName, Version: "v1", Kind: "PolicyRule",
			Status: v1alpha1.DependentStatusReasonSatisfied, Message: fmt.Sprintf("%s rule:%s", scope, text),
		}
		if !allowed {
			dependent.Status = v1alpha1.DependentStatusReasonNotSatisfied
			status.Status, status.Message = v1alpha1.RequirementStatusReasonPresentNotSatisfied, "Policy rule not satisfied for service account"
		}
		status.Dependents = append(status.Dependents, dependent)
	}
	return nil
}

// Allows reports whether a ServiceAccount of the world may do all that a rule says in a namespace, or in all if that is empty.
func (w *World) Allows(account, namespace string, rule rbacv1.PolicyRule) bool {
	w.Helper()
	allowed, err := allows(w.Context(), w.Cluster, client.ObjectKey{Namespace: w.Namespace, Name: account}, namespace, rule)
	require.NoError(w, err)
	return allowed
}

// allows names no groups in its reviews, since OLM does not count what is bound to one.
func allows(ctx context.Context, writer client.Writer, account client.ObjectKey, namespace string, rule rbacv1.PolicyRule) (bool, error) {
	for _, spec := range reviewsOf(namespace, rule) {
		spec.User = "system:serviceaccount:" + account.Namespace + ":" + account.Name
		review := &authorizationv1.SubjectAccessReview{Spec: spec}
		if err := writer.Create(ctx, review); err != nil || !review.Status.Allowed {
			return false, err
		}
	}
	return true, nil
}

func reviewsOf(namespace string, rule rbacv1.PolicyRule) []authorizationv1.SubjectAccessReviewSpec {
	var specs []authorizationv1.SubjectAccessReviewSpec
	names := rule.ResourceNames
	if len(names) == 0 {
		names = []string{""}
	}
	for _, verb := range rule.Verbs {
		for _, path := range rule.NonResourceURLs {
			specs = append(specs, authorizationv1.SubjectAccessReviewSpec{NonResourceAttributes: &authorizationv1.NonResourceAttributes{Verb: verb, Path: path}})
		}
		for _, group := range rule.APIGroups {
			for _, resource := range rule.Resources {
				resource, subresource, _ := strings.Cut(resource, "/")
				for _, name := range names {
					specs = append(specs, authorizationv1.SubjectAccessReviewSpec{ResourceAttributes: &authorizationv1.ResourceAttributes{
						Namespace: namespace, Verb: verb, Group: group, Resource: resource, Subresource: subresource, Name: name,
					}})
				}
			}
		}
	}
	return specs
}
