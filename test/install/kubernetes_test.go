package install

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	rbacv1 "k8s.io/api/rbac/v1"

	"github.com/psm-project/psm/test/fixture"
	"github.com/psm-project/psm/test/harness"
)

var allComponents = []string{"own-manifests", "prune", "install-dependencies", "monitoring", "edit-warning"}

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

func TestEveryComponent(t *testing.T) {
	w := install(t, allComponents...)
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

func TestEditWarning(t *testing.T) {
	w := install(t, "edit-warning")
	managed := []fixture.Option{fixture.WithLabel("psm.managed", "true"), fixture.WithLabel("psm.instance-namespace", "olm")}
	w.CreateCSV(managed...)
	w.CreateCSV(append(managed, fixture.WithName("copy.v1"), fixture.WithLabel("olm.copiedFrom", "elsewhere"))...)
	w.CreateCSV(fixture.WithName("unmanaged.v1"))
	const spec = `{"spec": {"displayName": "Edited"}}`
	edit := func(name, patch string, args ...string) string {
		result := w.Kubectl(append([]string{"patch", "csv", name, "--type", "merge", "-p", patch, "--dry-run=server"}, args...)...)
		require.Zero(t, result.Code, "it never denies: %s", result.Stderr)
		return result.Stderr
	}
	harness.Until(t, func() bool { return edit(fixture.Name, spec) != "" }, "there is no warning")
	assert.Regexp(t, `will revert this edit.* psm pause olm/widget.v1 --namespace olm\n$`, edit(fixture.Name, spec))

	assert.Empty(t, edit(fixture.Name, spec, "--field-manager", "psm"))
	assert.Empty(t, edit(fixture.Name, `{"status": {"phase": "Failed"}}`, "--subresource", "status"))
	assert.Empty(t, edit(fixture.Name, `{"metadata": {"annotations": {"olm.operatorGroup": "g"}}}`))
	assert.Empty(t, edit("copy.v1", spec))
	assert.Empty(t, edit("unmanaged.v1", spec))
}

// rights lists all that the roles grant, as "VERB RESOURCE".
func rights(t *testing.T, objects []object) []string {
	var all []string
	for _, role := range ofKind[rbacv1.Role](t, objects, "Role", "ClusterRole") {
		for _, rule := range role.Rules {
			assert.NotContains(t, rule.APIGroups, "*")
			assert.Empty(t, rule.NonResourceURLs)
			for _, verb := range rule.Verbs {
				for _, resource := range rule.Resources {
					all = append(all, role.Name+": "+verb+" "+resource)
				}
			}
		}
	}
	return all
}

func TestLeastPrivilege(t *testing.T) {
	base := rights(t, kustomize(t))
	for _, right := range append(rights(t, payload(t, "1", selfManaged, capability)), base...) {
		assert.NotRegexp(t, `\*|secrets|delete|escalate|impersonate|: bind |: (create|update|patch) (cluster)?role`, right)
	}
	for component, allowed := range map[string]string{
		"own-manifests":        `^psm-enforcer: (list|watch) catalogsources$`,
		"install-dependencies": `^psm-enforcer: (list|create) subscriptions$`,
		"prune": `^psm-enforcer: delete clusterserviceversions$|` +
			`^psm-collector: (list|watch|delete) (clusterroles|clusterrolebindings|\w+webhookconfigurations|apiservices)$`,
		"monitoring": "^$", "edit-warning": "^$",
	} {
		objects := kustomize(t, component)
		assert.False(t, slices.ContainsFunc(objects, func(o object) bool { return o.GetKind() == "Namespace" }), "the Namespace is OLM's")
		for _, right := range slices.DeleteFunc(rights(t, objects), func(right string) bool { return slices.Contains(base, right) }) {
			assert.Regexp(t, allowed, right, component)
		}
	}
}
