package soak

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/psm-project/psm/test/fixture"
	"github.com/psm-project/psm/test/harness"
)

var operations = flag.Int("soak.operations", 300, "operations for each seed of the soak of repairs")

// TestRepairs changes lone CSVs and their manifests, with no OLM running.
func TestRepairs(t *testing.T) {
	forEachSeed(t, func(t *testing.T, seed uint64) {
		s := begin(t, seed)
		s.awaitManifests()
		before := s.level()
		s.Proxy.Inject(faults(seed, 5, &s.injected))
		done := map[string]int{}
		for s.step = range *operations {
			op := s.pick()
			op.run(s, s.components[s.random.IntN(len(s.components))])
			done[op.name]++
		}
		s.Proxy.Inject(nil)
		s.check(before)
		t.Logf("%v; %d injected faults; level %+v, then %+v", done, s.injected.Load(), before, s.level())
	})
}

func begin(t *testing.T, seed uint64) *soak {
	s := &soak{
		World:  harness.NewWorld(t, harness.Own(t, harness.OLM, harness.OpenShift)),
		random: rand.New(rand.NewPCG(seed, 0)), topology: "HighlyAvailable",
	}
	for i := range 6 {
		c := &component{name: fmt.Sprintf("component-%d.v1", i), foreign: map[string]string{}}
		s.components = append(s.components, c)
		s.writeManifest(c)
		s.owned = append(s.owned, harness.Owned("ClusterRole", c.name, s.OwnerLabels(c.name)))
	}
	s.CreateCSV(fixture.WithName("neighbour.v1"))
	s.owned = append(s.owned, harness.Owned("ClusterRole", "neighbour", s.OwnerLabels("neighbour.v1")))
	s.Create(s.owned...)
	s.start()
	return s
}

func (s *soak) check(before level) {
	for _, c := range s.components {
		s.WriteFile(c.name+".yaml", fixture.YAML(c.manifest)) // it may have been left broken
	}
	s.awaitManifests()
	for _, c := range s.components {
		s.resume(c)
	}
	s.awaitManifests()
	s.AwaitGone(s.orphans...)
	for _, object := range s.owned {
		require.NoError(s, s.Cluster.Get(s.Context(), client.ObjectKeyFromObject(object), object), "its owner is alive")
	}
	require.True(s, s.psm.Running())
	harness.Eventually(s, func(c *assert.CollectT) {
		now := s.level()
		assert.LessOrEqual(c, now.Goroutines, before.Goroutines)
		assert.LessOrEqual(c, now.HeapKiB, before.HeapKiB+1024)
	})
}

// awaitManifests waits until each CSV that is not paused is what its manifest says, with the keys that others gave it.
func (s *soak) awaitManifests() {
	for _, c := range s.components {
		if c.pause != unpaused {
			continue
		}
		spec := s.StoredSpec(c.manifest, fixture.WithTopology(s.topology))
		labels := map[string]string{"psm.managed": "true", "psm.instance": "default", "psm.instance-namespace": s.Namespace}
		for _, part := range []map[string]string{c.manifest.Labels, c.foreign} {
			for key, value := range part {
				labels[key] = value
			}
		}
		s.AwaitCSV(c.name, func(t *assert.CollectT, csv *fixture.CSV) {
			assert.Equal(t, spec, csv.Spec, c.name)
			assert.Equal(t, labels, csv.Labels, c.name)
		})
	}
}

type level struct{ Goroutines, HeapKiB int }

// level leaves out the goroutines of HTTP connections, whose pools fill and drain by themselves.
func (s *soak) level() (l level) {
	s.Helper()
	var last level
	// Watches start one after another, so the count is taken once two readings agree.
	harness.Until(s, func() bool {
		last, l = l, level{}
		_, stacks := harness.Fetch(http.DefaultClient, "http://"+s.pprof+"/debug/pprof/goroutine?debug=2", "")
		for stack := range strings.SplitSeq(stacks, "\n\n") {
			if !strings.Contains(stack, "created by net/http") {
				l.Goroutines++
			}
		}
		_, heap := harness.Fetch(http.DefaultClient, "http://"+s.pprof+"/debug/pprof/heap?debug=1&gc=1", "")
		bytes := regexp.MustCompile(`# HeapAlloc = (\d+)`).FindStringSubmatch(heap)
		if bytes == nil {
			return false
		}
		allocated, _ := strconv.Atoi(bytes[1])
		l.HeapKiB = allocated / 1024
		return l.Goroutines == last.Goroutines && len(s.Statuses()) == len(s.components)
	}, "psm does not come to rest")
	return l
}
