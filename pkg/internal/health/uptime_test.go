package health_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/psm-project/psm/pkg/internal/health"
)

func TestTheFirstCrashIsCountedBackFromTheLast(t *testing.T) {
	const run = 5 * time.Second
	end := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	exited := corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{StartedAt: metav1.NewTime(end.Add(-run)), FinishedAt: metav1.NewTime(end)}}
	waiting, running := corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{}}, corev1.ContainerState{Running: &corev1.ContainerStateRunning{}}
	for name, test := range map[string]struct {
		state    corev1.ContainerState
		restarts int32
		earlier  time.Duration
	}{
		"the first exit":       {exited, 0, 0},
		"restarted once":       {running, 1, 0},
		"waiting after three":  {waiting, 2, 2*run + 10*time.Second},
		"at the longest delay": {waiting, 8, 8*run + (10+20+40+80+160+300+300)*time.Second},
	} {
		pod := &corev1.Pod{Status: corev1.PodStatus{ContainerStatuses: []corev1.ContainerStatus{
			{Ready: true, State: running, LastTerminationState: exited, RestartCount: 50},
			{State: test.state, LastTerminationState: exited, RestartCount: test.restarts},
		}}}
		assert.Equal(t, health.Crashes{First: end.Add(-test.earlier), LastRun: run}, health.PodOf(pod).Crashes, name)
	}
}
