package e2e

import (
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	configv1 "github.com/openshift/api/config/v1"
	operatorsv1 "github.com/operator-framework/api/pkg/operators/v1"
	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/psm-project/psm/test/fixture"
	"github.com/psm-project/psm/test/harness"
)

func createPod(w *harness.World, app string) *corev1.Pod {
	pod := &corev1.Pod{ObjectMeta: w.Meta(app + "-0"), Spec: fixture.Deployment(fixture.New()).Template.Spec}
	pod.Labels = map[string]string{"app": app}
	w.Create(pod)
	return pod
}

func startInstalling(w *harness.World, name string) {
	w.Deploy(name)
	w.SetPhase(name, v1alpha1.CSVPhaseInstalling, v1alpha1.CSVReasonWaiting)
}

func TestFromCreatedToAvailable(t *testing.T) {
	w := newWorld(t)
	psm := enforceBoth(w, "--degraded-after", "1s")
	w.Await(widget, "Available=False/NoOperatorGroup")
	w.Create(&operatorsv1.OperatorGroup{ObjectMeta: w.Meta("group")})
	w.Await(widget, "Available=False/NotSeenByOLM")
	w.SetStatus(w.Ref(widget), harness.Patch(`{"status": {"phase": "Pending", "reason": "RequirementsNotMet", "requirementStatus": [
		{"group": "", "version": "v1", "kind": "ServiceAccount", "name": "robot", "status": "NotPresent", "message": ""}]}}`))
	w.Await(widget, "Degraded=True/RequirementsNotMet", "ServiceAccount robot")
	assert.Contains(t, w.FailedWait(), "RequirementsNotMet")
	assert.Empty(t, w.Events("AvailableChanged"), "a first value is no transition")

	watcher := harness.Spawn(t, nil, harness.Binary(t), "status", widget, "--watch", "-n", w.Namespace, "--kubeconfig", w.Cluster.Kubeconfig)
	watcher.AwaitLog("robot")
	w.Install(widget)
	w.MustRun("status", widget, "--wait", harness.Patience.String())
	w.Await(widget, "Degraded=False/AsExpected")
	w.AwaitEvent("AvailableChanged")
	awaitMetric(w, psm, `psm_component_condition{condition="Available",name=%q,namespace=%q} 1`, widget, w.Namespace)
	harness.Eventually(t, func(c *assert.CollectT) { assert.Regexp(c, `widget.v1 +1.0.0 +True +True`, watcher.Log()) })

	available := w.Await(widget, "Available=True/AsExpected")
	psm.Stop()
	assert.Contains(t, w.MustRun("status"), "stale")
	assert.Contains(t, w.FailedWait(widget), "stale")

	w.WriteManifest(fixture.WithImage("next"))
	w.Enforce()
	w.Await(widget, "Progressing=True/RollingOut") // although the phase is still Succeeded
	assert.Equal(t, available, w.Await(widget, "Available=True/AsExpected"))
}

func TestCauseHiddenInAPod(t *testing.T) {
	w := newWorld(t)
	pod := createPod(w, "widget")
	event := w.Warn(pod, "default-scheduler", "FailedScheduling", "0/3 nodes \x1b[2Jare available"+strings.Repeat(".", 5000))
	w.Warn(createPod(w, "unrelated"), "kubelet", "BackOff", "someone else's trouble")
	psm := enforceBoth(w)
	startInstalling(w, widget)
	w.Await(widget, "Available=False/WarningEvent", "widget-0", "FailedScheduling")
	w.AwaitInSync(widget)
	status := w.MustRun("status")
	assert.NotContains(t, status, "\x1b")
	assert.NotContains(t, status, "someone else")
	assert.Less(t, len(status), 2000)

	psm.Stop()
	w.Delete(event) // as it does when it expires
	w.Enforce()
	w.SetPhase(widget, v1alpha1.CSVPhaseFailed, v1alpha1.CSVReasonInstallCheckFailed)
	w.Await(widget, "Progressing=True/RollingOut")
	w.Probe(gadget)
	w.Await(widget, "Available=False/WarningEvent", "FailedScheduling")

	w.SetStatus(pod, harness.Patch(`{"status": {"containerStatuses": [{"name": "manager", "state": {"waiting": {"reason": "ImagePullBackOff"}}}]}}`))
	w.Await(widget, "Available=False/ContainerWaiting", "ImagePullBackOff")
}

