package soak

import (
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/psm-project/psm/test/fixture"
	"github.com/psm-project/psm/test/harness"
)

var rolloutOperations = flag.Int("soak.rollout-operations", 40, "operations for each seed of the soak of rollouts")

// TestRollouts releases three operators again and again beside OLM: the stand-in, or the olm-operator in $PSM_OLM.
func TestRollouts(t *testing.T) {
	forEachSeed(t, func(t *testing.T, seed uint64) {
		s := beginRollouts(t, seed)
		var injected atomic.Int64
		// The checks before a revision take some twenty requests in a row, so more faults would leave few rollouts to disturb.
		s.faults = faults(seed, 15, &injected)
		s.Proxy.Inject(s.faults)
		// Every run has a backup in its first half and a restore in its second, each at any moment of a rollout.
		half := max(*rolloutOperations/2, 1)
		backUpAt, restoreAt := s.random.IntN(half), half+s.random.IntN(half)
		for s.step = range 2 * half {
			op, o := pick(s.random, rolloutMix), s.operators[s.random.IntN(len(s.operators))]
			switch s.step {
			case backUpAt:
				op = rolloutOperation{name: "back up", run: (*rollouts).backUp}
			case restoreAt:
				op = rolloutOperation{name: "restore", run: (*rollouts).restore}
			}
			op.run(s, o)
			t.Logf("%d: %s %s, whose manifest has %+v", s.step, op.name, o.name, o.offered)
		}
		s.Proxy.Inject(nil)
		s.check()
		t.Logf("%d injected faults", injected.Load())
	})
}

// rollouts is the system under test, beside a model of what should be true of it.
type rollouts struct {
	*harness.World
	t      *testing.T
	random *rand.Rand
	step   int
	psm    *harness.Process
	faults harness.Fault

	registry *fixture.Registry
	// gateway is where psm finds the registry. It fails while registryDown is set.
	gateway      *httptest.Server
	registryDown atomic.Bool

	operators []*operator
	// kept has what must never be lost, and backedUp how many of those the backup holds.
	kept     []client.Object
	backedUp int
	stopOLM  func()
}

type source int

const (
	fromFolder source = iota
	fromImage
	asLoneCSV
)

type operator struct {
	name   string
	source source
	// offered is what the manifest names, and good has every release so far that can run.
	offered release
	good    []release
	// newest is the highest version that has been offered since the start.
	newest string
	paused bool
	gaps   *harness.GapWatch
}

type release struct {
	version, replaces, image string
}

func (o *operator) csvName(version string) string { return o.name + ".v" + version }

func beginRollouts(t *testing.T, seed uint64) *rollouts {
	s := &rollouts{
		World: harness.NewWorld(t, harness.Own(t, harness.OLM)), t: t, random: rand.New(rand.NewPCG(seed, 2)), registry: fixture.NewRegistry(t),
		operators: []*operator{{name: "folder", source: fromFolder}, {name: "image", source: fromImage}, {name: "lone", source: asLoneCSV}},
	}
	proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: s.registry.Listener.Addr().String()})
	s.gateway = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if s.registryDown.Load() {
			http.Error(w, "injected fault", http.StatusServiceUnavailable)
			return
		}
		proxy.ServeHTTP(w, r)
	}))
	t.Cleanup(s.gateway.Close)
	s.CreateOperatorGroup(s.Namespace)
	s.keep(&corev1.ConfigMap{ObjectMeta: s.Meta("foreign")})
	s.keep(harness.Owned("ClusterRole", "foreign", nil))
	for _, o := range s.operators {
		s.publishGood(o, release{version: "0.1.0"})
	}
	s.start()
	s.runOLM()
	// A healthy revision is good once the next arrives, so that every bad release has one to go back to.
	for _, o := range s.operators {
		s.awaitSettled(o)
		s.publishGood(o, release{version: "1.0.0"})
	}
	for _, o := range s.operators {
		s.awaitSettled(o)
		if o.source != asLoneCSV {
			crd := fixture.NewBundle(o.name).CRD
			require.True(t, s.Exists(crd))
			s.kept = append(s.kept, crd)
			s.createResource(o)
		}
	}
	return s
}

func (s *rollouts) keep(object client.Object) {
	s.Create(object)
	s.kept = append(s.kept, object)
}

