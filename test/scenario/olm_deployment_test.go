package scenario

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/psm-project/psm/test/fixture"
	"github.com/psm-project/psm/test/harness"
)

func TestOLMRollsOutAChangeInPlace(t *testing.T) {
	w := installedWorld(t)
	gaps := w.WatchForGaps(w.app)
	w.Edit(w.name(v1), "test", harness.ImagePatch(w.image(v2)))
	assert.Contains(t, w.awaitPassed(v1, "InstallReady/ComponentUnhealthy").Message, "deployment changed old hash=")
	harness.Eventually(t, func(c *assert.CollectT) { assert.Equal(c, []string{w.image(v2)}, w.Serving(w.app)) })
	w.awaitStatus(v1, succeeded)
	assert.Empty(t, gaps.Gaps())
}

func TestOLMOverlooksACorrectionUntilPendingIsWritten(t *testing.T) {
	for name, test := range map[string]struct {
		options         []fixture.Option
		status, message string
	}{
		"before the progress deadline": {status: installing, message: "waiting for 1 outdated replica(s) to be terminated"},
		"after the progress deadline":  {options: []fixture.Option{shortDeadline}, status: checkFailed, message: "exceeded its progress deadline"},
	} {
		t.Run(name, func(t *testing.T) {
			w := installedWorld(t, test.options...)
			gaps := w.WatchForGaps(w.app)
			w.Edit(w.name(v1), "test", harness.ImagePatch(missingImage))
			w.awaitStatus(v1, test.status, test.message)
			w.awaitPodWaiting("ImagePullBackOff")

			w.Edit(w.name(v1), "test", harness.ImagePatch(w.image(v1)))
			w.assertStays(v1, test.status)
			assert.Equal(t, missingImage, w.deployment().Spec.Template.Spec.Containers[0].Image)

			w.setPending(v1)
			w.awaitRunning(v1)
			assert.Empty(t, gaps.Gaps())
		})
	}
}

func (w *world) awaitPodWaiting(reason string) {
	w.Helper()
	harness.Eventually(w, func(c *assert.CollectT) {
		var pods corev1.PodList
		require.NoError(c, w.Cluster.List(w.Context(), &pods, client.InNamespace(w.Namespace)))
		var reasons []string
		for _, pod := range pods.Items {
			for _, container := range pod.Status.ContainerStatuses {
				if container.State.Waiting != nil {
					reasons = append(reasons, container.State.Waiting.Reason)
				}
			}
		}
		assert.Equal(c, []string{reason}, reasons)
	})
}

func TestOLMLeavesADeploymentAtZeroUntilItsHashLabelGoes(t *testing.T) {
	w := installedWorld(t)
	// OLM reinstalls in the rare case that it sees the change before the Deployment controller has.
	harness.Until(t, func() bool {
		w.editDeployment("test", harness.Patch(`{"spec": {"replicas": 0}}`))
		return statusOf(w.sync(v1)) == succeeded && *w.deployment().Spec.Replicas == 0 && len(w.Serving(w.app)) == 0
	}, "the Deployment does not stay at zero")

	w.editDeployment("test", harness.Patch(`{"metadata": {"labels": {%q: null}}}`, harness.SpecHashLabel))
	w.awaitRunning(v1)
	assert.NotEmpty(t, w.deployment().Labels[harness.SpecHashLabel])
}

func TestOLMRevertsAnEditThatStartsARollout(t *testing.T) {
	w := installedWorld(t)
	w.editDeployment("test", harness.Patch(`[{"op": "replace", "path": "/spec/template/spec/containers/0/image", "value": %q}]`, missingImage))
	w.awaitPassed(v1, "Failed/ComponentUnhealthy")
	w.awaitPassed(v1, "Pending/NeedsReinstall")
	w.awaitRunning(v1)
	assert.Equal(t, w.image(v1), w.deployment().Spec.Template.Spec.Containers[0].Image)
}

func TestOLMRecreatesADeletedDeployment(t *testing.T) {
	w := installedWorld(t)
	w.Delete(w.deployment())
	assert.Contains(t, w.awaitPassed(v1, "Failed/ComponentUnhealthy").Message, "missing deployment with name="+w.app)
	w.awaitRunning(v1)
}

func TestOLMDeletesADeploymentRenamedInPlace(t *testing.T) {
	w := installedWorld(t)
	old := w.deployment()
	w.Edit(w.name(v1), "test", harness.Patch(`[{"op": "replace", "path": "/spec/install/spec/deployments/0/name", "value": "renamed"}]`))
	w.AwaitGone(old)
	w.awaitStatus(v1, succeeded)
	assert.Equal(t, []string{w.image(v1)}, w.Serving("renamed"))
}
