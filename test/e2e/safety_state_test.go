package e2e

import (
	"encoding/json"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/psm-project/psm/test/harness"
)

// storedState returns psm's ConfigMaps of one kind.
func storedState(w *harness.World, kind string) []corev1.ConfigMap {
	w.Helper()
	var list corev1.ConfigMapList
	require.NoError(w, w.Cluster.List(w.Context(), &list, client.InNamespace(w.Namespace), client.MatchingLabels{"psm.state": kind}))
	return list.Items
}

func storedData(w *harness.World, kind string) map[string]map[string]string {
	data := map[string]map[string]string{}
	for _, cm := range storedState(w, kind) {
		data[cm.Name] = cm.Data
	}
	return data
}

func editState(w *harness.World, kind, patch string) {
	w.Helper()
	stored := storedState(w, kind)
	require.NotEmpty(w, stored)
	for _, cm := range stored {
		require.NoError(w, w.Cluster.Patch(w.Context(), &cm, harness.Patch("%s", patch)))
	}
}

// rewriteState changes each entry of psm's ConfigMaps of one kind.
func rewriteState(w *harness.World, kind string, change func(string) string) {
	w.Helper()
	for _, cm := range storedState(w, kind) {
		original := client.MergeFrom(cm.DeepCopy())
		for key, value := range cm.Data {
			if key != "format" {
				cm.Data[key] = change(value)
			}
		}
		require.NoError(w, w.Cluster.Patch(w.Context(), &cm, original))
	}
}

func TestRestoresItsState(t *testing.T) {
	w := newWorld(t)
	enforceInstalled(w, nil)
	w.Await(widget, "LoadBalancerManaged=False/NoLoadBalancer")
	w.MustRun("status", "--wait", harness.Patience.String())
	for _, kind := range []string{"status", "controller"} {
		want := storedData(w, kind)
		for name, harm := range map[string]func(){
			"edited": func() {
				rewriteState(w, kind, strings.NewReplacer(`"True"`, `"False"`, `"instance":`, `"stopped":true,"instance":`).Replace)
			},
			"damaged":          func() { rewriteState(w, kind, func(string) string { return "{" }) },
			"without a format": func() { editState(w, kind, `{"data": {"format": null}}`) },
			"deleted":          func() { w.Delete(&storedState(w, kind)[0]) },
		} {
			harm()
			harness.Eventually(t, func(c *assert.CollectT) { assert.Equal(c, want, storedData(w, kind), "%s: %s", kind, name) })
		}
	}
}

func TestStateOfANewerFormatIsNeverOverwritten(t *testing.T) {
	w := newWorld(t)
	enforceBoth(w).Stop()
	kinds, before := []string{"controller", "status", "records"}, map[string][]corev1.ConfigMap{}
	for _, kind := range kinds {
		editState(w, kind, `{"data": {"format": "99", "new": "what a later psm needs"}}`)
		before[kind] = storedState(w, kind)
	}
	psm := w.Enforce()
	w.Probe(widget)
	assert.Contains(t, w.FailedWait(), `format "99"`)
	psm.Stop()
	for _, kind := range kinds {
		assert.Equal(t, before[kind], storedState(w, kind))
	}
}

func TestStalenessWithoutALease(t *testing.T) {
	w := newWorld(t)
	awaitStale := func(want bool) {
		t.Helper()
		harness.Eventually(t, func(c *assert.CollectT) {
			status := w.Status(widget)
			require.Equal(c, widget, status.Name)
			assert.Equal(c, want, status.Stale)
		})
	}
	old := enforceBoth(w, "--disable-leader-election")
	next := w.Enforce("--disable-leader-election")
	w.Probe(widget)
	old.Stop() // which marks the instance as stopped
	awaitStale(false)

	// Moving the last renewal back stands in for the time that passes after a crash.
	next.Kill()
	rewriteState(w, "controller", func(value string) string {
		var fields map[string]json.RawMessage
		require.NoError(t, json.Unmarshal([]byte(value), &fields))
		require.Contains(t, fields, "renewed")
		return strings.Replace(value, string(fields["renewed"]), `"`+time.Now().Add(-time.Minute).UTC().Format(time.RFC3339)+`"`, 1)
	})
	awaitStale(true)
}
