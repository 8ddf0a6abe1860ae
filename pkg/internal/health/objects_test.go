package health

import (
	"cmp"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"
)

func parse[T any](t *testing.T, fields string) *T {
	object := new(T)
	require.NoError(t, yaml.UnmarshalStrict([]byte("{"+fields+"}"), object))
	return object
}

func TestEventOf(t *testing.T) {
	const (
		early, late = `"2026-01-02T03:00:00.000000Z"`, `"2026-01-02T03:04:05.000000Z"`
		service     = "type: Warning, involvedObject: {kind: Service}, lastTimestamp: " + late
	)
	tests := map[string]struct {
		fields   string
		explains bool
	}{
		"the old recorder":           {"type: Warning, firstTimestamp: " + early + ", lastTimestamp: " + late, true},
		"the new recorder":           {"type: Warning, eventTime: " + late, true},
		"a series":                   {"type: Warning, eventTime: " + early + ", series: {lastObservedTime: " + late + "}", true},
		"no time of its own":         {"type: Warning, metadata: {creationTimestamp: " + late + "}", true},
		"a harmless warning":         {"type: Warning, reason: DNSConfigForming, eventTime: " + late, false},
		"a lost race":                {"type: Warning, message: the object has been modified, eventTime: " + late, false},
		"not a warning":              {"type: Normal, eventTime: " + late, false},
		"a failed load balancer":     {service + ", reason: SyncLoadBalancerFailed, source: {component: service-controller}", true},
		"through the new recorder":   {service + ", reason: SyncLoadBalancerFailed, reportingComponent: service-controller", true},
		"another try hides nothing":  {service + ", reason: EnsuringLoadBalancer, source: {component: service-controller}", false},
		"from some other controller": {service + ", reason: SyncLoadBalancerFailed, source: {component: other}", false},
	}
	for name, tc := range tests {
		t.Run(name, func(t *testing.T) {
			event, explains := EventOf(parse[corev1.Event](t, tc.fields))
			assert.Equal(t, tc.explains, explains)
			assert.Equal(t, start, event.Time.In(time.UTC))
		})
	}
}

func TestEventTextIsData(t *testing.T) {
	event, _ := EventOf(&corev1.Event{Message: "\x1b[2J" + strings.Repeat("x", 10_000)})
	assert.Len(t, event.Message, maxCause)
	assert.NotContains(t, event.Message, "\x1b")
}

func TestDeploymentOf(t *testing.T) {
	const up, done = `{type: Available, status: "True"}`, `{type: Progressing, status: "True", reason: NewReplicaSetAvailable}`
	tests := map[string]struct {
		fields             string
		available, rolling bool
	}{
		"at rest":            {"status: {replicas: 1, updatedReplicas: 1, availableReplicas: 1, conditions: [" + up + "]}", true, false},
		"new":                {"status: {}", false, true},
		"not yet observed":   {"metadata: {generation: 2}, status: {observedGeneration: 1, conditions: [" + done + "]}", false, true},
		"an old pod is left": {"status: {replicas: 2, updatedReplicas: 1, availableReplicas: 1, conditions: [" + up + "]}", true, true},
		"a node reboots": {
			"spec: {replicas: 2}, status: {replicas: 2, updatedReplicas: 2, availableReplicas: 1, conditions: [" + up + "," + done + "]}", true, false,
		},
		"available with no pod": {"status: {replicas: 1, updatedReplicas: 1, conditions: [" + up + "," + done + "]}", false, false},
	}
	for name, tc := range tests {
		t.Run(name, func(t *testing.T) {
			d := DeploymentOf(parse[appsv1.Deployment](t, tc.fields))
			assert.Equal(t, tc.available, d.Available)
			assert.Equal(t, tc.rolling, d.Rolling)
		})
	}
}

func TestPodOf(t *testing.T) {
	tests := map[string]struct {
		status   string
		troubled bool
		waiting  string
	}{
		"ready":    {status: `conditions: [{type: Ready, status: "True"}]`},
		"evicted":  {status: "phase: Failed"},
		"starting": {status: "containerStatuses: [{name: c, state: {waiting: {reason: ContainerCreating}}}]", troubled: true},
		"between two crashes": {
			status:   "containerStatuses: [{name: c, restartCount: 2, state: {terminated: {reason: Error, exitCode: 1}}}]",
			troubled: true, waiting: "container c is in CrashLoopBackOff: Error, exit code 1",
		},
		"an init container waits": {
			status:   "initContainerStatuses: [{name: c, state: {waiting: {reason: ErrImagePull, message: denied}}}]",
			troubled: true, waiting: "container c is waiting: ErrImagePull: denied",
		},
	}
	for name, tc := range tests {
		t.Run(name, func(t *testing.T) {
			pod := PodOf(parse[corev1.Pod](t, "status: {"+tc.status+"}"))
			require.Equal(t, tc.troubled, pod != nil)
			if tc.troubled {
				assert.Equal(t, tc.waiting, pod.Waiting)
			}
		})
	}
}

func TestScaledByHand(t *testing.T) {
	const installed = `{manager: olm, operation: Update, fieldsV1: {"f:spec": {"f:selector": {}%s}}}`
	for manager, want := range map[string]bool{"": false, "kubectl": true, "kube-controller-manager": false, "keda": false} {
		entries := fmt.Sprintf(installed, `, "f:replicas": {}`)
		if manager != "" {
			entries = fmt.Sprintf(installed+`, {manager: %s, operation: Update, subresource: scale, fieldsV1: {"f:spec": {"f:replicas": {}}}}`, "", manager)
		}
		d := DeploymentOf(parse[appsv1.Deployment](t, "metadata: {managedFields: ["+entries+"]}"))
		assert.Equal(t, want, d.ScaledByHand, manager)
		assert.Equal(t, cmp.Or(manager, "olm"), d.Scaler)
	}
}
