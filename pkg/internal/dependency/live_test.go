package dependency_test

import (
	"encoding/json"
	"fmt"
	"testing"

	operatorsv1 "github.com/operator-framework/api/pkg/operators/v1"
	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/psm-project/psm/pkg/internal/catalog/catalogtest"
	"github.com/psm-project/psm/test/fixture"
	"github.com/psm-project/psm/test/harness"
)

// These tests run the built psm against a real API server and real gRPC servers.

const widget = fixture.Name

var shared *harness.Cluster

func TestMain(m *testing.M) { harness.Main(m, &shared) }

var cache = catalogtest.Bundle{Name: "cache.v1.0.0", Channel: "stable", Provides: []string{"Cache"}}

// scene is a namespace whose widget requires the kind Cache, and a global namespace.
type scene struct {
	*harness.World
	global *harness.World
}

func newScene(t *testing.T) scene {
	t.Parallel()
	s := scene{harness.NewWorld(t, shared), harness.NewWorld(t, shared)}
	s.WriteManifest(fixture.WithRequired("Cache"))
	return s
}

func (s scene) enforce(args ...string) *harness.Process {
	return s.Enforce(append(args, "--global-namespace", s.global.Namespace)...)
}

func (s scene) resolve(args ...string) harness.Result {
	return s.Run(append([]string{"resolve", "--manifests", s.Folder, "--global-namespace", s.global.Namespace}, args...)...)
}

func (s scene) subscriptions() []v1alpha1.Subscription {
	var list v1alpha1.SubscriptionList
	require.NoError(s, s.Cluster.List(s.Context(), &list, client.InNamespace(s.Namespace)))
	return list.Items
}

// createCatalog gives each source the empty updateStrategy that the API module's type cannot decode.
func createCatalog(w *harness.World, name, address string, priority int) client.Object {
	source := &unstructured.Unstructured{}
	require.NoError(w, source.UnmarshalJSON(fmt.Appendf(nil, `{"apiVersion": "operators.coreos.com/v1alpha1", "kind": "CatalogSource",
		"metadata": {"namespace": %q, "name": %q}, "spec": {"sourceType": "grpc", "address": %q, "priority": %d, "updateStrategy": {}}}`,
		w.Namespace, name, address, priority)))
	w.Create(source)
	return source
}

func TestOwnersInTheNamespace(t *testing.T) {
	s := newScene(t)
	s.enforce("--degraded-after", "1s")
	s.Await(widget, "DependenciesResolved=False/NoProvider", "Cache")
	assert.Equal(t, 1, s.resolve().Code)

	s.CreateCSV(fixture.WithName("cache.v1"), fixture.WithOwned("Cache"), fixture.WithLabel("olm.copiedFrom", "elsewhere"))
	s.Await(widget, "DependenciesResolved=True/AllInstalled", "does not count the present provider of Cache")
	assert.Zero(t, s.resolve().Code)

	second := s.CreateCSV(fixture.WithName("cache.v2"), fixture.WithOwned("Cache"))
	s.Await(widget, "DependenciesResolved=False/MultipleOwners", "cache.v1", "cache.v2")
	s.Await(widget, "Degraded=True/MultipleOwners")
	s.Delete(second)
	s.Await(widget, "DependenciesResolved=True/AllInstalled")
}

func TestAlreadyServed(t *testing.T) {
	s := newScene(t)
	s.WriteManifest(func(csv *fixture.CSV) {
		csv.Spec.CustomResourceDefinitions.Required = []v1alpha1.CRDDescription{{Name: "operatorgroups.operators.coreos.com", Version: "v1", Kind: "OperatorGroup"}}
	})
	assert.Contains(t, s.resolve().Stdout, "AlreadyServed")
	s.enforce("--install-dependencies")
	s.Await(widget, "DependenciesResolved=True/AllInstalled")
	assert.Empty(t, s.subscriptions())
}

