package drift

import (
	"encoding/json"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/psm-project/psm/test/fixture"
)

type with = []fixture.Option

const (
	deploymentPath = "spec.install.spec.deployments[widget].spec"
	containerPath  = deploymentPath + ".template.spec.containers[manager]"
)

var written = time.Date(2026, 1, 2, 3, 4, 5, 0, time.UTC)

// withOwner records that a field manager owns the value at a path of field names.
func withOwner(manager string, path ...string) fixture.Option {
	fields := `{"f:` + strings.Join(path, `":{"f:`) + `":{}` + strings.Repeat("}", len(path))
	return func(csv *fixture.CSV) {
		csv.ManagedFields = append(csv.ManagedFields, metav1.ManagedFieldsEntry{
			Manager: manager, FieldsV1: metav1.NewFieldsV1(fields),
			Time: &metav1.Time{Time: written.Add(time.Duration(len(csv.ManagedFields)) * time.Second)},
		})
	}
}

func withDeploymentsBy(manager string) fixture.Option {
	return withOwner(manager, "spec", "install", "spec", "deployments")
}

func withMemory(amount string) fixture.Option {
	return func(csv *fixture.CSV) {
		fixture.Container(csv).Resources.Limits = corev1.ResourceList{"memory": resource.MustParse(amount)}
	}
}

func withArgs(args ...string) fixture.Option {
	return func(csv *fixture.CSV) { fixture.Container(csv).Args = args }
}

func withSidecarFirst(csv *fixture.CSV) {
	pod := &fixture.Deployment(csv).Template.Spec
	pod.Containers = append([]corev1.Container{{Name: "sidecar", Image: "proxy"}}, pod.Containers...)
}

func withoutDeployments(csv *fixture.CSV) {
	csv.Spec.InstallStrategy.StrategySpec.DeploymentSpecs = csv.Spec.InstallStrategy.StrategySpec.DeploymentSpecs[:0]
}

func liveOf(t require.TestingT, csv *fixture.CSV) *Live {
	spec, err := json.Marshal(csv.Spec)
	require.NoError(t, err)
	return Decode(csv.ObjectMeta, spec)
}

func TestCompare(t *testing.T) {
	tests := map[string]struct {
		live, desired with
		// want has "PATH by WRITER".
		want []string
	}{
		"no change":                 {},
		"a foreign label":           {live: with{fixture.WithLabel("team", "a"), withOwner("kubectl", "metadata", "labels", "team")}},
		"an unowned label":          {live: with{fixture.WithLabel("team", "a")}},
		"a quantity written anew":   {live: with{withMemory("1024Mi")}, desired: with{withMemory("1Gi")}},
		"a removed label":           {desired: with{fixture.WithLabel("olm.version", "1")}, want: []string{"metadata.labels[olm.version] by unknown"}},
		"a scaled deployment":       {live: with{fixture.WithReplicas(5), withDeploymentsBy("hpa")}, want: []string{deploymentPath + ".replicas by hpa"}},
		"an added variable":         {live: with{fixture.WithEnv("DEBUG", "1"), withDeploymentsBy("me")}, want: []string{containerPath + ".env[DEBUG] by me"}},
		"a changed word":            {live: with{withArgs("a", "x")}, desired: with{withArgs("a", "b")}, want: []string{containerPath + ".args[1] by unknown"}},
		"an added word":             {live: with{withArgs("a", "b")}, desired: with{withArgs("a")}, want: []string{containerPath + ".args by unknown"}},
		"psm is never the culprit":  {live: with{fixture.WithImage("x"), withDeploymentsBy("psm")}, want: []string{containerPath + ".image by unknown"}},
		"the owner of another part": {live: with{fixture.WithImage("x"), withOwner("olm", "spec", "replaces")}, want: []string{containerPath + ".image by unknown"}},
		"the later of two owners": {
			live: with{fixture.WithImage("x"), withDeploymentsBy("first"), withDeploymentsBy("second")}, want: []string{containerPath + ".image by second"},
		},
		"a container put in front": {
			live: with{withSidecarFirst}, want: []string{deploymentPath + ".template.spec.containers[sidecar] by unknown"},
		},
		"reordered variables": {
			live: with{fixture.WithEnv("B", "1"), fixture.WithEnv("A", "1")}, desired: with{fixture.WithEnv("A", "1"), fixture.WithEnv("B", "1")},
			want: []string{containerPath + ".env by unknown"},
		},
		"a key of an earlier manifest": {
			live: with{fixture.WithAnnotation("old", "1"), withOwner("psm", "metadata", "annotations", "old")},
			want: []string{"metadata.annotations.old by unknown"},
		},
		"an old key that another writer wants too": {
			live: with{fixture.WithLabel("old", "1"), withOwner("psm", "metadata", "labels", "old"), withOwner("argo", "metadata", "labels", "old")},
		},
	}
	for name, tc := range tests {
		t.Run(name, func(t *testing.T) {
			live, desired := liveOf(t, fixture.New(tc.live...)), fixture.New(tc.desired...)
			require.Equal(t, tc.want == nil, live.Matches(desired))
			report, err := live.Compare(live.Forced(desired))
			require.NoError(t, err)
			var got []string
			for _, change := range report.Changes {
				got = append(got, change.Path+" by "+change.Writer)
			}
			assert.Equal(t, tc.want, got)
		})
	}
}

