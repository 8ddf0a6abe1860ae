package health

import (
	"slices"

	"k8s.io/apimachinery/pkg/types"
)

type suspect struct {
	Ref
	kind string
}

// Suspects lists the objects whose Events could explain a fault. A healthy component has none.
func (o *Observation) Suspects() []types.UID {
	var uids []types.UID
	for _, s := range suspectsIn(o.unsettled()) {
		uids = append(uids, s.UID)
	}
	for _, service := range o.loadBalancers() {
		if service.Address == "" {
			uids = append(uids, service.UID)
		}
	}
	return uids
}

func (o *Observation) unsettled() []Workload {
	return slices.DeleteFunc(slices.Clone(o.Workloads), Workload.Settled)
}

// Settled reports whether the Deployment is available and has rolled out.
func (w Workload) Settled() bool { return w.available() && !w.Deployment.Rolling }

func suspectsIn(workloads []Workload) []suspect {
	// Each suspect costs a read of the namespace's Events, and many pods of one Deployment fail alike.
	const maxPerKind = 10
	var suspects []suspect
	for _, w := range workloads {
		if w.Deployment != nil {
			suspects = append(suspects, suspect{w.Deployment.Ref, "Deployment"})
		}
		for _, rs := range w.ReplicaSets[:min(len(w.ReplicaSets), maxPerKind)] {
			suspects = append(suspects, suspect{rs, "ReplicaSet"})
		}
		for _, pod := range w.Pods[:min(len(w.Pods), maxPerKind)] {
			suspects = append(suspects, suspect{pod.Ref, "pod"})
		}
	}
	return suspects
}
