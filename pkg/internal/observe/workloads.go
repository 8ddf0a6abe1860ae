package observe

import (
	"cmp"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"

	"github.com/psm-project/psm/pkg/internal/desired"
	"github.com/psm-project/psm/pkg/internal/health"
	"github.com/psm-project/psm/pkg/internal/prune"
	"github.com/psm-project/psm/pkg/internal/watch"
)

// Workloads follows OLM's Deployments, the ReplicaSets and pods that are not ready, Services and OperatorGroups.
type Workloads struct {
	Groups      *watch.Informer[OperatorGroup]
	deployments *watch.Informer[deployment]
	replicaSets *watch.Informer[replicaSet]
	pods        *watch.Informer[pod]
	services    *watch.Informer[service]
	// named indexes components by namespace and Deployment name. unsettled has the components whose pods are not all ready.
	named, unsettled watch.Interest
}

type namespaced[T any] struct {
	namespace string
	value     *T
}

func withNamespace[T any](object metav1.Object, value *T) *namespaced[T] {
	if value == nil {
		return nil
	}
	return &namespaced[T]{object.GetNamespace(), value}
}

type (
	deployment = namespaced[health.Deployment]
	replicaSet = namespaced[unreadyReplicaSet]
	pod        = namespaced[health.Pod]
	service    = namespaced[health.Service]
)

type unreadyReplicaSet struct {
	health.Ref
	deployment health.Ref
	created    time.Time
}

// NewWorkloads watches nothing until Use is called.
func NewWorkloads(cache *watch.Cache, queue Queue) *Workloads {
	w := &Workloads{}
	refreshed := func(namespace string) { queue.AddBacklog(w.named.In(namespace)...) }
	w.deployments = watch.New(cache, watch.Kind[*appsv1.Deployment, deployment]{
		Name: "Deployment", List: &appsv1.DeploymentList{}, Labels: watch.Selector(prune.LabelOwner),
		Keep: func(d *appsv1.Deployment, _ *deployment) *deployment { return withNamespace(d, health.DeploymentOf(d)) },
	}, watch.Handlers[deployment]{Refreshed: refreshed, Changed: func(before, after *deployment) {
		d := cmp.Or(after, before)
		queue.Add(w.named.In(d.namespace + "/" + d.value.Name)...)
	}})
	w.replicaSets = watch.New(cache, watch.Kind[*appsv1.ReplicaSet, replicaSet]{
		Name: "ReplicaSet", List: &appsv1.ReplicaSetList{},
		Keep: func(rs *appsv1.ReplicaSet, _ *replicaSet) *replicaSet {
			return withNamespace(rs, unreadyReplicaSetOf(rs))
		},
	}, byNamespace[unreadyReplicaSet](&w.unsettled, queue))
	w.pods = watch.New(cache, watch.Kind[*corev1.Pod, pod]{
		Name: "Pod", List: &corev1.PodList{}, Keep: func(p *corev1.Pod, _ *pod) *pod { return withNamespace(p, health.PodOf(p)) },
	}, byNamespace[health.Pod](&w.unsettled, queue))
	w.services = watch.New(cache, watch.Kind[*corev1.Service, service]{
		Name: "Service", List: &corev1.ServiceList{}, Keep: func(s *corev1.Service, _ *service) *service { return withNamespace(s, health.ServiceOf(s)) },
		Index: func(s *service) []string {
			if !s.value.IsLoadBalancer {
				return nil
			}
			return []string{s.namespace}
		},
	}, watch.Handlers[service]{Refreshed: refreshed, Changed: func(before, after *service) {
		for _, s := range []*service{before, after} {
			if s != nil && s.value.IsLoadBalancer {
				queue.Add(w.named.In(s.namespace)...)
			} else if s != nil {
				queue.Add(w.named.In(s.namespace + "/" + s.value.Name)...)
			}
		}
	}})
	w.Groups = NewOperatorGroups(cache, refreshed)
	return w
}

func byNamespace[T any](interest *watch.Interest, queue Queue) watch.Handlers[namespaced[T]] {
	return watch.Handlers[namespaced[T]]{
		Refreshed: func(namespace string) { queue.AddBacklog(interest.In(namespace)...) },
		Changed:   func(before, after *namespaced[T]) { queue.Add(interest.In(cmp.Or(after, before).namespace)...) },
	}
}

func unreadyReplicaSetOf(rs *appsv1.ReplicaSet) *unreadyReplicaSet {
	owner := metav1.GetControllerOfNoCopy(rs)
	if owner == nil || rs.Status.ReadyReplicas >= ptr.Deref(rs.Spec.Replicas, 1) {
		return nil
	}
	return &unreadyReplicaSet{health.Ref{Name: rs.Name, UID: rs.UID}, health.Ref{Name: owner.Name, UID: owner.UID}, rs.CreationTimestamp.Time}
}

