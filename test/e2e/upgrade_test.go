package e2e

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/blang/semver/v4"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/psm-project/psm/embed"
	"github.com/psm-project/psm/test/fixture"
	"github.com/psm-project/psm/test/harness"
)

// ownChain adds, changes and drops labels, annotations and parts of the spec on the way to the embedded CSV.
func ownChain(t *testing.T) []*fixture.CSV {
	named := fixture.WithName(packageServer)
	return []*fixture.CSV{
		fixture.New(named, fixture.WithLabel("olm.version", "1"), fixture.WithAnnotation("profile/first", "true"), fixture.WithEnv("OLD", "1")),
		fixture.New(named, fixture.WithLabel("olm.version", "2"), fixture.WithLabel("second", "true"), fixture.WithAnnotation("profile/second", "true")),
		fixture.Parse(t, embed.PackageServer),
	}
}

// openShiftChain is empty without the shared folder.
func openShiftChain(t *testing.T) []*fixture.CSV {
	version := func(path string) semver.Version {
		return semver.MustParse(filepath.Base(path[:len(path)-len("yaml")]) + "0")
	}
	var chain []*fixture.CSV
	for _, path := range slices.SortedFunc(slices.Values(fixture.Shared("releases/*.yaml")), func(a, b string) int { return version(a).Compare(version(b)) }) {
		data, err := os.ReadFile(path)
		require.NoError(t, err)
		chain = append(chain, fixture.Parse(t, string(data)))
	}
	return chain
}

func TestUpgrades(t *testing.T) {
	t.Parallel()
	for name, chain := range map[string][]*fixture.CSV{"own": ownChain(t), "OpenShift": openShiftChain(t)} {
		for _, creator := range []string{"cluster-version-operator", "psm"} { // the stock manager's binary is named psm too
			for _, topology := range []string{"HighlyAvailable", "SingleReplica"} {
				if len(chain) > 0 {
					t.Run(fmt.Sprint(name, "/", creator, "/", topology), func(t *testing.T) { walk(t, chain, creator, topology) })
				}
			}
		}
	}
}

func walk(t *testing.T, chain []*fixture.CSV, creator, topology string) {
	w := newWorld(t)
	first := chain[0].DeepCopy()
	first.Namespace = w.Namespace
	metav1.SetMetaDataAnnotation(&first.ObjectMeta, "from-an-older-release", "true")
	foreign := metav1.ObjectMeta{Labels: map[string]string{"team": "a"}, Annotations: map[string]string{"olm.operatorGroup": "olm-operators"}}
	// What the CVO set is its own until psm has had to change the value.
	ofCVO := map[string]string{}
	if creator != "psm" {
		maps.Copy(ofCVO, first.Labels)
		maps.Copy(foreign.Annotations, first.Annotations)
	}
	require.NoError(t, w.Cluster.Create(t.Context(), first, client.FieldOwner(creator)))
	w.Edit(packageServer, "olm", harness.Patch(`{"metadata": {"labels": {"team": "a"}, "annotations": {"olm.operatorGroup": "olm-operators"}}}`))

	last := len(chain) - 1
	var steps []int
	for i := range chain {
		steps = append(steps, i)
	}
	for step, i := range append(steps, 0, last, last-1) {
		release := chain[i].DeepCopy()
		release.Namespace, fixture.Container(release).Image = "", fmt.Sprint("registry.example/olm:", step)
		fixture.WithLabel("psm.topology", "follow")(release)
		w.WriteFile("release.yaml", fixture.YAML(release))
		psm := w.Enforce("--instance", "packageserver", "--topology", topology)
		live := w.AwaitImage(packageServer, fixture.Container(release).Image)
		psm.Stop()

		maps.DeleteFunc(ofCVO, func(key, value string) bool { return cmp.Or(release.Labels[key], value) != value })
		own := map[string]string{"psm.managed": "true", "psm.instance": "packageserver", "psm.instance-namespace": w.Namespace}
		assert.Equal(t, first.UID, live.UID)
		assert.Equal(t, union(ofCVO, foreign.Labels, release.Labels, own), live.Labels, "step %d", step)
		assert.Equal(t, union(foreign.Annotations, release.Annotations), live.Annotations, "step %d", step)
		assert.Equal(t, w.StoredSpec(release, fixture.WithTopology(topology)), live.Spec, "step %d", step)
		require.Equal(t, step+1, w.Proxy.CSVWrites(), "one write a release")
	}
}

func union(parts ...map[string]string) map[string]string {
	all := map[string]string{}
	for _, part := range parts {
		maps.Copy(all, part)
	}
	return all
}
