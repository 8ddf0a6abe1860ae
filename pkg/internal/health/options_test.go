package health

import (
	"errors"
	"time"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/psm-project/psm/pkg/internal/state"
)

var (
	start        = time.Date(2026, 1, 2, 3, 4, 5, 0, time.UTC)
	errForbidden = errors.New("forbidden")
)

type (
	option func(*Observation)
	with   = []option
)

func template(image string) *Template {
	return &Template{Containers: []corev1.Container{{Name: "manager", Image: image}}}
}

// observe returns a component that is in sync and works, changed by the options.
func observe(options ...option) *Observation {
	o := &Observation{
		Sync: Yes(AsExpected, ""), CSV: &CSV{Phase: v1alpha1.CSVPhaseSucceeded}, Events: map[types.UID]Event{},
		Workloads: []Workload{{
			Name: "web", PodLabels: map[string]string{"app": "web"}, Wanted: template("v1"), ReplicaSets: []Ref{{"web-1", "replicaset"}},
			Deployment: &Deployment{Ref: Ref{"web", "deployment"}, Template: template("v1"), Available: true, Ready: 1, WantedPods: 1},
		}},
	}
	for _, option := range options {
		option(o)
	}
	return o
}

func withPhase(phase v1alpha1.ClusterServiceVersionPhase, reason v1alpha1.ConditionReason, unmet ...string) option {
	return func(o *Observation) { o.CSV = &CSV{Phase: phase, Reason: reason, Unmet: unmet} }
}

func withSync(v Verdict) option         { return func(o *Observation) { o.Sync = v } }
func withDependencies(v Verdict) option { return func(o *Observation) { o.Dependencies = v } }
func withPause(p state.Pause) option    { return func(o *Observation) { o.Pause = &p } }
func withUnread(u Unread) option        { return func(o *Observation) { o.Unread = u } }
func withoutCSV(o *Observation)         { o.CSV = nil }
func terminating(o *Observation)        { o.CSV.Terminating = true }
func withoutGroup(o *Observation)       { o.LacksOperatorGroup = true }
func withoutDeployment(o *Observation)  { o.Workloads[0].Deployment = nil }
func withNewSpec(o *Observation)        { o.Workloads[0].Wanted = template("v2") }
func rolling(o *Observation)            { o.Workloads[0].Deployment.Rolling = true }
func stalled(o *Observation)            { o.Workloads[0].Deployment.Stalled = true }
func namingService(o *Observation)      { o.LoadBalancer = "lb" }

func down(o *Observation) {
	o.Workloads[0].Deployment.Available, o.Workloads[0].Deployment.Ready = false, 0
}

func withPod(uid types.UID, troubled bool, waiting string) option {
	return func(o *Observation) {
		o.Workloads[0].Pods = append(o.Workloads[0].Pods, &Pod{Ref: Ref{"web-" + string(uid), uid}, Troubled: troubled, Waiting: waiting})
	}
}

func withEvent(about types.UID, reason, message string, second int) option {
	return func(o *Observation) {
		o.Events[about] = Event{Reason: reason, Message: message, Time: start.Add(time.Duration(second) * time.Second)}
	}
}

func withService(name string, uid types.UID, app, address string) option {
	return func(o *Observation) {
		o.Services = append(o.Services, &Service{Ref: Ref{name, uid}, IsLoadBalancer: true, Selector: map[string]string{"app": app}, Address: address})
	}
}

// after has the component come from an earlier state, which began at start.
func after(earlier ...option) option {
	return func(o *Observation) { o.Previous = Assess(observe(earlier...), start, DefaultGrace) }
}
