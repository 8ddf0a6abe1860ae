package e2e

import (
	"net/http"
	"testing"
	"time"

	configv1 "github.com/openshift/api/config/v1"
	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/psm-project/psm/test/fixture"
	"github.com/psm-project/psm/test/harness"
)

// enforceInstalled starts psm on the widget alone, installs that as OLM would, and waits until psm has seen it rolled out.
func enforceInstalled(w *harness.World, options []fixture.Option, args ...string) *harness.Process {
	w.Helper()
	w.WriteManifest(options...)
	psm := w.Enforce(args...)
	w.AwaitInSync(widget)
	w.Install(widget)
	w.Await(widget, "Progressing=False/AsExpected")
	return psm
}

func setOLMStatus(w *harness.World, name, phase, reason, message string) {
	w.Helper()
	w.SetStatus(w.Ref(name), harness.Patch(`{"status": {"phase": %q, "reason": %q, "message": %q}}`, phase, reason, message))
}

func widgetDeployment(w *harness.World) *appsv1.Deployment {
	return &appsv1.Deployment{ObjectMeta: w.Meta("widget")}
}

func losePods(w *harness.World) {
	w.SetStatus(widgetDeployment(w), harness.Patch(
		`{"status": {"readyReplicas": 0, "availableReplicas": 0, "conditions": [{"type": "Available", "status": "False"}]}}`))
}

func assertWaitFails(w *harness.World, cause string) {
	w.Helper()
	assert.Contains(w, w.FailedWait(), cause)
}

func TestReleaseCountsOnlyOnceItsSpecRuns(t *testing.T) {
	w := newWorld(t)
	operator := &configv1.ClusterOperator{ObjectMeta: metav1.ObjectMeta{Name: w.Namespace}}
	awaitVersion := func(version string, progressing configv1.ConditionStatus) {
		t.Helper()
		harness.Eventually(t, func(c *assert.CollectT) {
			require.True(c, w.Exists(operator))
			require.Equal(c, []configv1.OperandVersion{{Name: "operator", Version: version}}, operator.Status.Versions)
			assert.Equal(c, progressing, operator.Status.Conditions[1].Status)
		})
	}
	w.Env = []string{"RELEASE_VERSION=1"}
	psm := enforceInstalled(w, nil, "--cluster-operator", operator.Name)
	awaitVersion("1", configv1.ConditionFalse)
	psm.Stop()
	assertWaitFails(w, "stale")

	w.WriteManifest(func(csv *fixture.CSV) {
		fixture.Container(csv).Resources.Limits = corev1.ResourceList{corev1.ResourceMemory: resource.MustParse("1Mi")}
	})
	w.Env = []string{"RELEASE_VERSION=2"}
	w.Enforce("--cluster-operator", operator.Name)
	awaitVersion("1", configv1.ConditionTrue)
	w.Await(widget, "Progressing=True/RollingOut")
	assertWaitFails(w, "does not have the CSV's spec")

	w.Install(widget)
	awaitVersion("2", configv1.ConditionFalse)
	w.MustRun("status", "--wait", harness.Patience.String())
}

func TestUnavailableAlthoughItWasInstalled(t *testing.T) {
	for name, test := range map[string]struct {
		fault       func(*harness.World)
		want, cause string
	}{
		"OLM waits for an APIService": {func(w *harness.World) {
			setOLMStatus(w, widget, "Installing", "InstallWaiting", "apiServices not installed")
		}, "APIUnavailable", "apiServices not installed"},
		"OLM waits for a webhook": {func(w *harness.World) {
			setOLMStatus(w, widget, "Pending", "NeedsReinstall", "webhooks not installed")
		}, "APIUnavailable", "webhooks not installed"},
		"scaled to zero": {func(w *harness.World) {
			w.MustRun("pause", widget) // or psm would have OLM restore it
			require.NoError(w, w.Cluster.Patch(w.Context(), widgetDeployment(w), harness.Patch(`{"spec": {"replicas": 0}}`), client.FieldOwner("someone")))
		}, "ScaledToZero", "someone"},
		"stranded in Replacing": {func(w *harness.World) {
			w.MustRun("pause", widget) // or psm would have OLM take it up again
			setOLMStatus(w, widget, "Replacing", "BeingReplaced", "being replaced by csv: "+nextWidget)
		}, "NoSuccessor", "Replacing"},
		"down while a successor is stuck": {func(w *harness.World) {
			w.CreateCSV(fixture.WithName(nextWidget), fixture.WithReplaces(widget))
			setOLMStatus(w, nextWidget, "Pending", "RequirementsNotMet", "")
			w.Probe(widget)
			losePods(w)
		}, "DeploymentUnavailable", "0 of 1"},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			enforceInstalled(w, nil)
			test.fault(w)
			w.Await(widget, "Available=False/"+test.want, test.cause)
		})
	}
}

