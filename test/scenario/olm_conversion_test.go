package scenario

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/psm-project/psm/test/fixture"
	"github.com/psm-project/psm/test/harness"
)

// convertingWorld has v1 running with a conversion webhook, and a Thing.
func convertingWorld(t *testing.T) *world {
	w := newWorld(t)
	w.ServeConversion(w.app)
	require.NoError(t, w.Cluster.InstallCRDs(w.bundleWith(v1, fixture.WithCRDVersions("v1", "v2"), fixture.WithCapacity()).CRD))
	w.Create(&corev1.ServiceAccount{ObjectMeta: w.Meta(w.app)})
	w.Grant(w.app, may("list", "nodes"))
	w.createRole(w.Meta("by-hand"))
	w.CreateOperatorGroup()
	w.createConverting(v1)
	w.awaitRunning(v1)
	w.writeThing("v2", spec{"capacity": "large"})
	return w
}

func (w *world) createConverting(version string, options ...fixture.Option) {
	w.Helper()
	w.Create(w.bundleWith(version, fixture.WithConversion(), fixture.WithCSV(append(options, fixture.WithNamespace(w.Namespace))...)).CSV)
}

func TestOLMArmsConversionAndReinstallsWithoutIt(t *testing.T) {
	w := convertingWorld(t)
	armed, secret := w.crd().Spec.Conversion, &corev1.Secret{ObjectMeta: w.Meta(w.app + "-service-cert")}
	require.True(t, w.Exists(secret))
	require.Equal(t, webhook, armed.Strategy)
	assert.Equal(t, w.olmsService(), armed.Webhook.ClientConfig.Service)
	assert.Equal(t, secret.Data["olmCAKey"], armed.Webhook.ClientConfig.CABundle)
	w.assertThingKeeps("v1", spec{"size": "large"})

	require.NoError(t, w.Cluster.Patch(t.Context(), w.crd(),
		harness.Patch(`{"spec": {"conversion": {"webhook": {"clientConfig": {"caBundle": null, "service": {"name": "other"}}}}}}`)))
	w.sync(v1)
	assert.Equal(t, "calculated deployment install is bad", w.awaitPassed(v1, "Pending/NeedsReinstall").Message)
	w.awaitRunning(v1)
	assert.Equal(t, armed, w.crd().Spec.Conversion)
	w.assertThingKeeps("v2", spec{"capacity": "large"})
}

func TestOLMResetsConversionByTheLastSpecOfADeletedCSV(t *testing.T) {
	w := convertingWorld(t)
	history := w.watchCRD()
	w.createConverting(v2, w.replaces(v1), broken)
	w.awaitStatus(v2, installing, "outdated replica")
	w.addOwner(v1)
	w.Edit(w.name(v2), "test", harness.Patch(`{"spec": {"webhookdefinitions": null}}`))
	w.remove(v2)
	w.AwaitGone(&corev1.Service{ObjectMeta: w.Meta(w.olmsService().Name)})

	w.createConverting(v3, w.replaces(v1), broken)
	w.awaitStatus(v3, installing, "outdated replica")
	for _, crd := range history() {
		assert.Equal(t, converting, stateOf(crd))
	}
	w.remove(v3)
	w.awaitCRD(crdState{converting.Served, "v2", none})
	w.assertStays(v1, replacing)
}

func TestOLMLeavesConversionOnWhenASuccessorDropsTheWebhook(t *testing.T) {
	w := convertingWorld(t)
	w.create(v2, w.replaces(v1))
	w.awaitRunning(v2)
	w.AwaitGone(&corev1.Service{ObjectMeta: w.Meta(w.olmsService().Name)})
	w.sync(v2)
	assert.Equal(t, converting, stateOf(w.crd()))
	w.awaitNoConversion("v1")
}
