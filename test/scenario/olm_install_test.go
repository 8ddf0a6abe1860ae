package scenario

import (
	"testing"

	operatorsv1 "github.com/operator-framework/api/pkg/operators/v1"
	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	operatorsv2 "github.com/operator-framework/api/pkg/operators/v2"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/psm-project/psm/test/fixture"
	"github.com/psm-project/psm/test/harness"
)

func (w *world) managedLabels(version string) map[string]string {
	return labels.Merge(w.OwnerLabels(w.name(version)), labels.Set{"olm.managed": "true"})
}

func TestOLMInstalls(t *testing.T) {
	w := installedWorld(t, fixture.WithAnnotation("team", "a"))
	csv, deployment := w.CSV(w.name(v1)), w.deployment()

	annotations := map[string]string{"team": "a", "olm.operatorGroup": "group", "olm.operatorNamespace": w.Namespace, "olm.targetNamespaces": w.Namespace}
	assert.Equal(t, annotations, csv.Annotations)
	assert.Equal(t, []string{harness.OLMFinalizer}, csv.Finalizers)
	assert.Equal(t, "install strategy completed with no errors", csv.Status.Message)
	for _, status := range []string{unchecked, "InstallReady/AllRequirementsMet", "Installing/InstallSucceeded", installing, succeeded} {
		w.awaitPassed(v1, status)
	}

	assert.NotEmpty(t, deployment.Labels[harness.SpecHashLabel])
	delete(deployment.Labels, harness.SpecHashLabel)
	assert.Equal(t, w.managedLabels(v1), deployment.Labels)
	assert.Equal(t, []metav1.OwnerReference{harness.OwnerReference(csv)}, deployment.OwnerReferences)
	assert.Equal(t, annotations, deployment.Spec.Template.Annotations)
	assert.Equal(t, []corev1.EnvVar{{Name: "OPERATOR_CONDITION_NAME", Value: csv.Name}}, deployment.Spec.Template.Spec.Containers[0].Env)
	assert.Equal(t, new(int32(1)), deployment.Spec.RevisionHistoryLimit)
	var managers []string
	for _, entry := range deployment.ManagedFields {
		managers = append(managers, entry.Manager)
	}
	assert.ElementsMatch(t, []string{"olm", "kube-controller-manager"}, managers)
	assert.Equal(t, "operator-lifecycle-manager", w.AwaitEvent("InstallSucceeded").Source.Component)
}

func TestOLMNamesUnmetRequirements(t *testing.T) {
	w := newWorld(t)
	w.CreateOperatorGroup(w.Namespace)
	csv := w.create(v1)
	awaitRequirements := func(want ...string) {
		t.Helper()
		w.AwaitCSV(csv.Name, func(c *assert.CollectT, csv *fixture.CSV) {
			var got []string
			for _, requirement := range csv.Status.RequirementStatus {
				got = append(got, requirement.Kind+" "+string(requirement.Status)+": "+requirement.Message)
				for _, dependent := range requirement.Dependents {
					got = append(got, string(dependent.Status)+": "+dependent.Message)
				}
			}
			assert.Equal(c, want, got)
		})
	}
	const crdIsAbsent = "CustomResourceDefinition NotPresent: CRD is not present"
	w.awaitStatus(v1, unmet, "one or more requirements couldn't be found")
	awaitRequirements(crdIsAbsent, "ServiceAccount NotPresent: Service account does not exist")

	// OLM writes the list only when the phase, the reason or the message changes.
	account := &corev1.ServiceAccount{ObjectMeta: w.Meta(w.app)}
	w.Create(account)
	w.createRole(w.Meta("by-hand"))
	w.sync(v1)
	awaitRequirements(crdIsAbsent, "ServiceAccount NotPresent: Service account does not exist")
	clearReason := func() { w.SetPhase(csv.Name, v1alpha1.CSVPhasePending, v1alpha1.CSVReasonRequirementsUnknown) }
	clearReason()
	awaitRequirements(crdIsAbsent, "ServiceAccount PresentNotSatisfied: Policy rule not satisfied for service account",
		`Satisfied: namespaced rule:{"verbs":["list"],"apiGroups":[""],"resources":["pods"]}`,
		`NotSatisfied: cluster rule:{"verbs":["list"],"apiGroups":[""],"resources":["nodes"]}`)

	account.OwnerReferences = []metav1.OwnerReference{harness.OwnerReference(w.CreateCSV(fixture.WithName("other-" + w.app)))}
	require.NoError(t, w.Cluster.Update(t.Context(), account))
	require.NoError(t, w.Cluster.InstallCRDs(w.bundle(v1).CRD))
	clearReason()
	awaitRequirements("CustomResourceDefinition Present: CRD is present and Established condition is true",
		"ServiceAccount PresentNotSatisfied: Service account is owned by another ClusterServiceVersion")
}

func TestOLMNoticesANewCRDAtTheNextWriteToTheCSV(t *testing.T) {
	w := preparedWorld(t)
	w.create(v1, bare, w.requiresAbsentCRD)
	w.outlastRetries(v1, unmet)
	w.createRequiredCRD()
	w.outlastRetries(v1, unmet)
	w.Edit(w.name(v1), "test", harness.Patch(`{"metadata": {"labels": {"team": "a"}}}`))
	w.awaitRunning(v1)
}

