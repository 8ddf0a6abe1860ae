package e2e

import (
	"encoding/json"
	"testing"

	jsonpatch "github.com/evanphx/json-patch/v5"
	configv1 "github.com/openshift/api/config/v1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	rbacv1 "k8s.io/api/rbac/v1"

	"github.com/psm-project/psm/test/fixture"
	"github.com/psm-project/psm/test/harness"
)

func TestEmergencyEditSurvivesUntilResume(t *testing.T) {
	w := ownWorld(t, harness.OLM, harness.OpenShift)
	follows := fixture.WithLabel("psm.topology", "follow")
	w.WriteManifest(follows)
	w.WriteManifest(follows, fixture.WithName(gadget))
	psm := w.Enforce()
	w.AwaitInSync(widget, gadget)
	before := w.CSV(widget)
	w.MustRun("pause", widget, "--reason", "incident \x1b[31m4711")
	assert.Equal(t, before.ResourceVersion, w.CSV(widget).ResourceVersion, "a pause rolls no pod")
	w.Drift(widget)
	assert.NotContains(t, w.Await(widget, "Paused=True/PauseRequested", "admin", "4711").Message, "\x1b")
	w.Await(widget, "InSync=False/Drifted", "image", "kubectl-edit")

	w.WriteManifest(follows, fixture.WithImage("newest"), fixture.WithLabel("release", "2"))
	require.NoError(t, w.Cluster.SetTopology(configv1.SingleReplicaTopologyMode))
	w.Await(widget, "InSync=False/Drifted", "replicas", "release")
	psm.Kill()
	w.Enforce("--disable-leader-election")
	w.Probe(gadget)
	assert.Equal(t, harness.DriftedImage, w.Image(widget))

	w.Delete(before)
	w.Await(widget, "InSync=False/Drifted", "does not exist")
	w.MustRun("resume", widget)
	assert.EqualValues(t, 1, *fixture.Deployment(w.AwaitImage(widget, "newest")).Replicas)
	assert.Zero(t, writesTo(w, widget))
}

func TestPauseEndsByItself(t *testing.T) {
	w := newWorld(t)
	enforceBoth(w)
	w.MustRun("pause", widget)
	w.Drift(widget)
	w.Run("pause", widget, "--for", "2s", "--timeout", "2s") // on a slow machine it ends before it is acknowledged
	w.AwaitImage(widget, fixture.Image)
	w.Await(widget, "Paused=False/NotPaused")
}

func TestPauseWithoutALeader(t *testing.T) {
	w := newWorld(t)
	enforceBoth(w).Stop()
	assert.Contains(t, w.MustRun("pause", widget), "no psm is running")
	unknown := w.Run("pause", "typo")
	assert.Equal(t, 1, unknown.Code)
	assert.Regexp(t, `known: .*gadget.v1.*widget.v1`, unknown.Stderr)

	w.Drift(widget)
	w.Enforce()
	w.Await(widget, "InSync=False/Drifted")
	assert.Equal(t, harness.DriftedImage, w.Image(widget))
}

func TestDiff(t *testing.T) {
	w := newWorld(t)
	w.CreateOLMAccount()
	w.Start("--interval", "5m", "--node-selector", "", "--topology", "SingleReplica")
	w.AwaitInSync(packageServer)
	assert.Equal(t, harness.Result{}, w.Run("diff"), "the settings come from the controller")
	assert.Equal(t, 2, w.Run("diff", "typo").Code)

	w.MustRun("pause", packageServer)
	w.Drift(packageServer)
	drifted := w.CSV(packageServer)
	w.Grant("reader", rbacv1.PolicyRule{APIGroups: []string{"*"}, Resources: []string{"*"}, Verbs: []string{"get", "list"}})
	admin, reader := w.Run("diff"), w.RunAs(w.As("reader").Kubeconfig, "diff")
	assert.Equal(t, 1, admin.Code)
	assert.Regexp(t, `(?s)changed by kubectl-edit at 20.*\n- +image: `+harness.DriftedImage+`\n\+ +image: `+harness.PackageServerImage, admin.Stdout)
	assert.Empty(t, admin.Stderr)
	assert.Equal(t, admin.Stdout, reader.Stdout)
	assert.Contains(t, reader.Stderr, "a webhook's changes may show as drift")

	var list struct {
		Items []struct{ Patch json.RawMessage }
	}
	require.NoError(t, json.Unmarshal([]byte(w.Run("diff", "-o", "json").Stdout), &list))
	_, err := jsonpatch.DecodePatch(list.Items[0].Patch)
	require.NoError(t, err)
	assert.Equal(t, drifted.ResourceVersion, w.CSV(packageServer).ResourceVersion, "diff changes nothing")
	w.Edit(packageServer, "someone", harness.Patch("%s", list.Items[0].Patch))
	assert.Equal(t, harness.Result{}, w.Run("diff"), "its patch undoes the drift")
}

func TestARollbackIsRefusedWhilePSMMayNotWrite(t *testing.T) {
	w := newWorld(t)
	psm := enforceBoth(w)
	w.WriteManifest(fixture.WithImage("next"))
	w.AwaitImage(widget, "next")
	rollback := []string{"rollback", widget, "--to", "1", "--timeout", harness.Patience.String()}

	w.MustRun("pause", widget)
	assertFails(t, w.Run(rollback...), 1, "nothing was requested", "psm resume -n "+w.Namespace+" "+w.Namespace+"/widget")
	assert.Empty(t, storedState(w, "requests"))
	w.MustRun("resume", w.Namespace+"/widget")
	w.MustRun(rollback...)
	w.AwaitImage(widget, fixture.Image)

	requests := storedData(w, "requests")
	require.NotEmpty(t, requests)
	w.MustRun("pause", widget)
	assertFails(t, w.Run("retry", widget), 1, "nothing was requested", "psm resume")
	w.MustRun("resume", widget)

	psm.Stop()
	w.Enforce("--observe")
	harness.Eventually(t, func(c *assert.CollectT) {
		assert.Contains(c, storedData(w, "controller")["psm-default.controller"]["controller"], `"observe":true`)
	})
	assertFails(t, w.Run("retry", widget), 1, "nothing was requested", "--observe")
	assert.Equal(t, requests, storedData(w, "requests"))
}
