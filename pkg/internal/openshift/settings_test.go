package openshift_test

import (
	"errors"
	"net/http"
	"sync/atomic"
	"testing"

	configv1 "github.com/openshift/api/config/v1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/psm-project/psm/pkg/component"
	"github.com/psm-project/psm/pkg/internal/kube/kubetest"
	"github.com/psm-project/psm/pkg/internal/openshift"
	"github.com/psm-project/psm/pkg/internal/watch"
	"github.com/psm-project/psm/test/harness"
)

func TestMain(m *testing.M) { kubetest.Main(m, harness.OpenShift, harness.OpenShiftImages) }

type world struct {
	*kubetest.World
	*openshift.Settings
	changed atomic.Bool
}

func newWorld(t *testing.T) *world {
	w := &world{World: kubetest.New(t)}
	w.Settings = openshift.NewSettings(watch.NewCache(t.Context(), w.Client), w.Client, func() { w.changed.Store(true) })
	return w
}

// await looks only when it is told of a change, as the controller does.
func (w *world) await(holds func(component.Topology, error) bool) {
	w.Helper()
	harness.Until(w, func() bool { return w.changed.Swap(false) && holds(w.Topology.Get()) }, "the topology is not as expected")
}

func is(want component.Topology) func(component.Topology, error) bool {
	return func(topology component.Topology, err error) bool { return err == nil && topology == want }
}

func TestFirstReadNeverGuesses(t *testing.T) {
	infrastructures := func(r harness.Request) bool { return r.Of("infrastructures") }
	for name, test := range map[string]struct {
		status  int
		refused func(harness.Request) bool
		seen    bool
		fault   string
	}{
		"plain Kubernetes":         {status: http.StatusNotFound, refused: kubetest.Any},
		"a 404 on known OpenShift": {http.StatusNotFound, kubetest.Any, true, "although it has been OpenShift"},
		"a 404 for only the kind":  {http.StatusNotFound, infrastructures, false, "read Infrastructure cluster"},
		"a refusal":                {http.StatusForbidden, kubetest.Any, false, "read Infrastructure cluster"},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			w.Seen.Store(test.seen)
			w.Proxy.Refuse(test.status, test.refused)
			w.Topology.Follow()
			w.await(func(_ component.Topology, err error) bool { return !errors.Is(err, openshift.ErrPending) })
			if topology, err := w.Topology.Get(); test.fault == "" {
				assert.True(t, is(component.HighlyAvailable)(topology, err))
			} else {
				require.ErrorContains(t, err, test.fault)
			}
			assert.Equal(t, test.seen, w.Seen.Load())
			assert.Equal(t, test.status == http.StatusForbidden, w.Topology.Blind() != nil)
		})
	}
}

func TestTopologyOutlivesA404(t *testing.T) {
	w := newWorld(t)
	w.Topology.Follow()
	w.await(is(component.HighlyAvailable))
	require.NoError(t, w.Cluster.SetTopology(configv1.SingleReplicaTopologyMode))
	defer func() { assert.NoError(t, w.Cluster.SetTopology(configv1.HighlyAvailableTopologyMode)) }()
	w.await(is(component.SingleReplica))

	w.Proxy.Refuse(http.StatusNotFound, kubetest.Any)
	w.Proxy.DropConnections()
	w.await(func(topology component.Topology, err error) bool {
		assert.True(t, is(component.SingleReplica)(topology, err))
		return len(w.Proxy.Requests(func(r harness.Request) bool { return r.Path == "/apis/config.openshift.io/v1" })) > 0
	})
}

func TestTLSProfileIsFollowed(t *testing.T) {
	w := newWorld(t)
	await := func(want string) {
		harness.Until(t, func() bool {
			profile, err := w.TLS.Get()
			return err == nil && profile.MinVersion == want
		}, "the least version does not become %q", want)
	}
	w.TLS.Follow()
	await("")
	server := &configv1.APIServer{ObjectMeta: metav1.ObjectMeta{Name: "cluster"}}
	server.Spec.TLSSecurityProfile = &configv1.TLSSecurityProfile{Type: configv1.TLSProfileModernType, Modern: &configv1.ModernTLSProfile{}}
	w.Create(server)
	defer w.Delete(server)
	await("VersionTLS13")
}
