package health

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/psm-project/psm/pkg/internal/state"
	"github.com/psm-project/psm/pkg/internal/text"
)

// maxCause leaves room in a condition's message for what to do about it.
const maxCause = state.MaxMessage * 2 / 3

// Pod is a pod that should be ready and is not.
type Pod struct {
	Ref
	Labels  map[string]string
	Created time.Time
	// Waiting says why a container is not running, unless it is simply starting.
	Waiting string
	// Crashes is of the first container that is not ready and has exited, or zero.
	Crashes Crashes
}

// PodOf returns nil for a pod that is ready or has ended, because its warnings are about past faults.
func PodOf(p *corev1.Pod) *Pod {
	ready := slices.ContainsFunc(p.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	})
	if ready || p.DeletionTimestamp != nil || p.Status.Phase == corev1.PodSucceeded || p.Status.Phase == corev1.PodFailed {
		return nil
	}
	result := &Pod{Ref: Ref{p.Name, p.UID}, Labels: p.Labels, Created: p.CreationTimestamp.Time}
	for _, c := range slices.Concat(p.Status.InitContainerStatuses, p.Status.ContainerStatuses) {
		result.Waiting = cmp.Or(result.Waiting, text.Line(waiting(c), maxCause))
	}
	for _, c := range p.Status.ContainerStatuses {
		if !c.Ready {
			result.Crashes = cmp.Or(result.Crashes, crashesOf(c))
		}
	}
	return result
}

func waiting(c corev1.ContainerStatus) string {
	if w := c.State.Waiting; w != nil && w.Reason != "" && w.Reason != "ContainerCreating" && w.Reason != "PodInitializing" {
		return fmt.Sprintf("container %s is waiting: %s", c.Name, text.Join(": ", w.Reason, w.Message))
	}
	// For much of a crash loop the kubelet shows the last exit, and not CrashLoopBackOff.
	if exit := c.State.Terminated; exit != nil && exit.ExitCode != 0 && c.RestartCount > 0 {
		return fmt.Sprintf("container %s is in CrashLoopBackOff: %s, exit code %d", c.Name, exit.Reason, exit.ExitCode)
	}
	return ""
}

// Service has the fields of a Service that health reads.
type Service struct {
	Ref
	IsLoadBalancer bool
	Selector       map[string]string
	Address        string
}

// ServiceOf extracts the fields that health reads.
func ServiceOf(s *corev1.Service) *Service {
	result := &Service{Ref: Ref{s.Name, s.UID}, IsLoadBalancer: s.Spec.Type == corev1.ServiceTypeLoadBalancer}
	if result.IsLoadBalancer {
		result.Selector = s.Spec.Selector
	}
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

// EventOf returns false for an Event that cannot explain a fault.
func EventOf(e *corev1.Event) (Event, bool) {
	explains := e.Type == corev1.EventTypeWarning && !harmless(e)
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
	return Event{Name: e.Name, Reason: text.Line(e.Reason, 128), Message: text.Line(e.Message, maxCause), Time: last}, explains
}

// harmless reports whether a Warning does not stop a pod, or is a conflict that a controller retries.
func harmless(e *corev1.Event) bool {
	switch e.Reason {
	case "DNSConfigForming", "MissingClusterDNS", "CheckLimitsForResolvConf", "FailedToRetrieveImagePullSecret", "ProbeWarning",
		"InvalidEnvironmentVariableNames", "DeprecatedAnnotation", "PolicyViolation", "FailedToUpdateEndpoint", "FailedToUpdateEndpointSlices":
		return true
	}
	return strings.Contains(e.Message, "the object has been modified")
}

// Supersedes orders Events by time, and by name within the same second, so that the choice does not flap.
func (e Event) Supersedes(other Event) bool {
	return cmp.Or(e.Time.Compare(other.Time), cmp.Compare(e.Name, other.Name)) >= 0
}