func TestOLMNoticesALostCRDAtTheNextWriteToTheCSV(t *testing.T) {
	w := installedWorld(t)
	w.outlastRetries(v1, succeeded)
	crd := w.bundle(v1).CRD
	w.Delete(crd)
	w.AwaitGone(crd)
	w.outlastRetries(v1, succeeded)
	w.sync(v1)
	w.awaitPassed(v1, "Failed/RequirementsNotMet")
	w.assertStays(v1, unmet)
	assert.Equal(t, []string{w.image(v1)}, w.Serving(w.app))

	require.NoError(t, w.Cluster.InstallCRDs(w.bundle(v1).CRD))
	w.sync(v1)
	w.awaitRunning(v1)
}

func TestOLMNeedsOneOperatorGroupThatFits(t *testing.T) {
	w := newWorld(t)
	w.create(v1, bare)
	w.awaitStatus(v1, "Failed/NoOperatorGroup")

	w.CreateOperatorGroup(w.Namespace, w.newTarget())
	w.awaitStatus(v1, "Failed/UnsupportedOperatorGroup", "MultiNamespace")

	group := &operatorsv1.OperatorGroup{ObjectMeta: w.Meta("group")}
	require.NoError(t, w.Cluster.Patch(t.Context(), group, harness.Patch(`{"spec": {"targetNamespaces": [%q]}}`, w.Namespace)))
	w.awaitRunning(v1)

	w.Create(&operatorsv1.OperatorGroup{ObjectMeta: w.Meta("second"), Spec: group.Spec})
	w.sync(v1)
	w.awaitStatus(v1, "Failed/TooManyOperatorGroups")
}

func TestOLMLiftsLabelledRolesForAllNamespaces(t *testing.T) {
	w := newWorld(t)
	w.prepare()
	w.CreateOperatorGroup()
	w.createRole(metav1.ObjectMeta{Namespace: w.Namespace, Name: w.app, Labels: w.managedLabels(v1)})
	w.create(v1)
	w.awaitRunning(v1)
	w.awaitRight("", may("list", "pods"), true)
	w.awaitRight("", may("watch", "namespaces"), true)
	lifted := &rbacv1.ClusterRole{ObjectMeta: metav1.ObjectMeta{Name: w.app}}
	require.True(t, w.Exists(lifted))
	assert.Subset(t, lifted.Labels, w.managedLabels(v1))
	assert.False(t, w.Exists(&rbacv1.ClusterRole{ObjectMeta: metav1.ObjectMeta{Name: "by-hand"}}))

	w.remove(v1)
	assert.False(t, w.Exists(lifted))
	assert.False(t, w.Exists(&rbacv1.ClusterRoleBinding{ObjectMeta: metav1.ObjectMeta{Name: w.app}}))
}

func TestOLMCopiesOnlyOwnedRolesToATarget(t *testing.T) {
	w := newWorld(t)
	target := w.newTarget()
	w.prepare()
	w.CreateOperatorGroup(target)
	w.createRole(metav1.ObjectMeta{Namespace: w.Namespace, Name: "labelled", Labels: w.managedLabels(v1)})
	csv := w.create(v1)
	w.awaitRunning(v1)
	w.createRole(metav1.ObjectMeta{
		Namespace: w.Namespace, Name: "owned", Labels: labels.Merge(w.managedLabels(v1), labels.Set{"team": "a"}),
		OwnerReferences: []metav1.OwnerReference{harness.OwnerReference(csv)},
	})
	w.awaitRight(target, may("list", "pods"), true)

	copied := &rbacv1.Role{ObjectMeta: metav1.ObjectMeta{Namespace: target, Name: "owned"}}
	require.True(t, w.Exists(copied))
	assert.Subset(t, copied.Labels, map[string]string{"team": "a", "olm.copiedFrom": w.Namespace, "olm.owner.namespace": target})
	assert.False(t, w.Exists(&rbacv1.Role{ObjectMeta: metav1.ObjectMeta{Namespace: target, Name: "labelled"}}))
	assert.False(t, w.Allows(w.app, "default", may("list", "pods")))

	w.remove(v1)
	w.AwaitGone(copied, &fixture.CSV{ObjectMeta: metav1.ObjectMeta{Namespace: target, Name: csv.Name}})
}

func TestOLMCleansUpAfterADeletedCSV(t *testing.T) {
	w := installedWorld(t)
	gaps := w.WatchForGaps(w.app)
	owned := []client.Object{
		harness.Owned("ClusterRole", w.app, w.managedLabels(v1)), harness.Owned("ClusterRoleBinding", w.app, w.managedLabels(v1)),
	}
	foreign := harness.Owned("ClusterRole", w.app+"-other", w.managedLabels(v2))
	w.Create(append(owned, foreign)...)
	deployment, condition := w.deployment(), &operatorsv2.OperatorCondition{ObjectMeta: w.Meta(w.name(v1))}
	require.True(t, w.Exists(condition))

	w.remove(v1)
	for _, object := range owned {
		assert.False(t, w.Exists(object))
	}
	assert.True(t, w.Exists(foreign))
	w.AwaitGone(deployment, condition)
	harness.Until(t, func() bool { return len(w.Serving(w.app)) == 0 }, "the pod stays")
	assert.Len(t, gaps.Gaps(), 2, "the pod and the Deployment")
}

func TestOLMLeavesAnOrphanedDeployment(t *testing.T) {
	w := installedWorld(t)
	gaps := w.WatchForGaps(w.app)
	require.NoError(t, w.Cluster.Delete(t.Context(), w.Ref(w.name(v1)), client.PropagationPolicy(metav1.DeletePropagationOrphan)))
	w.AwaitGone(w.Ref(w.name(v1)))
	w.awaitOwners()
	assert.Empty(t, gaps.Gaps())
}
