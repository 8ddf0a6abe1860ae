package reconciler_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	rbacv1 "k8s.io/api/rbac/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/psm-project/psm/pkg/internal/desired"
	"github.com/psm-project/psm/pkg/internal/event"
	"github.com/psm-project/psm/pkg/internal/kube"
	"github.com/psm-project/psm/pkg/internal/preview"
	"github.com/psm-project/psm/pkg/internal/rollout"
	"github.com/psm-project/psm/test/fixture"
	"github.com/psm-project/psm/test/harness"
)

const getsSecrets = "get secrets in all namespaces"

func mayGetSecrets(b *fixture.Bundle) {
	permission := &b.CSV.Spec.InstallStrategy.StrategySpec.ClusterPermissions[0]
	permission.Rules = append(permission.Rules, rbacv1.PolicyRule{Verbs: []string{"get"}, APIGroups: []string{""}, Resources: []string{"secrets"}})
}

func gained(version string, want ...string) step {
	return all(hasCSV(version), func(w *world) { assert.Equal(w, want, w.record().Target().NewRights) })
}

// withLiveCSV creates the first version's CSV as someone else.
func withLiveCSV(w *world) {
	w.Create(w.Bundle(fixture.WithVersion(v1)).CSV)
	w.Object(kube.OperatorGroupKind, "all", "spec: {}")
	w.options.Rollout.Adopt = true
}

func TestNewRights(t *testing.T) {
	running := all(bundle(v1), good(v1))
	becomesAdmin := func(w *world) {
		bundle(v2, fixture.WithManifest("admin", fmt.Sprintf(`{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRoleBinding, metadata: {name: %s},
			roleRef: {kind: ClusterRole, name: cluster-admin}, subjects: [{kind: ServiceAccount, name: %[1]s}]}`, w.Namespace)))(w)
	}
	robotReadsSecrets := func(w *world) {
		w.Object(kube.ServiceAccountKind, "robot", "")
		w.Object(rbac("Role"), "r", `rules: [{verbs: [get], apiGroups: [""], resources: [secrets], resourceNames: [a]}]`)
		w.Object(rbac("RoleBinding"), "r", "roleRef: {kind: Role, name: r}, subjects: [{kind: ServiceAccount, name: robot}]")
	}
	asRobot := fixture.WithCSV(func(csv *fixture.CSV) { fixture.Deployment(csv).Template.Spec.ServiceAccountName = "robot" })
	losesRevisions := func(w *world) {
		require.NoError(w, w.reconciler.Store.Revisions.Delete(w.Context(), w.key(), w.record().History))
	}
	packageServer := func(w *world) {
		csv := w.Bundle(fixture.WithVersion(v1), asRobot, mayGetSecrets).CSV
		w.use(nil, &desired.Revision{Source: desired.EmbeddedSource, CSV: csv, Permanent: true})
	}
	readsRBAC := func(r harness.Request) bool {
		return r.Of("clusterrolebindings") || r.Of("rolebindings") || r.Of("clusterroles")
	}
	run(t, map[string]scenario{
		"are none in a first install, or with the same rules": {steps: steps{running, gained(v1), bundle(v2), gained(v2), hasEvents(event.NewRights, 0)}},
		"leave one Event": {steps: steps{
			running, restart, bundle(v2, mayGetSecrets), gained(v2, getsSecrets), settle, hasEvents(event.NewRights, 1, getsSecrets),
		}},
		"leave no Event at a rollback": {options{withRollback}, steps{
			stuckUpgrade(bundle(v1, mayGetSecrets), bundle(v2)), after(rollout.DefaultDeadline), history(rolledBack), gained(v1), hasEvents(event.NewRights, 0),
		}},
		"include a role of the cluster": {steps: steps{running, becomesAdmin, gained(v2,
			"do anything with every resource in all namespaces, through ClusterRole cluster-admin", "do anything with the path *, through ClusterRole cluster-admin")}},
		"include those of another account": {steps: steps{running, robotReadsSecrets, bundle(v2, asRobot), func(w *world) {
			gained(v2, "get secrets named a in namespace "+w.Namespace+", through Role r")(w)
		}}},
		"are those over a CSV that psm takes over": {options{withLiveCSV}, steps{bundle(v2, mayGetSecrets), gained(v2, getsSecrets)}},
		"are possible if the stored revision is lost": {steps: steps{running, losesRevisions, restart, bundle(v2, mayGetSecrets), hasCSV(v2), func(w *world) {
			rights := w.record().Target().NewRights
			require.Len(w, rights, 2)
			assert.Contains(w, rights[0], "possibly any right")
			assert.Equal(w, getsSecrets, rights[1])
		}}},
		"cost the package server no request": {options{withLiveCSV}, steps{
			sendsNo(readsRBAC, packageServer, settle, func(w *world) {
				w.await("true", func(reconcile.Result) string {
					return fmt.Sprint(w.record().Target() != nil && slices.Contains(w.record().Target().NewRights, getsSecrets))
				})
			}),
		}},
	})
}

