// Package e2e tests the built psm from outside, on a real API server.
package e2e

import (
	"fmt"
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/psm-project/psm/test/fixture"
	"github.com/psm-project/psm/test/harness"
)

const (
	widget = fixture.Name
	// gadget is a second component. Its repair shows that psm has seen, and passed over, what happened before.
	gadget        = "gadget.v1"
	packageServer = harness.PackageServer
)

var shared *harness.Cluster

func TestMain(m *testing.M) { harness.Main(m, &shared) }

// newWorld gives a test a namespace in the shared cluster.
func newWorld(t *testing.T) *harness.World {
	t.Parallel()
	return harness.NewWorld(t, shared)
}

// ownWorld gives a test a cluster to itself.
func ownWorld(t *testing.T, features ...harness.Feature) *harness.World {
	t.Parallel()
	return harness.NewWorld(t, harness.Own(t, features...))
}

// enforceBoth starts psm on the widget and the gadget, and waits until it has reported on them.
func enforceBoth(w *harness.World, args ...string) *harness.Process {
	w.WriteManifest()
	w.WriteManifest(fixture.WithName(gadget))
	psm := w.Enforce(args...)
	w.AwaitInSync(widget, gadget)
	return psm
}

func writesTo(w *harness.World, name string) int {
	return len(w.Proxy.Requests(func(r harness.Request) bool { return r.WritesCSV() && r.Of(name) }))
}

func of(resource string) func(harness.Request) bool {
	return func(r harness.Request) bool { return r.Of(resource) }
}

func deletes(r harness.Request) bool { return r.Method == http.MethodDelete }

func anyRequest(harness.Request) bool { return true }

// conditionOf is zero if the status has none of that type.
func conditionOf(status harness.Status, conditionType string) metav1.Condition {
	return ptr.Deref(meta.FindStatusCondition(status.Conditions, conditionType), metav1.Condition{})
}

// awaitOutOfSync waits until some CSV of that name is not in sync, for whichever reason, with a message that has the cause.
func awaitOutOfSync(w *harness.World, name, cause string) {
	w.Helper()
	harness.Eventually(w, func(c *assert.CollectT) {
		var messages string
		for _, status := range w.Statuses() {
			if inSync := conditionOf(status, "InSync"); status.Name == name && inSync.Status != metav1.ConditionTrue {
				messages += inSync.Message + "\n"
			}
		}
		assert.Contains(c, messages, cause)
	})
}

// awaitMore waits until psm has sent n more matching requests, as it does when it retries.
func awaitMore(w *harness.World, n int, matches func(harness.Request) bool) {
	w.Helper()
	target := len(w.Proxy.Requests(matches)) + n
	harness.Until(w, func() bool { return len(w.Proxy.Requests(matches)) >= target }, "psm does not try again")
}

func awaitMetric(w *harness.World, psm *harness.Process, format string, args ...any) {
	w.Helper()
	harness.Eventually(w, func(c *assert.CollectT) { assert.Contains(c, psm.Metrics(), fmt.Sprintf(format, args...)+"\n") })
}