// Use sets the namespaces to follow.
func (w *Workloads) Use(namespaces ...string) {
	w.deployments.Use(namespaces...)
	w.Groups.Use(namespaces...)
	w.services.Use(namespaces...)
	w.replicaSets.Use(namespaces...)
	w.pods.Use(namespaces...)
}

// Track queues a component when the named Deployments or Services change, or its namespace's load balancers or OperatorGroups.
func (w *Workloads) Track(component desired.Key, names []string) {
	w.named.Set(component, append(inNamespace(component.Namespace, names), component.Namespace)...)
}

// TrackPods also queues a component on pod changes, until all its Deployments have rolled out.
func (w *Workloads) TrackPods(component desired.Key, deployments []string) {
	unsettled := func(name string) bool {
		d := w.Deployment(desired.Key{Namespace: component.Namespace, Name: name})
		return d == nil || !d.Available || d.Rolling
	}
	if slices.ContainsFunc(deployments, unsettled) {
		w.unsettled.Set(component, component.Namespace)
	} else {
		w.unsettled.Set(component)
	}
}

// Forget stops queueing a component.
func (w *Workloads) Forget(component desired.Key) {
	w.named.Set(component)
	w.unsettled.Set(component)
}

// Deployment returns nil if OLM has made none of that name.
func (w *Workloads) Deployment(key desired.Key) *health.Deployment {
	if d := w.deployments.Get(key); d != nil {
		return d.value
	}
	return nil
}

// Deployments returns the state of the Deployment watch in a namespace.
func (w *Workloads) Deployments(namespace string) watch.State { return w.deployments.State(namespace) }

// Observe fills in the workloads of a CSV, without waiting for anything. o.LoadBalancer must be set.
func (w *Workloads) Observe(namespace string, wanted []*health.Wanted, o *health.Observation) {
	deployments, services, groups := w.deployments.State(namespace), w.services.State(namespace), w.Groups.State(namespace)
	o.Unread.Deployments, o.Unread.Services = deployments.Fault(), services.Fault()
	o.Unread.Pods = cmp.Or(w.pods.State(namespace).Err, w.replicaSets.State(namespace).Err)
	o.Unread.WorkloadsPending = o.Unread.WorkloadsPending || deployments.Phase == watch.Pending || groups.Phase == watch.Pending
	o.Unread.ServicesPending = services.Phase == watch.Pending
	o.LacksOperatorGroup = groups.Usable() && len(w.Groups.In(namespace)) == 0
	o.Services = values(w.services.Lookup(namespace))
	if named := w.services.Get(desired.Key{Namespace: namespace, Name: o.LoadBalancer}); named != nil {
		o.Services = []*health.Service{named.value}
	}
	for _, d := range wanted {
		workload := health.Workload{Wanted: d, Deployment: w.Deployment(desired.Key{Namespace: namespace, Name: d.Name})}
		if !workload.Settled() {
			workload.Pods, workload.ReplicaSets = w.podsOf(namespace, d.Selector), w.replicaSetsOf(namespace, workload.Deployment)
		}
		o.Workloads = append(o.Workloads, workload)
	}
}

// Uptime reads a CSV's Deployments and pods. pending is set while a watch has yet to list them.
func (w *Workloads) Uptime(namespace string, wanted []*health.Wanted) (_ health.Uptime, pending bool) {
	pending = w.deployments.State(namespace).Phase == watch.Pending || w.pods.State(namespace).Phase == watch.Pending
	workloads := make([]health.Workload, len(wanted))
	for i, d := range wanted {
		workloads[i].Deployment = w.Deployment(desired.Key{Namespace: namespace, Name: d.Name})
		if live := workloads[i].Deployment; live != nil && !live.Available {
			workloads[i].Pods = w.podsOf(namespace, d.Selector)
		}
	}
	return health.UptimeOf(workloads), pending
}

func values[T any](all []*namespaced[T]) []*T {
	var result []*T
	for _, item := range all {
		result = append(result, item.value)
	}
	return result
}

func (w *Workloads) podsOf(namespace string, spec *metav1.LabelSelector) []*health.Pod {
	selector, err := metav1.LabelSelectorAsSelector(spec)
	if err != nil || selector.Empty() {
		return nil // Kubernetes refuses such a Deployment
	}
	pods := slices.DeleteFunc(values(w.pods.In(namespace)), func(p *health.Pod) bool { return !selector.Matches(labels.Set(p.Labels)) })
	slices.SortStableFunc(pods, func(a, b *health.Pod) int { return b.Created.Compare(a.Created) })
	return pods
}

func (w *Workloads) replicaSetsOf(namespace string, d *health.Deployment) []health.Ref {
	owned := slices.DeleteFunc(values(w.replicaSets.In(namespace)), func(rs *unreadyReplicaSet) bool { return d == nil || rs.deployment != d.Ref })
	slices.SortStableFunc(owned, func(a, b *unreadyReplicaSet) int { return b.created.Compare(a.created) })
	var refs []health.Ref
	for _, rs := range owned {
		refs = append(refs, rs.Ref)
	}
	return refs
}
