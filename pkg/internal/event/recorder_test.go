package event_test

import (
	"context"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/psm-project/psm/pkg/internal/event"
	"github.com/psm-project/psm/pkg/internal/kube"
	"github.com/psm-project/psm/pkg/internal/kube/kubetest"
	"github.com/psm-project/psm/test/fixture"
	"github.com/psm-project/psm/test/harness"
)

func TestMain(m *testing.M) { kubetest.Main(m) }

type world struct {
	*kubetest.World
	*event.Recorder
	dropped counter
}

type counter struct {
	prometheus.Counter
	count atomic.Int32
}

func (c *counter) Inc() { c.count.Add(1) }

func newWorld(t *testing.T) *world {
	w := &world{World: kubetest.New(t)}
	w.Recorder = event.NewRecorder(t.Context(), w.Client, &kube.Activity{}, &w.dropped)
	return w
}

func TestRepeatedEventsAllArriveWithoutAPatch(t *testing.T) {
	w := newWorld(t)
	const count = 30 // client-go's own sink would fold them after 10, and drop them after 25
	for range count {
		w.Warning(w.Key(fixture.Name), "uid", event.Repaired, "\x1b"+strings.Repeat("x", 5000))
	}
	w.Flush(t.Context())
	events := w.Events(event.Repaired)
	require.Len(t, events, count)
	assert.Equal(t, strings.Repeat("x", 1021)+"...", events[0].Message)
	assert.Equal(t, corev1.EventTypeWarning, events[0].Type)
	assert.Equal(t, corev1.ObjectReference{
		APIVersion: "operators.coreos.com/v1alpha1", Kind: "ClusterServiceVersion", Namespace: w.Namespace, Name: fixture.Name, UID: "uid",
	}, events[0].InvolvedObject)
	assert.Empty(t, w.Proxy.Requests(func(r harness.Request) bool { return r.Method != http.MethodPost }))
}

func TestOnlyAPassingFaultIsRetried(t *testing.T) {
	for status, stored := range map[int]int{http.StatusInternalServerError: 1, http.StatusForbidden: 0} {
		w := newWorld(t)
		w.Proxy.Refuse(status, func(harness.Request) bool { return w.Writes() == 1 })
		w.Normal(w.Key(fixture.Name), "", event.Created, "created")
		w.Flush(t.Context())
		assert.Len(t, w.Events(event.Created), stored)
		assert.EqualValues(t, 1-stored, w.dropped.count.Load())
	}
}

func TestSilentServerBlocksNoCaller(t *testing.T) {
	w := newWorld(t)
	w.Proxy.Inject(func(context.Context, harness.Request) int {
		<-t.Context().Done()
		return http.StatusInternalServerError
	})
	for range 1010 {
		w.Normal(w.Key(fixture.Name), "", event.Created, "created")
	}
	assert.EqualValues(t, 10, w.dropped.count.Load())
}