func TestDefaultChannelAndIndirectDependencies(t *testing.T) {
	s := newScene(t)
	createCatalog(s.World, "local", catalogtest.Serve(t,
		catalogtest.Bundle{Name: "cache.v4.0.0", Channel: "beta", Provides: []string{"Cache"}},
		catalogtest.Bundle{Name: "cache.v3.0.0", Channel: "v3", Default: true, Provides: []string{"Cache"}, Requires: []string{"Disk"}},
		catalogtest.Bundle{Name: "disk.v1.0.0", Channel: "stable", Provides: []string{"Disk"}, Requires: []string{"Cache"}, Padding: 5 << 20},
	).Address, 0)
	first := s.resolve("-o", "json")
	require.Zero(t, first.Code, first.Stderr)
	type dependency struct {
		Bundle, Package, Channel, Catalog, RequiredBy, Reason string
		Installed                                             bool
	}
	var list struct {
		Items []struct{ Dependencies []dependency }
	}
	require.NoError(t, json.Unmarshal([]byte(first.Stdout), &list))
	assert.Equal(t, []dependency{
		{"cache.v3.0.0", "cache", "v3", s.Namespace + "/local", widget, "InCatalog", false},
		{"disk.v1.0.0", "disk", "stable", s.Namespace + "/local", "cache.v3.0.0", "InCatalog", false},
		{"cache.v3.0.0", "cache", "v3", s.Namespace + "/local", "disk.v1.0.0", "InCatalog", false},
	}, list.Items[0].Dependencies)
	for range 19 {
		assert.Equal(t, first, s.resolve("-o", "json"))
	}
	assert.Regexp(t, `(?s)\n└─ \S*Cache.*: cache.v3.0.0 \(package cache, channel v3.*\n   └─ \S*Disk`, s.resolve().Stdout)
}

func TestBrokenCatalogsAreNamed(t *testing.T) {
	s := newScene(t)
	hanging := catalogtest.Serve(t, cache)
	hanging.Gate.Store(new(make(chan struct{})))
	for name, address := range map[string]string{
		"healthy": catalogtest.Serve(t, cache).Address, "closed": harness.FreeAddress(t), "hanging": hanging.Address, "new": "",
	} {
		createCatalog(s.World, name, address, 0)
	}
	result := s.resolve()
	assert.Zero(t, result.Code)
	for _, want := range []string{"catalog " + s.Namespace + "/healthy", `warning: .*/closed`, `warning: .*/hanging.*no answer`, `warning: .*/new.*not ready`} {
		assert.Regexp(t, want, result.Stdout)
	}
	assert.Contains(t, s.resolve("--catalog-address", s.Namespace+"/closed="+catalogtest.Serve(t, cache).Address).Stdout, "catalog "+s.Namespace+"/closed)")
}

func TestWhichCatalogWins(t *testing.T) {
	s := newScene(t)
	server, unrelated := catalogtest.Serve(t, cache), catalogtest.Serve(t, cache)
	createCatalog(harness.NewWorld(t, shared), "unrelated", unrelated.Address, 100)
	s.enforce()
	wins := func(w *harness.World, name string) {
		t.Helper()
		s.Await(widget, "DependenciesResolved=True/InstallNeeded", "catalog "+w.Namespace+"/"+name)
	}
	createCatalog(s.global, "a", server.Address, 0)
	wins(s.global, "a")
	createCatalog(s.World, "z", server.Address, 0)
	wins(s.World, "z")
	createCatalog(s.global, "preferred", server.Address, 1)
	wins(s.global, "preferred")
	assert.Contains(t, s.resolve().Stdout, "priority")

	group := &operatorsv1.OperatorGroup{ObjectMeta: s.Meta("group")}
	group.Annotations = map[string]string{"olm.operatorframework.io/exclude-global-namespace-resolution": "true"}
	s.Create(group)
	wins(s.World, "z")
	assert.Zero(t, unrelated.Calls.Load())
}

func TestCatalogDeletedWhileItsConnectionIsOpen(t *testing.T) {
	s := newScene(t)
	doomed, gate := catalogtest.Serve(t, cache), make(chan struct{})
	doomed.Gate.Store(&gate)
	source := createCatalog(s.World, "doomed", doomed.Address, 1)
	createCatalog(s.World, "remaining", catalogtest.Serve(t, cache).Address, 0)
	s.enforce("--install-dependencies", "--catalog-timeout", "10m")
	harness.Until(t, func() bool { return doomed.Calls.Load() > 0 }, "the catalog is not asked")
	s.AwaitImage(widget, fixture.Image)
	s.Probe(widget) // a resolution that hangs delays no repair

	s.Delete(source)
	close(gate)
	assert.NotContains(t, s.Await(widget, "DependenciesResolved=True/InstallNeeded", "remaining").Message, "doomed")
	harness.Until(t, func() bool { return doomed.Connections.Load() == 0 }, "its connection stays open")
	calls := doomed.Calls.Load()
	s.AwaitEvent("Subscribed")
	assert.Equal(t, "remaining", s.subscriptions()[0].Spec.CatalogSource)
	assert.NotContains(t, s.resolve().Stdout, "doomed")
	assert.Equal(t, calls, doomed.Calls.Load())
}