func (s *rollouts) start() {
	s.psm = s.Enforce("--prune", "--gc-grace", "1s", "--rollback", "--rollout-deadline", "10s")
}

func (s *rollouts) runOLM() {
	var scoped *harness.World
	scoped, s.stopOLM = s.Scope()
	scoped.RunOLM()
	for _, o := range s.operators {
		o.gaps = scoped.WatchForGaps(o.name)
	}
}

func (s *rollouts) requireNoGaps() {
	for _, o := range s.operators {
		require.Empty(s, o.gaps.Gaps(), "by step %d, %s lost its serving pod", s.step, o.name)
	}
}

func (s *rollouts) check() {
	s.registryDown.Store(false)
	for _, o := range s.operators {
		s.resume(o)
	}
	for _, o := range s.operators {
		s.awaitSettled(o)
	}
	s.requireNoGaps()
	for _, object := range s.kept {
		uid := object.GetUID()
		require.NoError(s, s.Cluster.Get(s.Context(), client.ObjectKeyFromObject(object), object))
		assert.Equal(s, uid, object.GetUID(), "%s was deleted", object.GetName())
		assert.Nil(s, object.GetDeletionTimestamp(), object.GetName())
	}
	require.True(s, s.psm.Running())
}

// awaitSettled waits until one version runs alone, which is the manifest's unless psm reports a rollback, and the status says so.
func (s *rollouts) awaitSettled(o *operator) {
	s.Helper()
	defer func() {
		if s.Failed() {
			s.Logf("psm history %s\n%s", o.name, s.Run("history", o.name).Stdout)
		}
	}()
	harness.Eventually(s, func(c *assert.CollectT) {
		var list v1alpha1.ClusterServiceVersionList
		require.NoError(c, s.Cluster.List(s.Context(), &list, client.InNamespace(s.Namespace)))
		csvs, phases := map[string]*fixture.CSV{}, map[string]v1alpha1.ClusterServiceVersionPhase{}
		for _, csv := range list.Items {
			if strings.HasPrefix(csv.Name, o.csvName("")) {
				csvs[csv.Name], phases[csv.Name] = &csv, csv.Status.Phase
			}
		}
		statuses := slices.DeleteFunc(s.Statuses(), func(status harness.Status) bool { return status.Component != o.name })
		story := fmt.Sprintf("%s offers %+v, has %v, and psm says %+v", o.name, o.offered, phases, statuses)
		require.Equal(c, []v1alpha1.ClusterServiceVersionPhase{v1alpha1.CSVPhaseSucceeded}, slices.Collect(maps.Values(phases)), story)
		csv := slices.Collect(maps.Values(csvs))[0]
		version, image := csv.Spec.Version.String(), fixture.Container(csv).Image

		at := slices.IndexFunc(statuses, func(status harness.Status) bool { return status.Name == csv.Name })
		require.GreaterOrEqual(c, at, 0, story)
		running := statuses[at]
		assert.False(c, running.Stale, story)
		assert.Equal(c, []string{version, "Succeeded"}, []string{running.Version, running.Phase}, story)
		assert.True(c, meta.IsStatusConditionTrue(running.Conditions, "Available") && meta.IsStatusConditionFalse(running.Conditions, "Progressing"), story)
		if !slices.ContainsFunc(statuses, isRolledBack) {
			assert.Equal(c, []string{o.offered.version, o.offered.image}, []string{version, image}, story)
			assert.True(c, meta.IsStatusConditionTrue(running.Conditions, "InSync"), story)
		}
		assert.Equal(c, "Widget", csv.Spec.DisplayName, story)
		assert.Equal(c, []string{image}, s.Serving(o.name), story)
		if o.source != asLoneCSV {
			settings := &corev1.ConfigMap{ObjectMeta: s.Meta(o.name + "-settings")}
			assert.True(c, s.Exists(settings) && s.Exists(harness.Owned("ClusterRole", o.name+"-reader", nil)), story)
			assert.Equal(c, version, settings.Data["version"], story)
		}
	})
}

func isRolledBack(status harness.Status) bool {
	inSync := meta.FindStatusCondition(status.Conditions, "InSync")
	return inSync != nil && inSync.Status == metav1.ConditionFalse && inSync.Reason == "RolledBack"
}
