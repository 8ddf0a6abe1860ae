package cluster

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/psm-project/psm/pkg/component"
	"github.com/psm-project/psm/pkg/internal/desired"
	"github.com/psm-project/psm/pkg/internal/health"
	"github.com/psm-project/psm/pkg/internal/kube"
)

// Workloads follows what runs for the components of one namespace, and holds nothing of other objects.
// Its methods are for one goroutine at a time.
type Workloads struct {
	namespace   string
	set         *desired.Set
	interest    atomic.Pointer[interest]
	deployments *kube.Mirror[health.Deployment]
	replicaSets *kube.Mirror[replicaSet]
	pods        *kube.Mirror[health.Pod]
	services    *kube.Mirror[health.Service]
	groups      *kube.Mirror[OperatorGroup]
	// warnings starts with the first fault.
	warnings        func() *warnings
	warningsStarted bool
}

type replicaSet struct {
	health.Ref
	deployment health.Ref
	created    int64
}

// WatchWorkloads runs until ctx ends, and calls changed with the components whose health may have.
func (c *Cluster) WatchWorkloads(ctx context.Context, namespace string, set *desired.Set, changed func(...desired.Key)) *Workloads {
	w := &Workloads{namespace: namespace, set: set}
	w.interest.Store(interestOf(set.In(namespace)))
	w.warnings = sync.OnceValue(func() *warnings { return c.watchWarnings(ctx, namespace, changed) })
	all := func() { changed(w.interest.Load().all...) }
	scope := kube.Scope{Namespace: namespace}

	w.deployments = follow(ctx, "Deployments in "+namespace, kube.Select[appsv1.Deployment](c.api, deployments, scope),
		concerning(all, func(d *health.Deployment) { changed(w.interest.Load().deployments[d.Name]...) }), w.keepDeployment)
	w.replicaSets = follow(ctx, "ReplicaSets in "+namespace, kube.Select[kube.Metadata](c.api, replicaSets, scope),
		concerning(all, func(rs *replicaSet) { changed(w.interest.Load().deployments[rs.deployment.Name]...) }), w.keepReplicaSet)
	w.pods = follow(ctx, "pods in "+namespace, kube.Select[corev1.Pod](c.api, pods, scope),
		concerning(all, func(p *health.Pod) { changed(w.interest.Load().inPod(p.Labels)...) }), w.keepPod)
	w.services = follow(ctx, "Services in "+namespace, kube.Select[corev1.Service](c.api, services, scope),
		kube.Handlers[health.Service]{Refreshed: all}, w.keepService)
	w.groups = c.WatchOperatorGroups(ctx, namespace, all)
	return w
}

// concerning calls one for the value before a change and the value after it.
func concerning[T any](all func(), one func(*T)) kube.Handlers[T] {
	return kube.Handlers[T]{Refreshed: all, Changed: func(before, after *T) {
		for _, value := range []*T{before, after} {
			if value != nil {
				one(value)
			}
		}
	}}
}

func (w *Workloads) keepDeployment(d *appsv1.Deployment) *health.Deployment {
	if w.interest.Load().deployments[d.Name] == nil {
		return nil
	}
	return health.DeploymentOf(d)
}

func (w *Workloads) keepReplicaSet(rs *kube.Metadata) *replicaSet {
	owner := metav1.GetControllerOfNoCopy(rs)
	if owner == nil || w.interest.Load().deployments[owner.Name] == nil {
		return nil
	}
	return &replicaSet{health.Ref{Name: rs.Name, UID: rs.UID}, health.Ref{Name: owner.Name, UID: owner.UID}, rs.CreationTimestamp.Unix()}
}

func (w *Workloads) keepPod(p *corev1.Pod) *health.Pod {
	if w.interest.Load().inPod(p.Labels) == nil {
		return nil
	}
	return health.PodOf(p)
}

func (w *Workloads) keepService(s *corev1.Service) *health.Service {
	if s.Spec.Type != corev1.ServiceTypeLoadBalancer && !w.interest.Load().services[s.Name] {
		return nil
	}
	return health.ServiceOf(s)
}

// Use changes whose objects are held, and reads again where that takes in others.
func (w *Workloads) Use(set *desired.Set) {
	if set == w.set {
		return
	}
	w.set = set
	now := interestOf(set.In(w.namespace))
	before := w.interest.Swap(now)
	if !sameKeys(before.deployments, now.deployments) {
		w.deployments.Relist()
		w.replicaSets.Relist()
	}
	if !sameKeys(before.selectors, now.selectors) {
		w.pods.Relist()
	}
	if !sameKeys(before.services, now.services) {
		w.services.Relist()
	}
}

// Observe fills in what is known of a component's workloads, without waiting for anything. csv may be nil.
func (w *Workloads) Observe(c *desired.Revision, csv *CSV, o *health.Observation) {
	o.Unread.Deployments, o.Unread.Services = w.deployments.Fault(), w.services.Fault()
	o.Unread.Pods = cmp.Or(w.pods.Err(), w.replicaSets.Err())
	o.Unread.DeploymentsPending = errors.Is(o.Unread.Deployments, kube.ErrNotRead) || errors.Is(w.groups.Err(), kube.ErrNotRead)
	o.Unread.ServicesPending = errors.Is(o.Unread.Services, kube.ErrNotRead)
	o.LacksOperatorGroup = w.groups.Fault() == nil && len(slices.Collect(w.groups.All())) == 0
	o.LoadBalancer = c.CSV.Labels[component.LabelLoadBalancer]
	o.Services = slices.SortedFunc(w.services.All(), func(a, b *health.Service) int { return cmp.Compare(a.Name, b.Name) })

	templates := sync.OnceValue(func() map[string]*health.Template { return csv.Templates() })
	for _, d := range c.Deployments() {
		workload := health.Workload{
			Name: d.Name, PodLabels: d.Spec.Template.Labels, Deployment: w.deployments.Get(d.Name), Pods: w.podsOf(d.Spec.Selector),
		}
		if workload.Deployment != nil && csv != nil {
			workload.Wanted, workload.ReplicaSets = templates()[d.Name], w.replicaSetsOf(workload.Deployment.Ref)
		}
		o.Workloads = append(o.Workloads, workload)
	}
	if suspects := o.Suspects(); len(suspects) > 0 || w.warningsStarted {
		w.warningsStarted = true
		o.Events, o.Unread.Events = w.warnings().about(c.Key(), suspects)
	}
}

// Forget drops the Events that were held for a component.
func (w *Workloads) Forget(key desired.Key) {
	if w.warningsStarted {
		_, _ = w.warnings().about(key, nil)
	}
}

func (w *Workloads) podsOf(spec *metav1.LabelSelector) []*health.Pod {
	selector := podSelector(spec)
	selected := slices.DeleteFunc(slices.Collect(w.pods.All()), func(p *health.Pod) bool { return !selector.Matches(labels.Set(p.Labels)) })
	slices.SortFunc(selected, func(a, b *health.Pod) int { return cmp.Compare(a.Name, b.Name) })
	return selected
}

// replicaSetsOf returns the newest first.
func (w *Workloads) replicaSetsOf(deployment health.Ref) []health.Ref {
	owned := slices.DeleteFunc(slices.Collect(w.replicaSets.All()), func(rs *replicaSet) bool { return rs.deployment != deployment })
	slices.SortFunc(owned, func(a, b *replicaSet) int {
		return cmp.Or(cmp.Compare(b.created, a.created), cmp.Compare(a.Name, b.Name))
	})
	refs := make([]health.Ref, len(owned))
	for i, rs := range owned {
		refs[i] = rs.Ref
	}
	return refs
}