func TestUnavailableWithoutItsCRD(t *testing.T) {
	w := newWorld(t)
	bundle := fixture.NewBundle(w.Namespace)
	require.NoError(t, w.Cluster.InstallCRDs(bundle.CRD))
	enforceInstalled(w, []fixture.Option{func(csv *fixture.CSV) { csv.Spec.CustomResourceDefinitions = bundle.CSV.Spec.CustomResourceDefinitions }})
	w.Await(widget, "Available=True/AsExpected")
	w.Delete(bundle.CRD)
	w.Await(widget, "Available=False/CRDMissing", bundle.CRD.Name)
}

func TestUnavailableWithItsAPIService(t *testing.T) {
	w := ownWorld(t, harness.OLM)
	enforceInstalled(w, []fixture.Option{func(csv *fixture.CSV) {
		csv.Spec.APIServiceDefinitions.Owned = []v1alpha1.APIServiceDescription{
			{Name: "widgets", Group: "widgets.example.com", Version: "v1", Kind: "Widget", DeploymentName: "widget"},
		}
	}})
	w.Create(harness.Owned("APIService", "widgets", w.OwnerLabels(widget)))
	w.Await(widget, "Available=False/APIUnavailable", "v1.widgets.example.com")
}

func TestFailingRolloutNamesTheNewPod(t *testing.T) {
	w := newWorld(t)
	w.RunOLM()
	w.CreateOperatorGroup()
	w.WriteManifest()
	w.Enforce()
	w.MustRun("status", "--wait", harness.Patience.String())

	w.WriteManifest(fixture.WithImage("registry.example/missing:1"))
	w.Await(widget, "Progressing=True/RollingOut", "pod widget-", "ImagePullBackOff")
	w.Await(widget, "Available=True/AsExpected")
	assertWaitFails(w, "ImagePullBackOff")

	w.WriteManifest(fixture.WithName(nextWidget), fixture.WithReplaces(widget), fixture.WithImage("registry.example/missing:2"))
	w.Await(nextWidget, "Available=False/ContainerWaiting", "the pods of "+widget+" serve meanwhile")
}

func TestOLMsWordsArePassedOn(t *testing.T) {
	w := newWorld(t)
	enforceBoth(w)
	setOLMStatus(w, widget, "Pending", "OperatorConditionNotUpgradeable", "a migration is running")
	w.Await(widget, "Available=False/Installing", "OperatorConditionNotUpgradeable", "a migration is running")

	w.SetStatus(w.Ref(widget), harness.Patch(`{"status": {"reason": "RequirementsNotMet", "requirementStatus": [
		{"group": "", "version": "v1", "kind": "APIService", "name": "found", "status": "DeploymentFound", "message": ""},
		{"group": "", "version": "v1", "kind": "ClusterServiceVersion", "name": "own", "status": "PresentNotSatisfied", "message": "too old"}]}}`))
	assert.NotContains(t, w.Await(widget, "Available=False/RequirementsNotMet", "too old").Message, "DeploymentFound")
}

