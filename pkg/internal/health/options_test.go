package health

import (
	"errors"
	"time"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/psm-project/psm/pkg/internal/state"
	"github.com/psm-project/psm/test/fixture"
)

var (
	start        = time.Date(2026, 1, 2, 3, 4, 5, 0, time.UTC)
	errForbidden = errors.New("forbidden")
)

// component has the inputs of Assess and of Report.
type component struct {
	Observation
	Enforcement
}

// report returns the component's status, and when time alone changes the status.
func (c *component) report(now time.Time) (state.CSVStatus, time.Time) {
	last := state.CSVStatus{Conditions: c.Previous.Conditions, HealthMemory: c.Previous.HealthMemory}
	return Report(last, Assess(&c.Observation, now), c.Enforcement, now, DefaultGrace)
}

func (c *component) conditions(now time.Time) []metav1.Condition {
	status, _ := c.report(now)
	return status.Conditions
}

type (
	option func(*component)
	with   = []option
)

func wanted(options ...fixture.Option) *Wanted {
	return WantedBy(fixture.New(append([]fixture.Option{fixture.WithName("web.v1")}, options...)...))[0]
}

// observe returns a component that is in sync and works, changed by the options.
func observe(options ...option) *component {
	o := &component{Enforcement: Enforcement{InSync: Yes(AsExpected, "")}}
	o.Observation = Observation{
		CSV: &CSV{Phase: v1alpha1.CSVPhaseSucceeded}, Events: map[types.UID]Event{},
		Workloads: []Workload{{
			Wanted: wanted(), ReplicaSets: []Ref{{"web-1", "replicaset"}},
			Deployment: &Deployment{Ref: Ref{"web", "deployment"}, Install: "first", Available: true, Ready: 1, WantedPods: 1},
		}},
	}
	for _, option := range options {
		option(o)
	}
	return o
}

func withPhase(phase v1alpha1.ClusterServiceVersionPhase, reason v1alpha1.ConditionReason, unmet ...string) option {
	return func(o *component) { o.CSV = &CSV{Phase: phase, Reason: reason, Unmet: unmet} }
}

func withSync(v Condition) option         { return func(o *component) { o.InSync = v } }
func withDependencies(v Condition) option { return func(o *component) { o.Dependencies = v } }
func withPause(p state.Pause) option      { return func(o *component) { o.Pause = &p } }
func withUnread(u Unread) option          { return func(o *component) { o.Unread = u } }
func withoutCSV(o *component)             { o.CSV = nil }
func onlyCopied(o *component)             { o.CSV, o.Copied, o.InSync = nil, true, No(CopiedCSV, "") }
func stillServing(o *component)           { o.Serving = true }
func terminating(o *component)            { o.CSV.Terminating = true }
func withoutGroup(o *component)           { o.LacksOperatorGroup = true }
func withoutDeployment(o *component)      { o.Workloads[0].Deployment = nil }
func reinstalled(o *component)            { o.Workloads[0].Deployment.Install = "second" }
func withPredecessor(o *component) {
	o.Predecessor = &CSV{Name: "web.v0", Phase: v1alpha1.CSVPhaseReplacing}
}
func withSuccessor(o *component) { o.Successor = &CSV{Name: "web.v2"} }
func withAdvice(o *component)    { o.Advice = "run psm rollback web" }
func withoutCRD(o *component)    { o.MissingCRDs = []string{"webs.example.com"} }
func withAPIDown(o *component)   { o.UnavailableAPIs = []string{"v1.example.com: MissingEndpoints"} }
func scaledToZero(o *component) {
	o.Workloads[0].Deployment.WantedPods, o.Workloads[0].Deployment.Scaler = 0, "kubectl"
}
func rolling(o *component)       { o.Workloads[0].Deployment.Rolling = true }
func stalled(o *component)       { o.Workloads[0].Deployment.Stalled = true }
func namingService(o *component) { o.LoadBalancer = "lb" }

func down(o *component) {
	o.Workloads[0].Deployment.Available, o.Workloads[0].Deployment.Ready = false, 0
}

func wanting(options ...fixture.Option) option {
	return func(o *component) { o.Workloads[0].Wanted = wanted(options...) }
}

// withNewSpec changes a CSV that OLM had installed.
func withNewSpec(o *component) {
	after()(o)
	wanting(fixture.WithImage("v2"))(o)
}

func saying(message string) option { return func(o *component) { o.CSV.Message = message } }

// withPod goes through PodOf, which keeps only a pod that is not ready.
func withPod(uid types.UID, troubled bool, waiting string) option {
	return func(o *component) {
		pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "web-" + string(uid), UID: uid}}
		pod.Status.ContainerStatuses = []corev1.ContainerStatus{{Name: "c", State: corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: waiting}}}}
		if !troubled {
			pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}
		}
		if reduced := PodOf(pod); reduced != nil {
			o.Workloads[0].Pods = append(o.Workloads[0].Pods, reduced)
		}
	}
}

func withEvent(about types.UID, reason, message string, second int) option {
	return func(o *component) {
		o.Events[about] = Event{Reason: reason, Message: message, Time: start.Add(time.Duration(second) * time.Second)}
	}
}

func withService(name string, uid types.UID, app, address string) option {
	return func(o *component) {
		o.Services = append(o.Services, &Service{Ref: Ref{name, uid}, IsLoadBalancer: true, Selector: map[string]string{"app": app}, Address: address})
	}
}

// after has the component come from an earlier state, which began at start.
func after(earlier ...option) option {
	return func(o *component) {
		last, _ := observe(earlier...).report(start)
		o.Previous = Assessment{Conditions: last.Conditions, HealthMemory: last.HealthMemory}
	}
}
