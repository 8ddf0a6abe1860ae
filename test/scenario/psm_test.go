package scenario

import (
	"encoding/json"
	"fmt"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"

	"github.com/psm-project/psm/test/fixture"
	"github.com/psm-project/psm/test/harness"
)

// source is a way to give psm an operator. Rollouts promise the same for each.
type source int

const (
	asBundle source = iota
	asLoneCSV
)

// release is a world whose operator comes from psm.
type release struct {
	*world
	source source
}

func newRelease(t *testing.T, from source) *release {
	r := &release{world: newWorld(t), source: from}
	if from == asLoneCSV {
		r.prepare()
		r.CreateOperatorGroup(r.Namespace)
	}
	return r
}

func forEachSource(t *testing.T, test func(*testing.T, *release)) {
	t.Parallel()
	for name, from := range map[string]source{"bundle": asBundle, "lone CSV": asLoneCSV} {
		t.Run(name, func(t *testing.T) { test(t, newRelease(t, from)) })
	}
}

func (r *release) bundlePath() string { return filepath.Join(r.Folder, "bundle") }

// publish makes a version the only one among the manifests.
func (r *release) publish(version string, options ...fixture.Option) {
	if bundle := r.bundle(version, options...); r.source == asBundle {
		bundle.Write(r.t, r.bundlePath())
	} else {
		r.WriteFile("csv.yaml", fixture.YAML(bundle.CSV))
	}
}

func (r *release) start(args ...string) *harness.Process {
	if r.source == asBundle {
		return r.Start(append([]string{"--bundle", r.bundlePath()}, args...)...)
	}
	return r.Enforce(args...)
}

// startOnV1 returns once psm reports v1 as rolled out.
func (r *release) startOnV1(args ...string) (*harness.Process, *harness.GapWatch) {
	r.Helper()
	r.publish(v1)
	psm := r.start(args...)
	r.awaitRolledOut(v1)
	return psm, r.WatchForGaps(r.app)
}

func (r *release) awaitRolledOut(version string) {
	r.Helper()
	r.awaitRunning(version)
	r.MustRun("status", "--wait", harness.Patience.String())
}

// awaitNotInSync waits until an item of the status gives a reason, with all the words. Which item that is differs between the sources.
func (r *release) awaitNotInSync(reason string, words ...string) {
	r.Helper()
	harness.Eventually(r, func(c *assert.CollectT) {
		var said string
		for _, status := range r.Statuses() {
			if condition := meta.FindStatusCondition(status.Conditions, "InSync"); condition != nil {
				said += fmt.Sprintf("%s/%s: %s\n", condition.Status, condition.Reason, condition.Message)
			}
		}
		for _, word := range append([]string{"False/" + reason}, words...) {
			assert.Contains(c, said, word)
		}
	})
}

func (r *release) settings() *corev1.ConfigMap {
	return &corev1.ConfigMap{ObjectMeta: r.Meta(r.app + "-settings")}
}

// awaitSettings waits until the bundle's ConfigMap is that of a version.
func (r *release) awaitSettings(version string) {
	r.Helper()
	harness.Until(r, func() bool {
		settings := r.settings()
		return r.Exists(settings) && settings.Data["version"] == version
	}, "the ConfigMap is not that of %s", version)
}

// assertEnforces deletes the bundle's ConfigMap and waits for a version's to come back, which shows that psm has made a pass and chosen that version.
func (r *release) assertEnforces(version string) {
	r.Helper()
	r.Delete(r.settings())
	r.awaitSettings(version)
}

// revision is an item of `psm history -o json`.
type revision struct {
	Revision                         int
	Version, Digest, Source, Outcome string
	Time                             time.Time
}

func (r *release) history() map[string]revision {
	var list struct{ Items []revision }
	require.NoError(r, json.Unmarshal([]byte(r.MustRun("history", r.app, "-o", "json")), &list))
	latest := map[string]revision{}
	for _, item := range list.Items {
		if item.Revision >= latest[item.Version].Revision {
			latest[item.Version] = item
		}
	}
	return latest
}

func (r *release) awaitOutcome(version, outcome string) {
	r.Helper()
	harness.Until(r, func() bool { return r.history()[version].Outcome == outcome }, "the outcome of %s is not %s", version, outcome)
}
