package olm

import "slices"

// Observed reports whether the status is about the current spec.
func (d *Deployment) Observed() bool { return d.Status.Observed == d.Spec }

// RolledOut reports whether the status shows all replicas ready on the current spec, and no others.
func (d *Deployment) RolledOut() bool {
	want := d.Spec.Replicas
	return d.Observed() && d.Status.Replicas == want && d.Status.Updated == want && d.Status.Ready == want
}

// SyncDeployment is one sync by the Deployment controller. It reports a new spec as observed, or else adds and removes pods.
func (n *Namespace) SyncDeployment(name string) {
	d := n.Deployment(name)
	if d == nil {
		return
	}
	before := d.Status
	if d.Observed() {
		d.scale()
	}
	d.Status = DeploymentStatus{Observed: d.Spec, Replicas: int32(len(d.Pods)), Updated: d.count(d.isUpdated), Ready: d.count(isReady)}
	d.Status.Available = d.Status.Ready >= d.minAvailable()

	// Going back to a template that still has pods is no progress by itself, so the deadline stays exceeded for one more sync.
	newReplicaSet := d.Spec.Template != before.Observed.Template && d.Status.Updated == 0
	progressed := d.Status.Updated > before.Updated || d.Status.Ready > before.Ready || d.Status.Replicas-d.Status.Updated < before.Replicas-before.Updated
	d.Status.DeadlineExceeded = before.DeadlineExceeded && !newReplicaSet && !progressed && !d.RolledOut()
	if d.Status != before {
		n.queueOwners(d)
	}
}

// StartPods is the kubelet: it makes ready the Deployment's pods whose image can be pulled.
func (n *Namespace) StartPods(deployment string) {
	if d := n.Deployment(deployment); d != nil {
		for i, pod := range d.Pods {
			d.Pods[i].Ready = pod.Template.Runs()
		}
	}
}

// scale moves the pods towards the spec, with a surge of one.
func (d *Deployment) scale() {
	isOutdated := func(pod Pod) bool { return !d.isUpdated(pod) }
	if d.Spec.Recreate && d.count(isOutdated) > 0 {
		d.Pods = slices.DeleteFunc(d.Pods, isOutdated)
		return
	}
	d.Pods = slices.DeleteFunc(d.Pods, func(pod Pod) bool { return isOutdated(pod) && !pod.Ready })
	d.removeLast(d.count(isReady)-d.minAvailable(), isOutdated)
	d.removeLast(d.count(d.isUpdated)-d.Spec.Replicas, d.isUpdated)
	for d.count(d.isUpdated) < d.Spec.Replicas && len(d.Pods) <= int(d.Spec.Replicas) {
		d.Pods = append(d.Pods, Pod{Template: d.Spec.Template})
	}
}

func (d *Deployment) removeLast(limit int32, matches func(Pod) bool) {
	for i := len(d.Pods) - 1; i >= 0 && limit > 0; i-- {
		if matches(d.Pods[i]) {
			d.Pods = slices.Delete(d.Pods, i, i+1)
			limit--
		}
	}
}

func (d *Deployment) minAvailable() int32 { return max(d.Spec.Replicas-d.Spec.MaxUnavailable, 0) }

func (d *Deployment) isUpdated(pod Pod) bool { return pod.Template == d.Spec.Template }

func isReady(pod Pod) bool { return pod.Ready }

func (d *Deployment) count(matches func(Pod) bool) (count int32) {
	for _, pod := range d.Pods {
		if matches(pod) {
			count++
		}
	}
	return count
}
