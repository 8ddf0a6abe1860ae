package install

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	rbacv1 "k8s.io/api/rbac/v1"

	"github.com/psm-project/psm/test/harness"
)

// rights lists all that the roles grant, as "ROLE: VERB RESOURCE", and the bindings, as "KIND ROLE".
func rights(t *testing.T, objects []object) []string {
	var all []string
	for _, role := range ofKind[rbacv1.Role](t, objects, "Role", "ClusterRole") {
		for _, rule := range role.Rules {
			if slices.Contains(rule.APIGroups, "*") {
				assert.Equal(t, []string{"*"}, rule.Resources, "a wildcard must show in the list")
			}
			assert.Empty(t, rule.NonResourceURLs)
			for _, verb := range rule.Verbs {
				for _, resource := range rule.Resources {
					all = append(all, role.Name+": "+verb+" "+resource)
				}
			}
		}
	}
	for _, binding := range ofKind[rbacv1.RoleBinding](t, objects, "RoleBinding", "ClusterRoleBinding") {
		all = append(all, binding.Kind+" "+binding.RoleRef.Name)
	}
	return all
}

func TestLeastPrivilege(t *testing.T) {
	base := rights(t, kustomize(t))
	for _, right := range append(rights(t, payload(t, "1", selfManaged, capability)), base...) {
		assert.NotRegexp(t, `\*|secrets|delete|escalate|impersonate|: bind |: (create|update|patch) ((cluster)?role|customresource)`, right)
	}
	assert.NotContains(t, base, "ClusterRoleBinding psm-enforcer")
	added := map[string]string{
		"own-manifests":        `^psm-enforcer: ((list|watch) catalogsources|delete clusterserviceversions|patch services)$`,
		"install-dependencies": `^psm-enforcer: create subscriptions$`,
		"prune": `^psm-enforcer: delete clusterserviceversions$|^psm: delete configmaps$|^ClusterRoleBinding psm-collector$|` +
			`^psm-collector: (list|watch|delete) (clusterroles|clusterrolebindings|\w+webhookconfigurations|apiservices)$`,
		"bundles": `^psm: (get|list|create|update|delete) secrets$|^ClusterRoleBinding psm-(bundles|enforcer)$|` +
			`^psm-bundles: ((get|list|watch|create|patch|delete) \w+|list \*|(bind|escalate) (cluster)?roles)$`,
		"allow-downtime": `^psm-enforcer: delete deployments$`,
		"all-namespaces": `^ClusterRoleBinding psm-enforcer$`,
		"rollback":       "^$", "monitoring": "^$", "edit-warning": "^$",
	}
	for _, component := range allComponents(t) {
		require.Contains(t, added, component)
		objects := kustomize(t, component)
		assert.False(t, slices.ContainsFunc(objects, func(o object) bool { return o.GetKind() == "Namespace" }), "the Namespace is OLM's")
		for _, right := range slices.DeleteFunc(rights(t, objects), func(right string) bool { return slices.Contains(base, right) }) {
			assert.Regexp(t, added[component], right, component)
			assert.NotRegexp(t, `delete (namespaces|customresourcedefinitions)`, right)
		}
	}
}

func TestBothInstallsGrantTheSame(t *testing.T) {
	rename := strings.NewReplacer(manager, "psm", "psm-enforcer", "psm")
	normalized := func(objects []object, extra ...string) []string {
		all := append(rights(t, objects), extra...)
		for i := range all {
			all[i] = rename.Replace(all[i])
		}
		return slices.Compact(slices.Sorted(slices.Values(all)))
	}
	// Only the payload serves metrics over TLS.
	assert.Equal(t, normalized(kustomize(t), "psm: create tokenreviews"), normalized(payload(t, "1", selfManaged, capability)))
}

func TestOnlyTheOperatorRoleStoresRequests(t *testing.T) {
	w := install(t)
	store := func(role, name, value string) harness.Result {
		path := w.WriteFile("request.yaml", "{apiVersion: v1, kind: ConfigMap, metadata: {name: "+name+"}, data: {key: "+value+"}}")
		return w.Kubectl("apply", "--server-side", "-f", path, "--as", "system:serviceaccount:olm:"+role)
	}
	const requests = "psm-packageserver.requests"
	for _, role := range []string{"psm-viewer", "psm-pauser", "psm-operator"} {
		require.Zero(t, w.Kubectl("create", "rolebinding", role, "--role", role, "--serviceaccount", "olm:"+role).Code)
		w.AwaitRights(role)
	}
	for _, value := range []string{"created", "updated"} {
		assert.Contains(t, store("psm-viewer", requests, value).Stderr, "forbidden")
		assert.Contains(t, store("psm-pauser", requests, value).Stderr, "forbidden")
		assert.Empty(t, store("psm-operator", requests, value).Stderr)
	}
	assert.Contains(t, store("psm-operator", "psm-manifests", "created").Stderr, "forbidden", "whoever writes the manifests controls the cluster")
}
