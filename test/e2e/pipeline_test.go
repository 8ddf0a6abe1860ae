package e2e

import (
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	rbacv1 "k8s.io/api/rbac/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/psm-project/psm/test/fixture"
	"github.com/psm-project/psm/test/harness"
)

func TestAChangeFromItsDiffToItsRollout(t *testing.T) {
	o := newOperator(t)
	delivered, patience := o.folder("1.0.0"), harness.Patience.String()
	o.Start("--bundle", delivered, "--prune")
	o.MustRun("status", "--wait", patience, "--bundle", delivered)
	assert.Equal(t, harness.Result{}, o.Run("diff", "--bundle", delivered))

	refused := o.folder("2.0.0", fixture.WithCRDVersions("v2"))
	assertFails(t, o.Run("diff", "--bundle", refused), 1, "would be REFUSED", "things."+o.app)
	o.bundle("2.0.0", fixture.WithCRDVersions("v2")).Write(t, delivered)
	assertFails(t, o.Run("status", "--wait", patience, "--bundle", refused), 1, "waiting will not change that", "RolloutHeld")

	next := o.bundle("2.0.0", fixture.WithoutManifest("metrics"), fixture.WithCSV(func(csv *fixture.CSV) {
		rule := &csv.Spec.InstallStrategy.StrategySpec.Permissions[0].Rules[0]
		rule.Resources = append(rule.Resources, "secrets")
	}))
	checkout := next.Write(t, filepath.Join(t.TempDir(), "bundle"))
	plan := o.Run("diff", "--bundle", checkout)
	assertFails(t, plan, 1, "replaces "+o.app+".v1.0.0", "Pods would roll in Deployment "+o.app, "-metrics would be deleted", "changed in the manifests")
	assert.NotContains(t, plan.Stdout, "unknown")
	assert.Regexp(t, `(?m)^\+ +- secrets$`, plan.Stdout)
	assert.NotRegexp(t, `(?m)^\+ +- (nodes|pods)$`, plan.Stdout, "the rights that it has already are no change")
	assert.NotContains(t, plan.Stdout, "REFUSED")
	assert.Contains(t, o.FailedWait("--bundle", checkout), "has not read revision")
	next.Write(t, delivered)
	o.MustRun("status", "--wait", patience, "--bundle", checkout)

	page := o.MustRun("describe", o.app)
	for _, pattern := range []string{`Version: +2.0.0`, `ConfigMap: .*-settings`, `1/1 +Running`, `\n +1 +1.0.0`, `ago: Normal InstallSucceeded`} {
		assert.Regexp(t, pattern, page)
	}
}

func TestAReaderSeesDriftInABundlesObjects(t *testing.T) {
	o := newOperator(t)
	o.Start("--bundle", o.folder("1.0.0"))
	o.MustRun("status", "--wait", harness.Patience.String())
	o.Grant("reader", rbacv1.PolicyRule{APIGroups: []string{"*"}, Resources: []string{"*"}, Verbs: []string{"get", "list"}})
	reader := o.As("reader").Kubeconfig
	quiet := o.RunAs(reader, "diff")
	assert.Zero(t, quiet.Code, quiet.Stdout+quiet.Stderr)

	o.MustRun("pause", o.app)
	edit := harness.Patch(`[{"op":"replace","path":"/data/version","value":"edited"}]`)
	require.NoError(t, o.Cluster.Patch(t.Context(), o.settings(), edit, client.FieldOwner("kubectl-edit")))
	admin := o.Run("diff")
	assertFails(t, admin, 1, "changed by kubectl-edit", "-  version: edited")
	assertFails(t, o.RunAs(reader, "diff"), 1, "changed by kubectl-edit", "-  version: edited", "a dry run is not allowed")
}

func TestDiffSaysWhatItsCallerCannotRead(t *testing.T) {
	o := newOperator(t)
	folder := o.folder("1.0.0")
	o.MustRun("apply", "--bundle", folder)
	viewer := o.As("viewer").Kubeconfig
	grant := func(resources ...string) {
		o.Grant("viewer", rbacv1.PolicyRule{APIGroups: []string{"*"}, Resources: resources, Verbs: []string{"get", "list"}})
	}
	assertUnreadable := func(what string) {
		result := o.RunAs(viewer, "diff", "--bundle", folder)
		assertFails(t, result, 2, "with your credentials, this command cannot read "+what, "forbidden")
		assert.NotContains(t, result.Stderr, "psm writes nothing")
	}
	grant("configmaps", "leases")
	assertUnreadable("CSVs")
	assert.NotContains(t, o.RunAs(viewer, "diff").Stderr, "give its manifests", "they would not help")
	grant("clusterserviceversions")
	assertUnreadable("OperatorGroups")
}

func TestAComponentsNamespaceFindsItsController(t *testing.T) {
	w := newWorld(t)
	team := harness.NewWorld(t, shared)
	w.WriteManifest(fixture.WithNamespace(team.Namespace))
	w.WriteManifest(fixture.WithName(gadget))
	w.Enforce()
	w.AwaitInSync(widget, gadget)

	assert.Equal(t, widget+"\n", team.MustRun("status", "-o", "name"))
	team.MustRun("pause", widget)
	w.Await(widget, "Paused=True/PauseRequested")
	team.Drift(widget)
	assertFails(t, team.Run("diff"), 1, harness.DriftedImage)
	assertFails(t, team.Run("delete", widget), 1, "is enforced by the running psm instance "+w.Namespace)
	assert.Regexp(t, `(?m)^`+team.Namespace+` +`+widget+` `, w.MustRun("status", "-A", "--no-headers"))
}

func TestStatusSaysWhereItLooked(t *testing.T) {
	w := newWorld(t)
	result := w.Run("status", "-o", "json")
	assert.Zero(t, result.Code)
	assert.JSONEq(t, `{"items": []}`, result.Stdout)
	assert.Regexp(t, w.Namespace+`.*openshift-operator-lifecycle-manager.*olm`, result.Stderr)
	assertFails(t, w.Run("status", "--as", "nobody"), 1, `User "nobody" cannot list`)
}
