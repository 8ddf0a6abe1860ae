package scenario

import (
	"testing"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/psm-project/psm/test/fixture"
	"github.com/psm-project/psm/test/harness"
)

// stuckWorld has v1 serving, and a v2 that replaces it and never gets ready.
func stuckWorld(t *testing.T, options ...fixture.Option) (*world, *harness.GapWatch) {
	w := installedWorld(t, options...)
	gaps := w.WatchForGaps(w.app)
	w.create(v2, append(options, w.replaces(v1), broken)...)
	w.awaitStatus(v2, installing, "outdated replica")
	w.awaitStatus(v1, replacing, w.name(v2))
	return w, gaps
}

func TestOLMHandsTheDeploymentToASuccessor(t *testing.T) {
	w := installedWorld(t)
	gaps := w.WatchForGaps(w.app)
	w.create(v2, w.replaces(v1))
	w.awaitRunning(v2)
	w.awaitOwners(v2)
	assert.Subset(t, w.deployment().Labels, w.OwnerLabels(w.name(v2)))
	assert.Empty(t, gaps.Gaps())
}

func TestOLMRunsARenamedDeploymentBesideTheOld(t *testing.T) {
	w := installedWorld(t)
	w.create(v2, w.replaces(v1), broken, func(csv *fixture.CSV) { csv.Spec.InstallStrategy.StrategySpec.DeploymentSpecs[0].Name = "renamed" })
	w.awaitStatus(v2, installing, `deployment "renamed" not available`)
	w.awaitOwners(v1)
	assert.Equal(t, []string{w.image(v1)}, w.Serving(w.app))
}

func TestOLMFailsASecondOwnerOfACRD(t *testing.T) {
	w := installedWorld(t)
	w.create(v2, fixture.WithReplaces("absent"))
	w.awaitPassed(v2, "Failed/OwnerConflict")
	w.awaitPassed(v2, "Pending/NeedsReinstall")
	w.assertStays(v1, succeeded)
}

func TestOLMStrandsAPredecessorWhateverTheSuccessorLacks(t *testing.T) {
	w := installedWorld(t)
	w.create(v2, w.replaces(v1), w.requiresAbsentCRD)
	w.awaitStatus(v2, unmet)
	w.awaitStatus(v1, replacing)

	deployment := w.deployment()
	w.Delete(deployment)
	w.assertStays(v1, replacing)
	assert.False(t, w.Exists(deployment), "OLM no longer repairs it")

	w.createRequiredCRD()
	w.awaitRunning(v2)
}

func TestOLMHoldsASuccessorOfAnOperatorThatIsNotUpgradeable(t *testing.T) {
	w := installedWorld(t)
	w.SetUpgradeable(w.name(v1), metav1.ConditionFalse, "migrating")
	w.sync(v1)
	w.create(v2, w.replaces(v1))
	w.assertStays(v2, "Pending/OperatorConditionNotUpgradeable", "migrating")
	w.awaitStatus(v1, replacing)

	w.SetUpgradeable(w.name(v1), metav1.ConditionTrue, "done")
	w.awaitRunning(v2)
}

func TestOLMHoldsASuccessorOfAFailedCSV(t *testing.T) {
	w := preparedWorld(t)
	w.create(v1, broken, shortDeadline)
	w.awaitStatus(v1, checkFailed)
	w.create(v2, w.replaces(v1))
	w.assertStays(v2, unchecked)
	w.assertStays(v1, checkFailed)

	w.SetPhase(w.name(v1), v1alpha1.CSVPhaseReplacing, v1alpha1.CSVReasonBeingReplaced)
	w.awaitRunning(v2)
}

func TestOLMCannotChangeASelector(t *testing.T) {
	w := installedWorld(t)
	w.create(v2, w.replaces(v1), otherSelector)
	assert.Contains(t, w.awaitPassed(v2, "Failed/InstallComponentFailed").Message, "field is immutable")
	w.awaitPassed(v2, "Pending/NeedsReinstall")
	w.awaitOwners(v1)

	w.Delete(w.deployment())
	w.awaitRunning(v2)
}

func TestOLMTakesTheServingPodWithAFailedSuccessor(t *testing.T) {
	w, gaps := stuckWorld(t)
	deployment := w.deployment()
	w.remove(v2)
	w.AwaitGone(deployment)
	w.assertStays(v1, replacing)
	assert.NotEmpty(t, gaps.Gaps())
}

