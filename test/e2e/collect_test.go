package e2e

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/psm-project/psm/test/fixture"
	"github.com/psm-project/psm/test/harness"
)

func createRole(w *harness.World, name string, labels map[string]string) client.Object {
	role := harness.Owned("ClusterRole", w.Namespace+"-"+name, labels)
	w.Create(role)
	return role
}

// awaitSweep waits until psm has collected a new orphan. By then the grace period of every earlier one is over.
func awaitSweep(w *harness.World) { w.AwaitGone(createRole(w, "sweep", w.OwnerLabels("never.v1"))) }

func assertKept(w *harness.World, objects ...client.Object) {
	w.Helper()
	for _, object := range objects {
		assert.True(w, w.Exists(object), "%s was deleted", object.GetName())
	}
}

func TestCollectsEveryKindInEveryNamespace(t *testing.T) {
	w := ownWorld(t, harness.OLM)
	second, foreign := harness.NewWorld(t, w.Cluster), harness.NewWorld(t, w.Cluster)
	w.WriteManifest(fixture.WithName("there.v1"), fixture.WithNamespace(second.Namespace))
	var doomed, kept []client.Object
	for _, kind := range harness.OwnedKinds {
		for i, in := range []*harness.World{w, w, second, second} {
			doomed = append(doomed, harness.Owned(kind, fmt.Sprint("doomed-", i), in.OwnerLabels("old.v1")))
		}
		kept = append(kept, harness.Owned(kind, "unlabelled", nil), harness.Owned(kind, "foreign", foreign.OwnerLabels("old.v1")))
	}
	ofGroup := w.OwnerLabels("old.v1")
	ofGroup["olm.owner.kind"] = "OperatorGroup"
	owners := []client.Object{w.CreateCSV(fixture.WithName("old.v1")), second.CreateCSV(fixture.WithName("old.v1"))}
	w.Create(append(doomed, kept...)...)
	kept = append(kept, createRole(w, "ambiguous", map[string]string{"olm.owner": "old.v1"}), createRole(w, "group", ofGroup))
	psm := enforceBoth(w, pruning...)
	awaitSweep(w)
	assertKept(w, doomed...)

	w.Delete(owners...)
	w.AwaitGone(doomed...)
	awaitSweep(w)
	assertKept(w, kept...)
	awaitMetric(w, psm, `psm_deletions_total{kind="MutatingWebhookConfiguration"} 4`)
	harness.Eventually(t, func(c *assert.CollectT) { assert.Len(c, second.Events("Collected"), len(doomed)/2) })
	assert.Regexp(t, `owner labels are incomplete.*-ambiguous`, psm.Log())
}

func TestLivingOwnersKeepTheirObjects(t *testing.T) {
	w := newWorld(t)
	w.Delete(w.CreateCSV(fixture.WithName("missed.v1")))
	missed := createRole(w, "missed", w.OwnerLabels("missed.v1"))
	w.Delete(w.CreateCSV(fixture.WithName("terminating.v1"), func(csv *fixture.CSV) { csv.Finalizers = []string{"example.com/hold"} }))
	recreated := w.CreateCSV(fixture.WithName("recreated.v1"))
	var kept []client.Object
	for _, owner := range []string{"terminating.v1", "recreated.v1", widget} {
		kept = append(kept, createRole(w, owner, w.OwnerLabels(owner)))
	}
	enforceBoth(w, "--prune", "--gc-grace", "5s")
	w.MustRun("pause", widget)
	w.Delete(recreated, w.Ref(widget)) // psm is about to create the widget
	w.CreateCSV(fixture.WithName("recreated.v1"))
	w.AwaitGone(missed)
	awaitSweep(w)
	assertKept(w, kept...)
}

func TestRelabelBetweenReadAndDelete(t *testing.T) {
	w := newWorld(t)
	role := createRole(w, "handed-over", w.OwnerLabels("widget.v0"))
	var once sync.Once
	w.Proxy.Inject(func(ctx context.Context, r harness.Request) int {
		if deletes(r) {
			once.Do(func() {
				relabel := harness.Patch(`{"metadata": {"labels": {"olm.owner": %q}}}`, widget)
				assert.NoError(t, w.Cluster.Patch(ctx, harness.Owned("ClusterRole", w.Namespace+"-handed-over", nil), relabel))
			})
		}
		return 0
	})
	enforceBoth(w, pruning...)
	harness.Until(t, func() bool {
		return len(w.Proxy.Requests(func(r harness.Request) bool { return deletes(r) && r.Status == http.StatusConflict })) > 0
	}, "the server did not refuse the deletion")
	awaitSweep(w)
	assertKept(w, role)
}

func TestUnknownOwnerKeepsItsObjects(t *testing.T) {
	for _, status := range []int{http.StatusForbidden, http.StatusInternalServerError, http.StatusNotFound} { // the last is a proxy's, and names no object
		t.Run(http.StatusText(status), func(t *testing.T) {
			w := newWorld(t)
			role := createRole(w, "unknown", w.OwnerLabels("hidden.v1"))
			w.Proxy.Refuse(status, of("hidden.v1"))
			enforceBoth(w, pruning...).AwaitLog("Cannot tell whether an owner is gone")
			awaitSweep(w)
			assertKept(w, role)

			w.Proxy.Inject(nil)
			w.AwaitGone(role)
		})
	}
}

func TestGC(t *testing.T) {
	w := ownWorld(t, harness.OLM)
	w.CreateCSV(fixture.WithName("alive.v1"))
	orphan, returning := createRole(w, "orphan", w.OwnerLabels("gone.v1")), createRole(w, "returning", w.OwnerLabels("back.v1"))
	kept := []client.Object{returning, createRole(w, "alive", w.OwnerLabels("alive.v1")), createRole(w, "ambiguous", map[string]string{"olm.owner": "x"})}
	w.CreateCSV()
	w.WriteManifest()
	w.Enforce(append(pruning, "--observe")...)
	w.AwaitInSync(widget)
	assert.NotContains(t, w.MustRun("gc"), "-orphan", "it is younger than the grace period")

	var listing struct {
		Items, Ambiguous []struct{ Kind, Name, Owner string }
	}
	harness.Until(t, func() bool {
		require.NoError(t, json.Unmarshal([]byte(w.MustRun("gc", "--gc-grace", "1s", "-o", "json")), &listing))
		return len(listing.Items) == 2
	}, "gc does not list the two orphans")
	assert.Equal(t, "gone.v1", listing.Items[0].Owner)
	assert.Len(t, listing.Ambiguous, 1)
	assertKept(w, orphan)

	reads := 0
	proxy := harness.NewProxy(t, w.Cluster.Config)
	proxy.Inject(func(ctx context.Context, r harness.Request) int {
		if r.Of("back.v1") {
			if reads++; reads == 2 {
				assert.NoError(t, w.Cluster.Create(ctx, fixture.New(fixture.WithName("back.v1"), fixture.WithNamespace(w.Namespace))))
			}
		}
		return 0
	})
	assert.Regexp(t, `ClusterRole +\S+-orphan +\S+/gone.v1 +\S+ +deleted`, w.RunAs(proxy.Kubeconfig, "gc", "--gc-grace", "1s", "--delete").Stdout)
	assert.False(t, w.Exists(orphan))
	assertKept(w, kept...)
	assert.Empty(t, w.Proxy.Requests(deletes), "--observe deletes nothing")
}