func TestOverridesAreNoStuckRollout(t *testing.T) {
	w := newWorld(t)
	enforceBoth(w)
	w.WriteManifest(fixture.WithEnv("LOG_LEVEL", "info"))
	w.AwaitCSV(widget, func(c *assert.CollectT, csv *fixture.CSV) { assert.NotEmpty(c, fixture.Container(csv).Env) })
	w.Install(widget)
	w.Await(widget, "Progressing=False/AsExpected")

	deployment := widgetDeployment(w)
	require.NoError(t, w.Cluster.Patch(t.Context(), deployment, harness.Patch(`[
		{"op": "replace", "path": "/spec/template/spec/containers/0/image", "value": "informer.example/widget:1"},
		{"op": "replace", "path": "/spec/template/spec/containers/0/env/0/value", "value": "debug"}]`), client.FieldOwner("olm")))
	w.Await(widget, "Progressing=True/RollingOut")
	w.SetStatus(deployment, harness.Patch(`{"status": {"observedGeneration": %d}}`, deployment.Generation))
	w.Await(widget, "Progressing=False/AsExpected")
}

func TestFirstTakeoverIsAnAdoption(t *testing.T) {
	w := newWorld(t)
	w.CreateCSV(fixture.WithImage("theirs"))
	enforceBoth(w)
	w.AwaitEvent("Adopted")
	assert.Empty(t, w.Events("Repaired"))
	assert.Empty(t, w.Status(widget).Repairs)
}

func TestRemovedManifestForAForbiddenNamespaceLeavesTheStatus(t *testing.T) {
	w := newWorld(t)
	w.Proxy.Refuse(http.StatusForbidden, of("forbidden"))
	w.WriteManifest(fixture.WithName(gadget), fixture.WithNamespace("forbidden"))
	enforceInstalled(w, nil)
	awaitOutOfSync(w, gadget, "injected fault")

	w.RemoveManifest(gadget)
	harness.Eventually(t, func(c *assert.CollectT) { assert.Len(c, w.Statuses(), 1) })
	w.MustRun("status", "--wait", harness.Patience.String())
}

func TestOLMsCycleDoesNotRestartTheClock(t *testing.T) {
	w := newWorld(t)
	enforceInstalled(w, nil, "--degraded-after", "3s")
	cycle := [][2]string{{"Installing", "InstallWaiting"}, {"Failed", "InstallCheckFailed"}, {"Pending", "NeedsReinstall"}, {"InstallReady", "AllRequirementsMet"}}
	step := 0
	harness.Until(t, func() bool {
		setOLMStatus(w, widget, cycle[step%len(cycle)][0], cycle[step%len(cycle)][1], "apiServices not installed")
		step++
		return conditionOf(w.Status(widget), "Degraded").Status == metav1.ConditionTrue
	}, "it never becomes Degraded")
}

func TestPauseDoesNotUseUpTheGracePeriod(t *testing.T) {
	const grace = 4 * time.Second
	w := newWorld(t)
	enforceInstalled(w, nil, "--degraded-after", grace.String())
	w.MustRun("pause", widget)
	w.Edit(widget, "someone", harness.Patch(`{"spec": {"displayName": "Edited"}}`))
	drifted := w.Await(widget, "InSync=False/Drifted").LastTransitionTime
	harness.Until(t, func() bool { return time.Since(drifted.Time) > grace+time.Second }, "time stands still")

	w.Proxy.Refuse(http.StatusInternalServerError, harness.Request.WritesCSV)
	resumed := time.Now()
	w.MustRun("resume", widget)
	degraded := w.Await(widget, "Degraded=True/WriteFailed").LastTransitionTime
	assert.GreaterOrEqual(t, degraded.Sub(resumed.Truncate(time.Second)), grace)
}

func TestSubscriptionsCSVKeepsItsReplaces(t *testing.T) {
	w := newWorld(t)
	subscription := &v1alpha1.Subscription{ObjectMeta: w.Meta("theirs"), Spec: &v1alpha1.SubscriptionSpec{Package: "widget"}}
	w.Create(subscription)
	w.SetStatus(subscription, harness.Patch(`{"status": {"installedCSV": %q, "lastUpdated": "2026-01-01T00:00:00Z"}}`, widget))
	w.CreateCSV(fixture.WithReplaces("widget.v0"), fixture.WithLabel("operators.coreos.com/widget."+w.Namespace, ""))
	enforceBoth(w)
	w.Await(widget, "InSync=True/AsExpected", "Subscription theirs")
	w.Probe(widget)
	assert.Equal(t, "widget.v0", w.CSV(widget).Spec.Replaces)
}
