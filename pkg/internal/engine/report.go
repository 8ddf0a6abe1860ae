package engine

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/psm-project/psm/pkg/internal/cluster"
	"github.com/psm-project/psm/pkg/internal/desired"
	"github.com/psm-project/psm/pkg/internal/health"
	"github.com/psm-project/psm/pkg/internal/kube"
	"github.com/psm-project/psm/pkg/internal/resolve"
)

type reporter struct{ *engine }

// Reconcile computes one component's conditions. It sends no request.
func (r *reporter) Reconcile(ctx context.Context, key desired.Key) (time.Duration, error) {
	namespace := r.view.namespace(key.Namespace)
	c, found := r.board.get(key)
	if !found {
		if namespace != nil {
			namespace.workloads().Forget(key)
		}
		r.changed()
		return 0, nil
	}
	observation := r.observe(key, namespace, c)
	if observation == nil {
		return 0, nil
	}
	assessment := health.Assess(observation, time.Now(), r.DegradedAfter)
	r.board.update(key, func(c *card) {
		c.record.Conditions, c.record.ServiceUID, c.record.PauseID = assessment.Conditions, assessment.ServiceUID, ""
		if observation.Pause != nil {
			c.record.PauseID = observation.Pause.ID
		}
		c.assessed = !observation.Unread.DeploymentsPending
	})
	r.announceTransitions(ctx, c, assessment.Conditions)
	r.changed()
	return assessment.Recheck, nil
}

func (r *reporter) changed() {
	r.queues.publish.Add(struct{}{})
	if r.ClusterOperator != "" {
		r.queues.operator.Add(struct{}{})
	}
}

// observe returns nil while it is too early to judge. What it waits for queues the key again.
func (r *reporter) observe(key desired.Key, namespace *namespace, c card) *health.Observation {
	if c.finding.sync == (health.Verdict{}) {
		return nil
	}
	o := &health.Observation{
		Sync: c.finding.sync, Pause: c.finding.pause, Dependencies: c.dependencies,
		Previous: health.Assessment{Conditions: c.record.Conditions, ServiceUID: c.record.ServiceUID},
	}
	set := r.view.manifests()
	component := set.Get(key)
	if !o.Sync.Reason.Enforced() || component == nil {
		namespace.workloads().Forget(key)
		o.NoManifest = component == nil
		return o
	}
	csv := namespace.csvs.Get(key.Name)
	if o.Unread.CSVs = namespace.csvs.Fault(); errors.Is(o.Unread.CSVs, kube.ErrNotRead) || (o.Unread.CSVs == nil && lags(csv, c.finding)) {
		return nil
	}
	if csv != nil {
		o.CSV = &csv.Status
	}
	if !resolve.RequiresAny(component.CSV) {
		o.Dependencies = health.Yes(health.NothingRequired, "")
	}
	workloads := namespace.workloads()
	workloads.Use(set)
	workloads.Observe(component, csv, o)
	return o
}

// lags reports whether the mirror has yet to show what the enforcer wrote. Judging the old CSV would call a rollout complete.
func lags(csv *cluster.CSV, f finding) bool {
	return f.sync.Status == metav1.ConditionTrue && (csv == nil || csv.UID != f.uid || csv.Generation < f.generation)
}

func (r *reporter) announceTransitions(ctx context.Context, before card, conditions []metav1.Condition) {
	for _, c := range conditions {
		old := meta.FindStatusCondition(before.record.Conditions, c.Type)
		if old == nil || old.Status == c.Status {
			continue
		}
		eventType := corev1.EventTypeNormal
		if health.Troubled(c) {
			eventType = corev1.EventTypeWarning
		}
		key := before.record.Key()
		logr.FromContextOrDiscard(ctx).Info("A condition changed",
			"csv", key.String(), "condition", c.Type, "status", c.Status, "reason", c.Reason, "detail", c.Message)
		message := strings.TrimSuffix(fmt.Sprintf("%s is now %s (%s): %s", c.Type, c.Status, c.Reason, c.Message), ": ")
		r.events.add(cluster.NewEvent(key, before.finding.uid, eventType, c.Type+"Changed", message))
	}
}