func TestLoadBalancer(t *testing.T) {
	w := newWorld(t)
	enforceBoth(w)
	w.Await(widget, "LoadBalancerManaged=False/NoLoadBalancer")
	w.WriteManifest(fixture.WithLabel("psm.load-balancer", "front"))
	w.Await(widget, "LoadBalancerReady=False/ServiceNotFound")

	service := w.CreateLoadBalancer("front", "widget")
	for _, reason := range []string{"SyncLoadBalancerFailed", "CreatingLoadBalancerFailed"} {
		w.Await(widget, "LoadBalancerReady=False/LoadBalancerPending")
		w.Warn(service, "service-controller", reason, "quota exceeded")
		w.Await(widget, "LoadBalancerReady=False/"+reason, "quota exceeded")
		w.Delete(service) // its Event says nothing of the next Service of that name
		service = w.CreateLoadBalancer("front", "widget")
	}
	w.Warn(service, "service-controller", "SyncLoadBalancerFailed", "quota exceeded")
	w.SetStatus(service, harness.Patch(`{"status": {"loadBalancer": {"ingress": [{"ip": "192.0.2.1"}]}}}`))
	w.Await(widget, "LoadBalancerReady=True/LoadBalancerProvisioned")
}

func TestUnreadableDetailBlocksNothing(t *testing.T) {
	w := newWorld(t)
	w.Proxy.Refuse(http.StatusForbidden, func(r harness.Request) bool { return r.Of("events") || r.Of("services") })
	enforceBoth(w)
	startInstalling(w, widget)
	w.Await(widget, "Available=False/DeploymentUnavailable", "detail is missing", "Events")
	w.Await(widget, "LoadBalancerManaged=Unknown/DetailMissing")
	w.Probe(widget)

	w.Proxy.Inject(nil)
	w.Await(widget, "Available=False/DeploymentUnavailable", "no Warning Event")
}

func TestRealSchedulerExplains(t *testing.T) {
	w := ownWorld(t, harness.OLM)
	enforceBoth(w)
	startInstalling(w, widget)
	if _, err := os.Stat(filepath.Join(w.Cluster.Assets, "kube-scheduler")); err != nil {
		t.Log("This control plane has no scheduler, so the test writes what that would")
		w.Warn(createPod(w, "widget"), "default-scheduler", "FailedScheduling", "no nodes available to schedule pods")
	} else {
		common := []string{"--kubeconfig", w.Cluster.Kubeconfig, "--leader-elect=false", "--secure-port=0"}
		harness.Spawn(t, nil, filepath.Join(w.Cluster.Assets, "kube-scheduler"), common...)
		harness.Spawn(t, nil, filepath.Join(w.Cluster.Assets, "kube-controller-manager"), append(common, "--controllers=deployment,replicaset")...)
	}
	w.Await(widget, "Available=False/WarningEvent", "pod widget-", "FailedScheduling", "no nodes available")
	assert.Contains(t, w.MustRun("status"), "FailedScheduling")
}

func TestClusterOperator(t *testing.T) {
	w := newWorld(t)
	w.WriteManifest()
	operator := &configv1.ClusterOperator{ObjectMeta: metav1.ObjectMeta{Name: w.Namespace}}
	start := func(release string) *harness.Process {
		w.Env = []string{"RELEASE_VERSION=" + release}
		return w.Enforce("--cluster-operator", operator.Name)
	}
	await := func(want string) {
		t.Helper()
		harness.Eventually(t, func(c *assert.CollectT) {
			live := &configv1.ClusterOperator{ObjectMeta: operator.ObjectMeta}
			require.True(c, w.Exists(live))
			var got []string
			for _, condition := range live.Status.Conditions {
				if condition.Status == configv1.ConditionTrue {
					got = append(got, string(condition.Type))
				}
			}
			for _, version := range live.Status.Versions {
				got = append(got, version.Name+"="+version.Version)
			}
			assert.Equal(c, want, strings.Join(got, " "))
			assert.Len(c, live.Status.RelatedObjects, 2)
		})
	}
	psm := start("1")
	await("Progressing Upgradeable")
	w.Install(widget)
	await("Available Upgradeable operator=1")
	psm.Stop()

	w.WriteManifest(fixture.WithImage("next"))
	start("2")
	await("Available Progressing Upgradeable operator=1")
	w.Install(widget)
	await("Available Upgradeable operator=2")
	w.Delete(operator)
	w.MustRun("pause", widget)
	await("Available operator=2")
}
