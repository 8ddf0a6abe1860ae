package state

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/yaml"

	"github.com/psm-project/psm/pkg/internal/desired"
)

var (
	key = types.NamespacedName{Namespace: "olm", Name: "packageserver"}
	now = time.Date(2026, 1, 2, 3, 4, 5, 0, time.UTC)
)

func format1(t *testing.T) (controller, status, pauses *corev1.ConfigMap) {
	data, err := os.ReadFile("testdata/format-1.yaml")
	require.NoError(t, err)
	var all []*corev1.ConfigMap
	require.NoError(t, yaml.Unmarshal(data, &all))
	return all[0], all[1], all[2]
}

func statusShard(t *testing.T, owner desired.Owner, shard int, statuses []Status) *corev1.ConfigMap {
	cm := NewStatusShard(owner, shard)
	for _, status := range statuses {
		key, value, err := status.Entry()
		require.NoError(t, err)
		cm.Data[key] = value
	}
	return cm
}

func TestFormat1OpensWhole(t *testing.T) {
	controller, status, pauses := format1(t)
	instances, problems := Read([]*corev1.ConfigMap{status, pauses, controller})
	require.Empty(t, problems)
	require.Len(t, instances, 1)
	pause := PausesOf(pauses).Of(key, now)
	require.NotNil(t, pause)
	assert.Equal(t, "<incident>", pause.Reason)

	// Writing back what was read gives the same bytes under the same names, so no field was lost.
	controllerAgain, err := instances[0].ConfigMap()
	require.NoError(t, err)
	controller.Data[FormatKey] = "2"
	pausesAgain := NoPauses("olm")
	require.NoError(t, SetPause(pausesAgain, key, pause, now))
	for stored, again := range map[*corev1.ConfigMap]*corev1.ConfigMap{controller: controllerAgain, pauses: pausesAgain} {
		assert.Equal(t, stored.ObjectMeta, again.ObjectMeta)
		assert.Equal(t, stored.Data, again.Data)
	}
	at := metav1.NewTime(now.Local())
	assert.Equal(t, []Status{{Namespace: "olm", Name: key.Name, PauseID: "p1", CSVs: []CSVStatus{{
		Name: key.Name, Source: "embedded", ReplacedBy: "next", HealthMemory: HealthMemory{ServiceUID: "s1"},
		Conditions: []metav1.Condition{{Type: "InSync", Status: "True", Reason: "AsExpected", LastTransitionTime: at}},
		Repairs:    []Repair{{Time: at, Writer: "kubectl-edit", Paths: []string{"spec.version"}}},
	}}}}, instances[0].Statuses)
	assert.Equal(t, []Record{{Namespace: "olm", Name: key.Name, Source: "embedded", CSVs: []CSV{
		{Name: key.Name, ReplacedBy: "next", Permanent: true, Enforced: Enforced{UID: "u1", Applied: "d1"}},
	}}}, instances[0].Records)
}

func TestDamageCostsTheRestNothing(t *testing.T) {
	controller, status, _ := format1(t)
	status.Data["0123"], controller.Data["format"] = "{", "99"
	instances, problems := Read([]*corev1.ConfigMap{controller, status})
	require.Len(t, problems, 2)
	require.ErrorContains(t, problems[0], `has format "99"`)
	require.ErrorContains(t, problems[1], "entry 0123")
	assert.Len(t, instances[0].Statuses, 1)
}

func TestPauses(t *testing.T) {
	with := func(key, value string) func(*corev1.ConfigMap) {
		return func(cm *corev1.ConfigMap) { cm.Data[key] = value }
	}
	tests := map[string]struct {
		change           func(*corev1.ConfigMap)
		after            time.Duration
		held, unreadable bool
	}{
		"before its end":          {after: time.Hour - 1, held: true},
		"at its end":              {after: time.Hour},
		"a damaged one holds":     {change: with(entryKey(key), "{"), after: 9 * time.Hour, held: true, unreadable: true},
		"a later format holds":    {change: with("format", "2"), held: true, unreadable: true},
		"another's damage is not": {change: with("0123", "{"), held: true},
	}
	for name, tc := range tests {
		t.Run(name, func(t *testing.T) {
			_, _, cm := format1(t)
			if tc.change != nil {
				tc.change(cm)
			}
			pause := PausesOf(cm).Of(key, now.Add(tc.after))
			require.Equal(t, tc.held, pause != nil)
			assert.Equal(t, tc.unreadable, tc.held && pause.Unreadable)

			require.NoError(t, SetPause(cm, key, nil, now))
			assert.Nil(t, PausesOf(cm).Of(key, now))
		})
	}
}

func TestAThousandOfTheLargestStatusesFit(t *testing.T) {
	long := strings.Repeat("x", MaxMessage)
	var shards [Shards][]Status
	for i := range 1000 {
		csv := CSVStatus{
			Name: fmt.Sprintf("%s%03d", long[:250], i), Source: long[:MaxMessage], ReplacedBy: long[:253],
			Conditions: slices.Repeat([]metav1.Condition{{Type: long[:20], Reason: long[:30], Message: long[:MaxMessage]}}, 8),
		}
		for range maxRepairs + 1 {
			csv.AddRepair(metav1.Now(), long, long, slices.Repeat([]string{long}, 50))
		}
		status := Status{Namespace: long[:63], Name: csv.Name, CSVs: []CSVStatus{csv}}
		shards[ShardOf(status.Key())] = append(shards[ShardOf(status.Key())], status)
	}
	for shard, statuses := range shards {
		cm := statusShard(t, desired.Owner{Namespace: "olm", Instance: long[:63]}, shard, statuses)
		assert.Len(t, cm.Data, len(statuses)+1)
		assert.Less(t, cm.Size(), corev1.MaxSecretSize)
	}
}