func previewed(check func(*world, *preview.Preview)) step {
	return sendsNo(harness.Request.Writes, func(w *world) {
		previewer, err := preview.New(w.Context(), w.Client, w.options, w.set)
		require.NoError(w, err)
		p, err := previewer.Preview(w.Context(), w.key())
		require.NoError(w, err)
		check(w, p)
	})
}

func TestPreviewOfRights(t *testing.T) {
	running, lifted := all(bundle(v1), good(v1)), rendered("Role", "ClusterRole")
	shows := func(isFirstInstall, isRefused bool, want ...string) step {
		return previewed(func(w *world, p *preview.Preview) {
			assert.Equal(w, want, p.Rights)
			assert.Equal(w, isFirstInstall, p.IsFirstInstall)
			assert.Equal(w, isRefused, p.Refusal != "", p.Refusal)
		})
	}
	subscribed := func(w *world) {
		w.Object(kube.SubscriptionKind, "s", "spec: {name: "+w.Namespace+", source: s, sourceNamespace: s}")
	}
	olmLifts := func(w *world) {
		role, namesake := rendered("Role", "Role")(w), lifted(w)
		require.True(w, w.Exists(role))
		namesake.SetLabels(role.GetLabels())
		require.NoError(w, w.Cluster.Create(w.Context(), namesake))
	}
	revokesCopy := func(want bool) step {
		return previewed(func(w *world, p *preview.Preview) {
			require.Empty(w, p.Refusal)
			assert.Equal(w, want, slices.ContainsFunc(p.Removals, func(r preview.Removal) bool {
				return r.Lifted && r.Kept == "" && r.Kind == "ClusterRole" && r.Name == lifted(w).GetName()
			}), p.Removals)
		})
	}
	withoutPermissions := func(b *fixture.Bundle) { b.CSV.Spec.InstallStrategy.StrategySpec.Permissions = nil }
	run(t, map[string]scenario{
		"of a first install": {steps: steps{
			bundle(v1), shows(true, false, "get, list and watch namespaces in all namespaces", "list nodes and pods in all namespaces"),
		}},
		"of an upgrade": {steps: steps{
			running, shows(false, false), bundle(v2), shows(false, false), bundle(v2, mayGetSecrets), shows(false, false, getsSecrets),
		}},
		"of a refused upgrade": {steps: steps{running, subscribed, bundle(v2, mayGetSecrets), shows(false, true, getsSecrets)}},
		"of a release that was rolled back": {options{withRollback}, steps{
			stuckUpgrade(bundle(v1), bundle(v2, mayGetSecrets)), after(rollout.DefaultDeadline), history(rolledBack), lacksCSV(v2), shows(false, true, getsSecrets),
		}},
		"has OLM's copy of a role that is revoked": {steps: steps{
			running, olmLifts, revokesCopy(false), bundle(v2), revokesCopy(false), bundle(v1, withoutPermissions), revokesCopy(true),
			bundle(v1, fixture.WithInstallModes(v1alpha1.InstallModeTypeOwnNamespace)), revokesCopy(true),
		}},
		"lacks someone else's role of that name": {steps: steps{
			running, func(w *world) { require.NoError(w, w.Cluster.Create(w.Context(), lifted(w))) }, bundle(v1, withoutPermissions), revokesCopy(false),
		}},
	})
}

func TestPreviewWarnsOfAFieldThatTheClustersCRDLacks(t *testing.T) {
	withCRD := func(w *world) {
		crd := fixture.NewBundle("monitors").CRD
		crd.Name, crd.Spec.Group = "podmonitors.monitoring.coreos.com", "monitoring.coreos.com"
		crd.Spec.Names = apiextensionsv1.CustomResourceDefinitionNames{Plural: "podmonitors", Kind: "PodMonitor"}
		require.NoError(w, w.Cluster.InstallCRDs(crd))
	}
	monitor := func(spec string) step {
		return bundle(v1, fixture.WithManifest("m", "{apiVersion: monitoring.coreos.com/v1, kind: PodMonitor, metadata: {name: m}, spec: {"+spec+"}}"))
	}
	warns := func(want ...string) step {
		return previewed(func(w *world, p *preview.Preview) { assert.ElementsMatch(w, want, p.Warnings) })
	}
	const dropped = "PodMonitor m is applied without spec.newer, which this cluster's PodMonitor API lacks"
	run(t, map[string]scenario{"in a new object and in one that exists": {options{withCRD}, steps{
		monitor("size: a, newer: 1"), warns(dropped), monitor("size: a"), warns(), good(v1),
		monitor("size: a, newer: 1"), warns(dropped), monitor("size: b, newer: 1"), warns(dropped),
	}}})
}
