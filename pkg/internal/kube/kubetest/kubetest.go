// Package kubetest gives a package's tests one control plane, and each test a namespace and a client of its own.
package kubetest

import (
	"fmt"
	"log"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/psm-project/psm/pkg/internal/kube"
	"github.com/psm-project/psm/test/harness"
)

var cluster *harness.Cluster

// Main is a package's TestMain. Each feature adds to the time that the cluster takes to start.
func Main(m *testing.M, features ...harness.Feature) {
	var err error
	if cluster, err = harness.Start(features...); err != nil {
		log.Fatal(err)
	}
	defer cluster.Stop()
	m.Run()
}

// World adds psm's client, whose requests go through the world's Proxy.
type World struct {
	*harness.World
	Client *kube.Client
	Config *rest.Config
}

// New makes a namespace with a random name.
func New(t *testing.T) *World {
	w := &World{World: harness.NewWorld(t, cluster)}
	var err error
	w.Config, err = clientcmd.BuildConfigFromFlags("", w.Proxy.Kubeconfig)
	require.NoError(t, err)
	w.Client, err = kube.New(w.Config)
	require.NoError(t, err)
	return w
}

// Key names an object in the world's namespace.
func (w *World) Key(name string) client.ObjectKey {
	return client.ObjectKey{Namespace: w.Namespace, Name: name}
}

// Patch changes an object as an administrator, by a merge patch, and fills it in as stored.
func (w *World) Patch(object client.Object, format string, args ...any) {
	w.Helper()
	require.NoError(w, w.Cluster.Patch(w.Context(), object, Merge(format, args...), client.FieldOwner("kubectl-edit")))
}

// PatchStatus is Patch for the status subresource.
func (w *World) PatchStatus(object client.Object, status string) {
	w.Helper()
	require.NoError(w, w.Cluster.Status().Patch(w.Context(), object, Merge(`{"status": %s}`, status)))
}

// Merge formats a merge patch.
func Merge(format string, args ...any) client.Patch {
	return client.RawPatch(types.MergePatchType, fmt.Appendf(nil, format, args...))
}

// Writes counts the client's attempts to change something.
func (w *World) Writes() int { return len(w.Proxy.Requests(harness.Request.Writes)) }

// Any matches every request.
func Any(harness.Request) bool { return true }