func TestOLMRollsBackWithoutAGap(t *testing.T) {
	w, gaps := stuckWorld(t)
	w.addOwner(v1)
	w.remove(v2)
	w.awaitOwners(v1)
	w.assertStays(v1, replacing)

	w.setPending(v1)
	w.awaitRunning(v1)
	assert.Subset(t, w.deployment().Labels, w.OwnerLabels(w.name(v1)))
	assert.Empty(t, gaps.Gaps())
}

func TestOLMDropsOtherOwnersWhenItReinstalls(t *testing.T) {
	w, _ := stuckWorld(t)
	w.addOwner(v1)
	w.sync(v2)
	w.awaitOwners(v2, v1)
	w.setPending(v2)
	w.awaitOwners(v2)
}

func TestOLMCountsATerminatingSuccessor(t *testing.T) {
	w, _ := stuckWorld(t)
	w.Edit(w.name(v2), "test", harness.Patch(`[{"op": "add", "path": "/metadata/finalizers/-", "value": "example.com/hold"}]`))
	w.Delete(w.Ref(w.name(v2)))
	w.AwaitCSV(w.name(v2), func(c *assert.CollectT, csv *fixture.CSV) {
		assert.Equal(c, []string{"example.com/hold"}, csv.Finalizers)
	})

	w.setPending(v1)
	w.awaitOwners(v1)
	w.assertStays(v1, replacing)
}

func TestOLMInstallsAFixOnlyOnceTheFailedVersionIsGone(t *testing.T) {
	w, gaps := stuckWorld(t)
	w.create(v3, w.replaces(v2))
	w.assertStays(v3, unchecked)
	w.remove(v3)

	w.addOwner(v1)
	w.remove(v2)
	w.create(v3, w.replaces(v1))
	w.awaitRunning(v3)
	assert.Empty(t, gaps.Gaps())
}

func TestOLMDeletesAStrandedCSVOnceAnotherSuccessorHasSucceeded(t *testing.T) {
	w, _ := stuckWorld(t, bare)
	w.addOwner(v1)
	w.remove(v2)
	w.outlastRetries(v1, replacing)
	w.create(v3, bare, w.replaces(v1))
	w.awaitRunning(v3)
}

func TestOLMLeavesBothReplacingOnACycle(t *testing.T) {
	w := installedWorld(t)
	gaps := w.WatchForGaps(w.app)
	w.create(v2, w.replaces(v1))
	w.awaitRunning(v2)
	w.create(v1, w.replaces(v2))
	w.assertStays(v1, replacing)
	w.assertStays(v2, replacing)
	assert.Equal(t, []string{w.image(v1)}, w.Serving(w.app))
	assert.Empty(t, gaps.Gaps())
}

func TestOLMGoesBackToAnOlderVersionThatIsNamedByNone(t *testing.T) {
	w := installedWorld(t)
	gaps := w.WatchForGaps(w.app)
	w.create(v2, w.replaces(v1))
	w.awaitRunning(v2)
	w.Edit(w.name(v2), "test", harness.Patch(`{"spec": {"replaces": null}}`))
	w.create(v1, w.replaces(v2))
	w.awaitRunning(v1)
	assert.Empty(t, gaps.Gaps())
}

func TestOLMRollsOnceMoreAfterAnUpgradeWithAWebhook(t *testing.T) {
	// The webhook's rule names a group that does not exist, so the API server never calls it.
	withWebhook := func(csv *fixture.CSV) {
		csv.Spec.WebhookDefinitions = []v1alpha1.WebhookDescription{{
			GenerateName: "check.example.com", Type: v1alpha1.ValidatingAdmissionWebhook, ContainerPort: 443,
			DeploymentName: csv.Spec.InstallStrategy.StrategySpec.DeploymentSpecs[0].Name,
			SideEffects:    new(admissionv1.SideEffectClassNone), AdmissionReviewVersions: []string{"v1"},
			Rules: []admissionv1.RuleWithOperations{{
				Operations: []admissionv1.OperationType{admissionv1.Create},
				Rule:       admissionv1.Rule{APIGroups: []string{"absent.example.com"}, APIVersions: []string{"v1"}, Resources: []string{"things"}},
			}},
		}}
	}
	w := installedWorld(t, withWebhook)
	gaps, secret := w.WatchForGaps(w.app), &corev1.Secret{ObjectMeta: w.Meta(w.app + "-service-cert")}
	require.True(t, w.Exists(secret))
	first := secret.UID
	w.create(v2, w.replaces(v1), withWebhook)
	harness.Until(t, func() bool { return !w.Exists(secret) || secret.UID != first }, "the certificate outlasts its owner")

	w.sync(v2)
	w.awaitPassed(v2, "Pending/NeedsCertRotation")
	w.awaitRunning(v2)
	assert.Empty(t, gaps.Gaps())
}
