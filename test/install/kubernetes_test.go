package install

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"

	"github.com/psm-project/psm/test/fixture"
	"github.com/psm-project/psm/test/harness"
)

func allComponents(t *testing.T) []string {
	entries, err := os.ReadDir(manifestsDir("kubernetes", "components"))
	require.NoError(t, err)
	var names []string
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return names
}

func install(t *testing.T, components ...string) *harness.World {
	t.Parallel()
	return harness.InstallPSM(t, harness.Own(t, harness.OLM, monitoring), components...)
}

func TestBaseInstall(t *testing.T) {
	w := install(t)
	psm := w.RunPod("psm")
	csv := w.AwaitImage(harness.PackageServer, harness.PackageServerImage)
	assert.Contains(t, strings.Join(fixture.Container(csv).Command, " "), "--global-namespace olm")
	assert.Equal(t, map[string]string{"kubernetes.io/os": "linux"}, fixture.Deployment(csv).Template.Spec.NodeSelector)
	exercise(w)
	checkPeople(w)
	promtool(t, psm.Metrics(), "check", "metrics")
	psm.Stop()

	require.Zero(t, w.Kubectl("patch", "configmap", "psm-settings", "-p", `{"data": {"TOPOLOGY": "SingleReplica"}}`).Code)
	w.RunPod("psm")
	w.AwaitCSV(csv.Name, func(c *assert.CollectT, csv *fixture.CSV) {
		assert.EqualValues(c, 1, *fixture.Deployment(csv).Replicas)
	})
}

// The two components that bind psm for the whole cluster would hide a right that the others lack.
func TestEveryNarrowComponent(t *testing.T) {
	w := install(t, slices.DeleteFunc(allComponents(t), func(name string) bool { return name == "bundles" || name == "all-namespaces" })...)
	operators := harness.NewWorldIn(t, w.Cluster, "operators")
	require.Zero(t, operators.Kubectl("create", "rolebinding", "psm", "--clusterrole", "psm-enforcer", "--serviceaccount", "olm:psm").Code)
	w.WriteManifest(fixture.WithNamespace(operators.Namespace), fixture.WithRequired("Cache"))
	require.Zero(t, w.Kubectl("patch", "deployment", "psm", "--type", "json", "-p",
		`[{"op": "add", "path": "/spec/template/spec/containers/0/args/-", "value": "--gc-grace=1s"}]`).Code)
	psm := w.RunPod("psm")
	w.AwaitImage(harness.PackageServer, harness.PackageServerImage)
	w.Await(fixture.Name, "DependenciesResolved=False/NoProvider") // package dependency has the test with a catalog

	for _, kind := range harness.OwnedKinds {
		w.Create(harness.Owned(kind, "left", operators.OwnerLabels(fixture.Name)))
	}
	w.WriteManifest(fixture.WithName("other.v1"))
	w.RemoveManifest(fixture.Name)
	for _, kind := range harness.OwnedKinds {
		w.AwaitGone(harness.Owned(kind, "left", nil))
	}
	promtool(t, psm.Metrics(), "check", "metrics")
}

func TestAllNamespaces(t *testing.T) {
	w := install(t, "own-manifests", "all-namespaces")
	var names []string
	for _, namespace := range []string{"a", "b", "c", "d", "e"} {
		harness.NewWorldIn(t, w.Cluster, namespace)
		names = append(names, namespace+".v1")
		w.WriteManifest(fixture.WithName(namespace+".v1"), fixture.WithNamespace(namespace))
	}
	w.RunPod("psm")
	w.AwaitInSync(names...)
}

func TestTakeoverFromUpstream(t *testing.T) {
	w := install(t)
	w.CreateCSV(fixture.WithName(harness.PackageServer), fixture.WithLabel("olm.version", "v1.0.0"))
	w.RunPod("psm")
	csv := w.AwaitImage(harness.PackageServer, harness.PackageServerImage)
	w.AwaitInSync(harness.PackageServer)
	assert.Equal(t, "v1.0.0", csv.Labels["olm.version"])
	assert.Equal(t, "1.0.0", csv.Spec.Version.String())
	pod := fixture.Deployment(csv).Template.Spec
	assert.Empty(t, pod.PriorityClassName)
	assert.Contains(t, pod.Tolerations,
		corev1.Toleration{Key: "node-role.kubernetes.io/control-plane", Operator: corev1.TolerationOpExists, Effect: corev1.TaintEffectNoSchedule})
}

func TestOwnManifestsBeforeTheirConfigMap(t *testing.T) {
	w := install(t, "own-manifests", "prune")
	w.RunPod("psm")
	w.AwaitInSync(harness.PackageServer)
	w.WriteManifest()
	w.AwaitInSync(fixture.Name)
}

func TestTheNetworkPolicyLetsPSMWork(t *testing.T) {
	objects := kustomize(t)
	pod := ofKind[appsv1.Deployment](t, objects, "Deployment")[0].Spec.Template
	policies := ofKind[networkingv1.NetworkPolicy](t, objects, "NetworkPolicy")
	require.Len(t, policies, 1)
	policy := policies[0].Spec
	assert.Equal(t, pod.Labels, policy.PodSelector.MatchLabels)
	assert.Equal(t, []networkingv1.PolicyType{networkingv1.PolicyTypeIngress, networkingv1.PolicyTypeEgress}, policy.PolicyTypes)
	assert.Equal(t, pod.Spec.Containers[0].Ports[0].ContainerPort, policy.Ingress[0].Ports[0].Port.IntVal)
	assert.Equal(t, []networkingv1.NetworkPolicyEgressRule{{}}, policy.Egress)
}

func TestEveryComponentIsDocumented(t *testing.T) {
	page := read(t, filepath.Join(fixture.Root(), "docs", "install-kubernetes.md"))
	for _, component := range allComponents(t) {
		assert.Contains(t, page, "\n| `"+component+"` |")
	}
}
