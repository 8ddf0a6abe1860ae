package component_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/psm-project/psm/pkg/component"
	"github.com/psm-project/psm/test/fixture"
)

type with = []fixture.Option

var withReplicas = fixture.WithReplicas

func withAffinity(affinity corev1.Affinity) fixture.Option {
	return func(csv *fixture.CSV) { fixture.Deployment(csv).Template.Spec.Affinity = &affinity }
}

func withRollingUpdateStrategy(limits appsv1.RollingUpdateDeployment) fixture.Option {
	return func(csv *fixture.CSV) {
		fixture.Deployment(csv).Strategy = appsv1.DeploymentStrategy{Type: "RollingUpdate", RollingUpdate: &limits}
	}
}

func withRecreateStrategy(csv *fixture.CSV) { fixture.Deployment(csv).Strategy.Type = "Recreate" }

func withCommand(words ...string) fixture.Option {
	return func(csv *fixture.CSV) { fixture.Container(csv).Command = words }
}

func withSidecarFirst(csv *fixture.CSV) {
	pod := &fixture.Deployment(csv).Template.Spec
	pod.Containers = append([]corev1.Container{{Name: "sidecar", Image: "proxy"}}, pod.Containers...)
}

func TestOptions(t *testing.T) {
	one := intstr.FromInt32(1)
	oneAtATime := appsv1.RollingUpdateDeployment{MaxUnavailable: &one, MaxSurge: &one}
	apart := &corev1.PodAntiAffinity{RequiredDuringSchedulingIgnoredDuringExecution: []corev1.PodAffinityTerm{{
		TopologyKey: "kubernetes.io/hostname", LabelSelector: &metav1.LabelSelector{MatchLabels: map[string]string{"app": "widget"}},
	}}}
	onNodes := &corev1.NodeAffinity{PreferredDuringSchedulingIgnoredDuringExecution: []corev1.PreferredSchedulingTerm{{Weight: 7}}}
	flag := component.WithRunFlag("widget", "manager", "--interval", "5m")

	tests := map[string]struct {
		given, want with
		option      component.Option
		wantErr     string
	}{
		"name":              {option: component.WithName("widget.v2"), want: with{fixture.WithName("widget.v2")}},
		"invalid name":      {option: component.WithName("Widget"), wantErr: `"Widget" is not a valid name`},
		"namespace":         {option: component.WithNamespace("olm"), want: with{fixture.WithNamespace("olm")}},
		"invalid namespace": {option: component.WithNamespace(""), wantErr: "not a valid namespace"},
		"image, found by name": {
			given: with{withSidecarFirst}, option: component.WithImage("widget", "manager", "new"),
			want: with{fixture.WithImage("new"), withSidecarFirst},
		},
		"empty image":        {option: component.WithImage("widget", "manager", ""), wantErr: "not an image reference"},
		"unknown deployment": {option: component.WithImage("gadget", "manager", "x"), wantErr: `has no deployment "gadget"`},
		"unknown container":  {option: component.WithImage("widget", "other", "x"), wantErr: `has no container "other"`},
		"new flag":           {given: with{withCommand("run")}, option: flag, want: with{withCommand("run", "--interval", "5m")}},
		"flag keeps its place": {
			given: with{withCommand("run", "--interval", "1h", "-v")}, option: flag, want: with{withCommand("run", "--interval", "5m", "-v")},
		},
		"flag with an equals sign": {given: with{withCommand("run", "--interval=1h")}, option: flag, want: with{withCommand("run", "--interval=5m")}},
		"flag without a value": {
			given: with{withCommand("run", "--interval", "--x")}, option: flag, want: with{withCommand("run", "--interval", "5m", "--x")},
		},
		"flag without a command": {option: flag, wantErr: "no command"},
		"replicas":               {option: component.WithReplicas("widget", 3), want: with{withReplicas(3)}},
		"negative replicas":      {option: component.WithReplicas("widget", -1), wantErr: "not a replica count"},
		"affinity": {
			option: component.WithAffinity("widget", &corev1.Affinity{NodeAffinity: onNodes}),
			want:   with{withAffinity(corev1.Affinity{NodeAffinity: onNodes})},
		},
		"rolling update": {
			given: with{withRecreateStrategy}, option: component.WithRollingUpdateStrategy("widget", &oneAtATime),
			want: with{withRollingUpdateStrategy(oneAtATime)},
		},
		"highly available": {
			option: component.WithTopology(component.HighlyAvailable),
			want:   with{withReplicas(2), withRollingUpdateStrategy(oneAtATime), withAffinity(corev1.Affinity{PodAntiAffinity: apart})},
		},
		"single replica": {
			given:  with{withReplicas(2), withRollingUpdateStrategy(oneAtATime), withAffinity(corev1.Affinity{PodAntiAffinity: apart})},
			option: component.WithTopology(component.SingleReplica),
			want:   with{withReplicas(1), withRollingUpdateStrategy(appsv1.RollingUpdateDeployment{}), withAffinity(corev1.Affinity{})},
		},
		"topology keeps node affinity and Recreate": {
			given:  with{withRecreateStrategy, withAffinity(corev1.Affinity{NodeAffinity: onNodes})},
			option: component.WithTopology(component.HighlyAvailable),
			want:   with{withReplicas(2), withRecreateStrategy, withAffinity(corev1.Affinity{NodeAffinity: onNodes, PodAntiAffinity: apart})},
		},
		"unknown topology": {option: component.WithTopology("Edge"), wantErr: `unknown topology "Edge"`},
	}
	for name, tc := range tests {
		t.Run(name, func(t *testing.T) {
			csv := fixture.New(tc.given...)
			err := tc.option(csv)
			if tc.wantErr != "" {
				require.ErrorContains(t, err, tc.wantErr)
				return
			}
			require.NoError(t, err)
			assert.Equal(t, fixture.New(tc.want...), csv)
		})
	}
}
