package desired

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/psm-project/psm/embed"
	"github.com/psm-project/psm/pkg/internal/drift"
	"github.com/psm-project/psm/test/fixture"
)

type packageServerOption func(*PackageServer)

func withPriorityClass(name string) packageServerOption {
	return func(s *PackageServer) { s.PriorityClass = &name }
}

func withTolerated(keys ...string) packageServerOption {
	return func(s *PackageServer) { s.Tolerate = keys }
}

func withKeptVersion(s *PackageServer) { s.KeepVersion = true }

func newPackageServer(options ...packageServerOption) PackageServer {
	s := PackageServer{Name: "packageserver", Namespace: "olm", Image: "olm:1", GlobalNamespace: "olm"}
	for _, option := range options {
		option(&s)
	}
	return s
}

func TestPackageServerScheduling(t *testing.T) {
	const critical, master, controlPlane = "system-cluster-critical", "node-role.kubernetes.io/master", "node-role.kubernetes.io/control-plane"
	type with = []packageServerOption
	tests := map[string]struct {
		given          with
		class, wantErr string
		tolerated      []string
	}{
		"as the manifest":     {class: critical, tolerated: []string{master}},
		"no priority class":   {given: with{withPriorityClass("")}, tolerated: []string{master}},
		"another class":       {given: with{withPriorityClass("high")}, class: "high", tolerated: []string{master}},
		"each taint once":     {given: with{withTolerated(controlPlane, master, controlPlane)}, class: critical, tolerated: []string{master, controlPlane}},
		"an invalid class":    {given: with{withPriorityClass("High!")}, wantErr: `--priority-class is "High!"`},
		"a taint with effect": {given: with{withTolerated("key:NoSchedule")}, wantErr: "give only a taint's key"},
		"every taint":         {given: with{withTolerated("")}, wantErr: "give only a taint's key"},
	}
	for name, tc := range tests {
		t.Run(name, func(t *testing.T) {
			revision, err := newPackageServer(tc.given...).Component(embed.PackageServer)
			if tc.wantErr != "" {
				require.ErrorContains(t, err, tc.wantErr)
				return
			}
			require.NoError(t, err)
			pod := fixture.Deployment(revision.CSV).Template.Spec
			var tolerated []string
			for _, toleration := range pod.Tolerations {
				if toleration.Effect == corev1.TaintEffectNoSchedule && toleration.Operator == corev1.TolerationOpExists {
					tolerated = append(tolerated, toleration.Key)
				}
			}
			assert.Equal(t, tc.class, pod.PriorityClassName)
			assert.Equal(t, tc.tolerated, tolerated)
		})
	}
}

func TestPackageServerKeepsTheLiveVersion(t *testing.T) {
	live := fixture.New(fixture.WithLabel("olm.version", "v1.0.0"))
	spec, err := json.Marshal(live.Spec)
	require.NoError(t, err)
	for want, s := range map[[2]string]PackageServer{
		{"0.0.1-snapshot", "0.0.1-snapshot"}: newPackageServer(),
		{"v1.0.0", "1.0.0"}:                  newPackageServer(withKeptVersion),
	} {
		revision, err := s.Component(embed.PackageServer)
		require.NoError(t, err)
		kept, err := drift.Decode(live.ObjectMeta, spec).Keep(revision.CSV, s.IgnoreRules().For(revision.Key()))
		require.NoError(t, err)
		assert.Equal(t, want, [2]string{kept.Labels["olm.version"], kept.Spec.Version.String()})
		assert.Empty(t, s.IgnoreRules().For(Key{Namespace: "other", Name: s.Name}))
	}
}