func TestSubscribesOnceAndOnlyWhenSure(t *testing.T) {
	s := newScene(t)
	s.WriteManifest(fixture.WithName("gadget.v1"), fixture.WithRequired("Cache"), fixture.WithRequired("Disk"))
	server := catalogtest.Serve(t, cache, catalogtest.Bundle{Name: "disk.v1.0.0", Channel: "stable", Provides: []string{"Disk"}})
	createCatalog(s.global, "healthy", server.Address, 0)
	outranking := createCatalog(s.global, "outranking", harness.FreeAddress(t), 1)
	theirs := &v1alpha1.Subscription{ObjectMeta: s.Meta("theirs"), Spec: &v1alpha1.SubscriptionSpec{Package: "disk", Channel: "other"}}
	s.Create(theirs)
	psm := s.enforce("--install-dependencies", "--install-approval", "manual")
	s.Await(widget, "DependenciesResolved=True/InstallNeeded", "outranking")
	assert.Len(t, s.subscriptions(), 1)

	s.Delete(outranking)
	s.AwaitEvent("Subscribed")
	psm.Stop()
	s.enforce("--install-dependencies")
	lists := func() int {
		return len(s.Proxy.Requests(func(r harness.Request) bool { return r.Of("subscriptions") }))
	}
	before := lists()
	harness.Until(t, func() bool { return lists() >= before+3 }, "psm does not look at the Subscriptions again")
	all := s.subscriptions()
	require.Len(t, all, 2)
	assert.Equal(t, &v1alpha1.SubscriptionSpec{
		Package: "cache", Channel: "stable", CatalogSource: "healthy", CatalogSourceNamespace: s.global.Namespace, InstallPlanApproval: v1alpha1.ApprovalManual,
	}, all[0].Spec)
	assert.Equal(t, theirs.ResourceVersion, all[1].ResourceVersion)
}

func TestSubscribesOnlyWhenOLMCanSolveTheWholeCSV(t *testing.T) {
	s := newScene(t)
	s.WriteManifest(fixture.WithRequired("Cache"), fixture.WithRequired("Disk"))
	createCatalog(s.World, "local", catalogtest.Serve(t, cache).Address, 0)
	s.enforce("--install-dependencies")
	s.Await(widget, "DependenciesResolved=False/NoProvider", "Disk", "whole namespace")
	copied := s.CreateCSV(fixture.WithName("copy.v1"), fixture.WithOwned("Disk"), fixture.WithLabel("olm.copiedFrom", "elsewhere"))
	s.Await(widget, "DependenciesResolved=True/InstallNeeded", "does not count")
	assert.Empty(t, s.subscriptions())

	s.Delete(copied)
	s.CreateCSV(fixture.WithName("disk.v1"), fixture.WithOwned("Disk"))
	s.AwaitEvent("Subscribed")
}

func TestShowsOLMsFailureToResolve(t *testing.T) {
	s := newScene(t)
	createCatalog(s.World, "local", catalogtest.Serve(t, cache).Address, 0)
	s.enforce("--install-dependencies")
	s.AwaitEvent("Subscribed")
	subscription := s.subscriptions()[0]
	subscription.Status.LastUpdated = subscription.CreationTimestamp
	subscription.Status.SetCondition(v1alpha1.SubscriptionCondition{
		Type: v1alpha1.SubscriptionResolutionFailed, Status: corev1.ConditionTrue, Message: "constraints not satisfiable",
	})
	require.NoError(t, s.Cluster.Status().Update(t.Context(), &subscription))
	assert.Contains(t, s.resolve().Stdout, "ResolutionFailed on Subscription cache: constraints not satisfiable")
	s.Await(widget, "DependenciesResolved=True/InstallNeeded", "constraints not satisfiable")
}

func TestSubscribesWithTheShippedRights(t *testing.T) {
	t.Parallel()
	w := harness.InstallPSM(t, shared, "own-manifests", "install-dependencies")
	createCatalog(w, "community", catalogtest.Serve(t, cache).Address, 0)
	w.WriteManifest(fixture.WithRequired("Cache"))
	w.RunPod("psm")
	w.AwaitEvent("Subscribed")
	assert.Equal(t, v1alpha1.ApprovalAutomatic, scene{World: w}.subscriptions()[0].Spec.InstallPlanApproval)
}
