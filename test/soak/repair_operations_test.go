package soak

import (
	"fmt"
	"math/rand/v2"
	"sync/atomic"

	configv1 "github.com/openshift/api/config/v1"
	"github.com/stretchr/testify/require"
	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/psm-project/psm/test/fixture"
	"github.com/psm-project/psm/test/harness"
)

// soak is the system under test, beside a model of what should be true of it.
type soak struct {
	*harness.World
	random   *rand.Rand
	step     int
	injected atomic.Int64
	psm      *harness.Process
	pprof    string

	topology       string
	components     []*component
	owned, orphans []client.Object
}

type component struct {
	name     string
	manifest *fixture.CSV
	// foreign has the labels that others gave the CSV that exists now.
	foreign map[string]string
	pause   pauseState
	// version is, during a pause, the resourceVersion that the soak left the CSV at. It is empty if there is none.
	version string
}

type pauseState int

const (
	unpaused pauseState = iota
	// unacknowledged promises nothing either way.
	unacknowledged
	paused
)

var mix = []operation[*soak, *component]{
	{"edit", 450, (*soak).edit}, {"label", 100, (*soak).label}, {"status", 100, (*soak).status}, {"delete", 60, (*soak).delete},
	{"manifest", 90, (*soak).writeManifest}, {"break", 20, (*soak).breakManifest}, {"topology", 30, (*soak).switchTopology},
	{"pause", 30, (*soak).pause}, {"resume", 60, (*soak).resume}, {"orphan", 20, (*soak).orphan},
	{"drop", 20, func(s *soak, _ *component) { s.Proxy.DropConnections() }}, {"kill", 15, (*soak).kill}, {"restart", 5, (*soak).restart},
}

func (s *soak) pick() operation[*soak, *component] {
	for {
		// The last process lives through the last third, so that what it leaks can show.
		if op := pick(s.random, mix); op.name != "kill" || s.step < *operations*2/3 {
			return op
		}
	}
}

func (s *soak) start() {
	s.pprof = harness.FreeAddress(s)
	s.psm = s.Enforce("--prune", "--gc-grace", "1s", "--pprof", s.pprof)
}

func (s *soak) kill(*component) {
	require.True(s, s.psm.Running(), "psm has exited")
	s.psm.Kill()
	s.Delete(&coordinationv1.Lease{ObjectMeta: s.Meta("psm-default-lock")}) // in place of waiting for it to expire
	s.start()
}

func (s *soak) restart(*component) {
	require.NoError(s, s.Cluster.StopAPIServer())
	require.NoError(s, s.Cluster.StartAPIServer())
	harness.Until(s, func() bool { return s.CSV("neighbour.v1") != nil }, "CSVs are not served again")
}

func (s *soak) versionOf(c *component) string {
	csv := s.Ref(c.name)
	require.NoError(s, client.IgnoreNotFound(s.Cluster.Get(s.Context(), client.ObjectKeyFromObject(csv), csv)))
	return csv.GetResourceVersion()
}

func (s *soak) requireUntouched(c *component) {
	if c.pause == paused {
		require.Equal(s, c.version, s.versionOf(c), "step %d: %s was written while it was paused", s.step, c.name)
	}
}

// write reports whether there was a CSV to change.
func (s *soak) write(c *component, change func(client.Object) error) bool {
	s.requireUntouched(c)
	csv := s.Ref(c.name)
	err := change(csv)
	if !apierrors.IsNotFound(err) {
		require.NoError(s, err)
	}
	c.version = csv.GetResourceVersion()
	return err == nil
}

func (s *soak) patch(c *component, manager string, patch client.Patch) bool {
	return s.write(c, func(csv client.Object) error {
		return s.Cluster.Patch(s.Context(), csv, patch, client.FieldOwner(manager))
	})
}

func (s *soak) edit(c *component) {
	patches := []client.Patch{
		harness.ImagePatch(fmt.Sprint("drifted:", s.step)),
		harness.Patch(`{"spec": {"version": "latest"}}`),
		harness.Patch(`{"spec": {"displayName": "Edited", "keywords": ["added"]}}`),
		harness.Patch(`{"metadata": {"labels": {"psm.managed": null, "psm.instance": null}}}`),
		harness.Patch(`[{"op": "add", "path": "%s/replicas", "value": 7}]`, fixture.DeploymentPointer),
	}
	// Enough writers that most edits are repaired at once, and few enough that some start a fight.
	s.patch(c, fmt.Sprint("writer-", s.random.IntN(5)), patches[s.random.IntN(len(patches))])
}

func (s *soak) label(c *component) {
	key, value := fmt.Sprint("team-", s.random.IntN(5)), fmt.Sprint(s.step)
	if s.patch(c, "labeller", harness.Patch(`{"metadata": {"labels": {%q: %q}}}`, key, value)) {
		c.foreign[key] = value
	}
}

func (s *soak) status(c *component) {
	patch := harness.Patch(`{"status": {"phase": %q}}`, []string{"Pending", "Installing", "Succeeded", "Failed"}[s.random.IntN(4)])
	s.write(c, func(csv client.Object) error { return s.Cluster.Status().Patch(s.Context(), csv, patch) })
}

func (s *soak) delete(c *component) {
	s.write(c, func(csv client.Object) error { return s.Cluster.Delete(s.Context(), csv) })
	c.version, c.foreign = "", map[string]string{}
}

func (s *soak) writeManifest(c *component) {
	c.manifest = fixture.New(fixture.WithName(c.name), fixture.WithImage(fmt.Sprint("release:", s.step)),
		fixture.WithLabel("psm.topology", "follow"), fixture.WithLabel(fmt.Sprint("release-", s.step), "true"))
	s.WriteFile(c.name+".yaml", fixture.YAML(c.manifest))
}

func (s *soak) breakManifest(c *component) {
	s.WriteFile(c.name+".yaml", []string{"", "kind: ["}[s.random.IntN(2)])
}

func (s *soak) switchTopology(*component) {
	s.topology = map[string]string{"HighlyAvailable": "SingleReplica", "SingleReplica": "HighlyAvailable"}[s.topology]
	require.NoError(s, s.Cluster.SetTopology(configv1.TopologyMode(s.topology)))
}

func (s *soak) pause(c *component) {
	if c.pause != unpaused {
		return
	}
	if c.pause = unacknowledged; s.Run("pause", c.name, "--timeout", "5s").Code == 0 {
		c.pause, c.version = paused, s.versionOf(c)
	}
}

func (s *soak) resume(c *component) {
	if c.pause == unpaused {
		return
	}
	s.requireUntouched(c)
	c.pause = unpaused
	if result := s.Run("resume", c.name, "--timeout", "1s"); result.Code != 0 {
		require.Contains(s, result.Stderr, "the change is stored")
	}
}

func (s *soak) orphan(*component) {
	orphan := harness.Owned("ClusterRoleBinding", fmt.Sprint("orphan-", s.step), s.OwnerLabels("gone.v1"))
	s.Create(orphan)
	s.orphans = append(s.orphans, orphan)
}
