package health

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/psm-project/psm/pkg/internal/state"
	"github.com/psm-project/psm/pkg/internal/text"
)

// Template has the parts of a pod template that OLM passes from a CSV to a Deployment unchanged.
type Template struct {
	Annotations map[string]string
	Containers  []corev1.Container
}

// TemplateOf reduces a pod template. The CSV's annotations, if any, override the template's, as in OLM.
func TemplateOf(template *corev1.PodTemplateSpec, csvAnnotations map[string]string) *Template {
	t := &Template{Annotations: map[string]string{}}
	maps.Copy(t.Annotations, template.Annotations)
	maps.Copy(t.Annotations, csvAnnotations)
	for _, c := range slices.Concat(template.Spec.InitContainers, template.Spec.Containers) {
		t.Containers = append(t.Containers, corev1.Container{Name: c.Name, Image: c.Image, Command: c.Command, Args: c.Args, Env: c.Env})
	}
	return t
}

// includes allows for what OLM and webhooks add.
func (t *Template) includes(wanted *Template) bool {
	for key, value := range wanted.Annotations {
		if t.Annotations[key] != value {
			return false
		}
	}
	for _, w := range wanted.Containers {
		at := slices.IndexFunc(t.Containers, func(c corev1.Container) bool { return c.Name == w.Name })
		if at < 0 {
			return false
		}
		c := t.Containers[at]
		lacks := func(env corev1.EnvVar) bool {
			return !slices.ContainsFunc(c.Env, func(e corev1.EnvVar) bool { return e.Name == env.Name && e.Value == env.Value })
		}
		if c.Image != w.Image || !slices.Equal(c.Command, w.Command) || !slices.Equal(c.Args, w.Args) || slices.ContainsFunc(w.Env, lacks) {
			return false
		}
	}
	return true
}

// Deployment is what health needs of one.
type Deployment struct {
	Ref
	Template  *Template
	Available bool
	// Rolling is set until every pod is of the current template and the rollout has been seen to complete.
	Rolling bool
	// Stalled is set when the rollout has exceeded its own deadline.
	Stalled           bool
	Ready, WantedPods int32
}

// DeploymentOf reduces a Deployment.
func DeploymentOf(d *appsv1.Deployment) *Deployment {
	result := &Deployment{
		Ref: Ref{d.Name, d.UID}, Template: TemplateOf(&d.Spec.Template, nil), Ready: d.Status.AvailableReplicas, WantedPods: 1,
	}
	if d.Spec.Replicas != nil {
		result.WantedPods = *d.Spec.Replicas
	}
	completed := false
	for _, c := range d.Status.Conditions {
		switch c.Type {
		case appsv1.DeploymentAvailable:
			// With maxUnavailable at the replica count, Kubernetes calls a Deployment with no pod available.
			result.Available = c.Status == corev1.ConditionTrue && (result.Ready > 0 || result.WantedPods == 0)
		case appsv1.DeploymentProgressing:
			result.Stalled = c.Reason == "ProgressDeadlineExceeded"
			completed = c.Reason == "NewReplicaSetAvailable"
		}
	}
	// Once a rollout has completed, a missing pod is a node reboot or a scale-up and no new rollout.
	result.Rolling = d.Status.ObservedGeneration < d.Generation || d.Status.Replicas > d.Status.UpdatedReplicas ||
		(!completed && min(d.Status.UpdatedReplicas, result.Ready) < result.WantedPods)
	return result
}

// Pod is what health needs of one.
type Pod struct {
	Ref
	Labels map[string]string
	// Troubled is set for a pod that should be ready and is not.
	Troubled bool
	// Waiting says why a container is not running, unless it is simply starting.
	Waiting string
}

// PodOf reduces a Pod.
func PodOf(p *corev1.Pod) *Pod {
	ready := slices.ContainsFunc(p.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	})
	ended := p.DeletionTimestamp != nil || p.Status.Phase == corev1.PodSucceeded || p.Status.Phase == corev1.PodFailed
	result := &Pod{Ref: Ref{p.Name, p.UID}, Labels: p.Labels, Troubled: !ready && !ended}
	for _, c := range slices.Concat(p.Status.InitContainerStatuses, p.Status.ContainerStatuses) {
		if w := c.State.Waiting; w != nil && w.Reason != "" && w.Reason != "ContainerCreating" && w.Reason != "PodInitializing" {
			result.Waiting = text.Line(fmt.Sprintf("container %s is waiting: %s", c.Name, joined(": ", w.Reason, w.Message)), state.MaxMessage)
			break
		}
	}
	return result
}

// Service is what health needs of one.
type Service struct {
	Ref
	IsLoadBalancer bool
	Selector       map[string]string
	// Address is empty until the load balancer exists.
	Address string
}

// ServiceOf reduces a Service.
func ServiceOf(s *corev1.Service) *Service {
	result := &Service{Ref: Ref{s.Name, s.UID}, IsLoadBalancer: s.Spec.Type == corev1.ServiceTypeLoadBalancer, Selector: s.Spec.Selector}
	for _, ingress := range s.Status.LoadBalancer.Ingress {
		result.Address = cmp.Or(result.Address, ingress.IP, ingress.Hostname)
	}
	return result
}

// Event is a warning about one object.
type Event struct {
	Name            string
	Reason, Message string
	Time            time.Time
}

// EventOf reduces an Event, and returns false for one that cannot explain a fault.
func EventOf(e *corev1.Event) (Event, bool) {
	explains := e.Type == corev1.EventTypeWarning
	if e.InvolvedObject.Kind == "Service" {
		explains = cmp.Or(e.Source.Component, e.ReportingController) == "service-controller" &&
			(Reason(e.Reason) == SyncLoadBalancerFailed || Reason(e.Reason) == CreatingLoadBalancerFailed)
	}
	// The old recorder fills the timestamps; the new one fills eventTime, and series once it repeats.
	times := []time.Time{e.FirstTimestamp.Time, e.LastTimestamp.Time, e.EventTime.Time}
	if e.Series != nil {
		times = append(times, e.Series.LastObservedTime.Time)
	}
	last := slices.MaxFunc(times, time.Time.Compare)
	if last.IsZero() {
		last = e.CreationTimestamp.Time
	}
	return Event{Name: e.Name, Reason: text.Line(e.Reason, 128), Message: text.Line(e.Message, state.MaxMessage), Time: last}, explains
}

// Supersedes orders Events by time, and by name within the same second, so that the choice does not flap.
func (e Event) Supersedes(other Event) bool {
	return cmp.Or(e.Time.Compare(other.Time), cmp.Compare(e.Name, other.Name)) >= 0
}
