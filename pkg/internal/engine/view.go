package engine

import (
	"cmp"
	"context"
	"maps"
	"reflect"
	"sync"
	"sync/atomic"
	"time"

	"github.com/psm-project/psm/pkg/component"
	"github.com/psm-project/psm/pkg/internal/cluster"
	"github.com/psm-project/psm/pkg/internal/desired"
	"github.com/psm-project/psm/pkg/internal/kube"
	"github.com/psm-project/psm/pkg/internal/platform"
	"github.com/psm-project/psm/pkg/internal/resolve"
	"github.com/psm-project/psm/pkg/internal/state"
)

// view is the manifests and the mirrored cluster. It starts a watch when
// something first needs it, and turns each change into keys on the queues.
type view struct {
	*engine
	set      atomic.Pointer[desired.Set]
	pauses   *kube.Mirror[state.Pauses]
	topology func() *cluster.Setting[component.Topology]
	tls      func() *cluster.Setting[platform.TLS]

	mu sync.RWMutex
	// namespaces only grows: what a namespace's last CSV left behind is still to be collected.
	namespaces    map[string]*namespace
	prerequisites map[desired.Prerequisite]*kube.Mirror[cluster.Exists]
}

type namespace struct {
	csvs *kube.Mirror[cluster.CSV]
	// workloads starts after the namespace's first CSV has been enforced, so as not to delay that.
	workloads func() *cluster.Workloads
}

func newView(ctx context.Context, e *engine) *view {
	v := &view{engine: e, namespaces: map[string]*namespace{}, prerequisites: map[desired.Prerequisite]*kube.Mirror[cluster.Exists]{}}
	v.set.Store(desired.NewSet(nil, desired.Sources{}))
	v.pauses = e.cluster.WatchPauses(ctx, e.Owner.Namespace, kube.Handlers[state.Pauses]{Changed: v.pausesChanged, Refreshed: v.enforceAll})
	v.topology = sync.OnceValue(func() *cluster.Setting[component.Topology] { return e.cluster.WatchTopology(ctx, v.enforceAll) })
	v.tls = sync.OnceValue(func() *cluster.Setting[platform.TLS] { return e.cluster.WatchTLS(ctx, v.enforceAll) })
	return v
}

func (v *view) manifests() *desired.Set { return v.set.Load() }

func (v *view) enforceAll() { v.queues.enforce.AddBacklog(v.board.keys("")...) }

// apply puts a new set of manifests in force.
func (v *view) apply(ctx context.Context, set *desired.Set) {
	v.mu.Lock()
	defer v.mu.Unlock()
	previous := v.set.Swap(set)
	var edited []desired.Key
	for _, c := range set.All() {
		v.board.add(c.Key())
		if old := previous.Get(c.Key()); old != nil && old != c {
			edited = append(edited, c.Key())
		}
		for _, p := range c.Prerequisites {
			if v.prerequisites[p] == nil {
				v.prerequisites[p] = v.cluster.WatchPrerequisite(ctx, p, v.enforceAll)
			}
		}
		_, _ = v.platformFor(c) // starts the watches that it needs
	}
	for _, key := range v.board.keys("") {
		if v.namespaces[key.Namespace] == nil {
			v.namespaces[key.Namespace] = v.watchNamespace(ctx, key.Namespace)
		}
	}
	v.enforceAll()
	v.queues.enforce.Add(edited...)
}

func (v *view) watchNamespace(ctx context.Context, name string) *namespace {
	hasCard := func(csv string) bool { return v.board.has(desired.Key{Namespace: name, Name: csv}) }
	return &namespace{
		csvs: v.cluster.WatchCSVs(ctx, name, hasCard, kube.Handlers[cluster.CSV]{
			Changed: v.csvChanged,
			Refreshed: func() {
				v.queues.enforce.AddBacklog(v.board.keys(name)...)
				v.resolveIn(name)
			},
		}),
		workloads: sync.OnceValue(func() *cluster.Workloads {
			return v.cluster.WatchWorkloads(ctx, name, v.manifests(), v.queues.report.Add)
		}),
	}
}

// namespace returns nil for one that psm does not enforce in.
func (v *view) namespace(name string) *namespace {
	v.mu.RLock()
	defer v.mu.RUnlock()
	return v.namespaces[name]
}

func (v *view) prerequisite(p desired.Prerequisite) *kube.Mirror[cluster.Exists] {
	v.mu.RLock()
	defer v.mu.RUnlock()
	return v.prerequisites[p]
}

func (v *view) csvChanged(before, after *cluster.CSV) {
	csv := cmp.Or(after, before)
	key := desired.Key{Namespace: csv.Namespace, Name: csv.Name}
	other := before == nil || after == nil || before.UID != after.UID
	if v.board.has(key) {
		if other || concernsEnforcer(before, after) {
			v.queues.enforce.Add(key)
		}
		v.queues.report.Add(key)
	}
	if other || before.Replaces != after.Replaces {
		for _, version := range []*cluster.CSV{before, after} {
			if version != nil && version.Replaces != "" {
				v.queues.enforce.Add(desired.Key{Namespace: csv.Namespace, Name: version.Replaces})
			}
		}
	}
	if other || !reflect.DeepEqual(before.Neighbour, after.Neighbour) {
		v.resolveIn(csv.Namespace)
	}
	if other {
		v.ownerChanged(key)
	}
}

// concernsEnforcer is false for most of OLM's writes, which change only the status.
func concernsEnforcer(a, b *cluster.CSV) bool {
	return a.Generation != b.Generation || !maps.Equal(a.Labels, b.Labels) || !maps.Equal(a.Annotations, b.Annotations) ||
		a.Status.Terminating != b.Status.Terminating || a.Copied != b.Copied || a.BeingReplaced() != b.BeingReplaced()
}

func (v *view) pausesChanged(before, after *state.Pauses) {
	now := time.Now()
	for _, key := range v.board.keys("") {
		if !reflect.DeepEqual(before.Of(key, now), after.Of(key, now)) {
			v.queues.enforce.Add(key)
		}
	}
	v.queues.publish.Add(struct{}{}) // which creates the ConfigMap if it is gone
}

// resolveIn queues the components of a namespace that require anything.
func (v *view) resolveIn(namespace string) {
	for _, c := range v.manifests().In(namespace) {
		if resolve.RequiresAny(c.CSV) {
			v.queues.resolve.Add(c.Key())
		}
	}
}

// platformFor returns the facts that a component needs, and watches no others.
func (v *view) platformFor(c *desired.Revision) (platform.Platform, error) {
	return c.Platform(v.Topology,
		func() (component.Topology, error) { return v.topology().Get() },
		func() (platform.TLS, error) { return v.tls().Get() })
}

// successor names the manifest or live CSV that replaces key, if there is one.
func (v *view) successor(key desired.Key, csvs *kube.Mirror[cluster.CSV]) string {
	set := v.manifests()
	name := set.Successor(key)
	for csv := range csvs.All() {
		// On an enforced CSV only the manifest counts: a `replaces` that someone edited in is drift.
		if csv.Replaces == key.Name && csv.Name != key.Name && !csv.Copied && set.Get(desired.Key{Namespace: key.Namespace, Name: csv.Name}) == nil {
			name = max(name, csv.Name)
		}
	}
	return name
}