func TestAnUndecodableCSVIsCompared(t *testing.T) {
	desired := fixture.New()
	live := Decode(desired.ObjectMeta, json.RawMessage(strings.Replace(string(liveOf(t, desired).stored), "1.0.0", "latest", 1)))
	require.False(t, live.Matches(desired))
	report, err := live.Compare(live.Forced(desired))
	require.NoError(t, err)
	assert.Equal(t, []string{"spec.version"}, report.Paths())
}

func TestSummaryHidesEnvironmentValues(t *testing.T) {
	tests := map[string]struct{ live, desired with }{
		"changed":             {live: with{fixture.WithEnv("TOKEN", "secret-1")}, desired: with{fixture.WithEnv("TOKEN", "secret-2")}},
		"repeated names":      {desired: with{fixture.WithEnv("TOKEN", "secret-1"), fixture.WithEnv("TOKEN", "secret-2")}},
		"a whole deployment":  {live: with{withoutDeployments}, desired: with{fixture.WithEnv("TOKEN", "secret")}},
		"removed by a repair": {live: with{fixture.WithEnv("A", ""), fixture.WithEnv("TOKEN", "secret")}, desired: with{fixture.WithEnv("A", "")}},
	}
	for name, tc := range tests {
		t.Run(name, func(t *testing.T) {
			report, err := liveOf(t, fixture.New(tc.live...)).Compare(fixture.New(tc.desired...))
			require.NoError(t, err)
			summary, err := report.Summary()
			require.NoError(t, err)
			assert.Contains(t, summary, "TOKEN")
			assert.NotContains(t, summary, "secret")
		})
	}
}

func TestKeep(t *testing.T) {
	const containers = fixture.DeploymentPointer + "/template/spec/containers"
	edited := with{withMemory("2Gi"), fixture.WithImage("x")}
	tests := map[string]struct {
		pointer             string
		live, desired, want with
	}{
		"by index":              {pointer: containers + "/0/resources", live: edited, want: with{withMemory("2Gi")}},
		"by name":               {pointer: containers + "/manager/resources", live: edited, want: with{withMemory("2Gi")}},
		"by star":               {pointer: containers + "/*/resources/limits/memory", live: edited, want: with{withMemory("2Gi")}},
		"another name":          {pointer: containers + "/other/resources", live: edited},
		"an index past the end": {pointer: containers + "/7", live: edited},
		"a removal is kept":     {pointer: containers + "/0/args", desired: with{withArgs("a")}},
		"a neighbour in front":  {pointer: containers + "/0/image", live: with{fixture.WithImage("x"), withSidecarFirst}, want: with{fixture.WithImage("x")}},
		"a whole added item":    {pointer: containers + "/sidecar", live: with{withSidecarFirst}, want: with{withSidecarFirst}},
		"no item is made up":    {pointer: containers + "/*/image", live: with{withSidecarFirst}},
		"a lost item returns":   {pointer: containers + "/0/image", live: with{withoutDeployments}},
		"one variable": {
			pointer: containers + "/0/env/DEBUG", live: with{fixture.WithEnv("OTHER", "1"), fixture.WithEnv("DEBUG", "1")},
			want: with{fixture.WithEnv("DEBUG", "1")},
		},
		"a key with a slash": {
			pointer: "/metadata/annotations/a~1b", live: with{fixture.WithAnnotation("a/b", "live")}, desired: with{fixture.WithAnnotation("a/b", "file")},
			want: with{fixture.WithAnnotation("a/b", "live")},
		},
	}
	for name, tc := range tests {
		t.Run(name, func(t *testing.T) {
			pointer, err := ParsePointer(tc.pointer)
			require.NoError(t, err)
			desired := fixture.New(tc.desired...)
			got, err := liveOf(t, fixture.New(tc.live...)).Keep(desired, []Pointer{pointer})
			require.NoError(t, err)
			assert.Equal(t, fixture.YAML(fixture.New(tc.want...)), fixture.YAML(got))
			assert.Equal(t, fixture.New(tc.desired...), desired)
		})
	}
}

func TestParsePointerRefuses(t *testing.T) {
	for pointer, want := range map[string]string{
		"spec/version": "must start with", "/status/phase": "must start with", "/spec//x": "empty step", "/metadata/labels/a/b": "~1",
	} {
		_, err := ParsePointer(pointer)
		assert.ErrorContains(t, err, want, pointer)
	}
}

func TestFights(t *testing.T) {
	var f Fights
	now, rival := written, []string{"rival"}
	var waits []time.Duration
	for range 22 {
		wait := f.Wait(rival, now)
		now, waits = now.Add(wait), append(waits, wait/time.Second)
		f.Repaired(rival, now)
	}
	assert.Equal(t, append(make([]time.Duration, 15), 1, 2, 4, 8, 16, 30, 30), waits)

	assert.Zero(t, f.Wait([]string{"bystander"}, now))
	assert.Zero(t, f.Wait([]string{"rival", "bystander"}, now))
	name, end := f.Rival(now.Add(59 * time.Second))
	assert.Equal(t, "rival", name)
	assert.Equal(t, now.Add(time.Minute), end)

	name, _ = f.Rival(end)
	assert.Empty(t, name)
	f.Repaired(rival, end)
	assert.Zero(t, f.Wait(rival, end))
}

func TestASlowWriterIsNoRival(t *testing.T) {
	var f Fights
	for i := range 100 {
		now := written.Add(time.Duration(i) * 5 * time.Second)
		require.Zero(t, f.Wait([]string{"cron"}, now))
		f.Repaired([]string{"cron"}, now)
		name, _ := f.Rival(now)
		require.Empty(t, name)
	}
}
