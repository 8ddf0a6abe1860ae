package engine

import (
	"context"
	"fmt"
	"slices"
	"time"

	configv1 "github.com/openshift/api/config/v1"
	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/psm-project/psm/pkg/internal/desired"
	"github.com/psm-project/psm/pkg/internal/health"
	"github.com/psm-project/psm/pkg/internal/kube"
	"github.com/psm-project/psm/pkg/internal/state"
)

// CheckClusterOperator refuses a name that OLM writes itself: the two would overwrite each other.
func CheckClusterOperator(name string, set *desired.Set) error {
	const olm = "operator-lifecycle-manager"
	labelled := func(c *desired.Revision) bool { return c.CSV.Labels["olm.clusteroperator.name"] == name }
	if slices.Contains([]string{olm, olm + "-catalog", olm + "-packageserver"}, name) || slices.ContainsFunc(set.All(), labelled) {
		return fmt.Errorf("OLM writes the ClusterOperator %s itself; give --cluster-operator another name", name)
	}
	return nil
}

// operator keeps a ClusterOperator by the cluster-version operator's contract.
type operator struct {
	*engine
	mirror  *kube.Mirror[configv1.ClusterOperator]
	failure repeatedError
}

func newOperator(ctx context.Context, e *engine) *operator {
	o := &operator{engine: e}
	if e.ClusterOperator != "" {
		o.mirror = e.cluster.WatchClusterOperator(ctx, e.ClusterOperator, func() { e.queues.operator.Add(struct{}{}) })
	}
	return o
}

// Reconcile writes nothing until this process has judged every component: an old verdict says nothing of a new release.
func (o *operator) Reconcile(ctx context.Context, _ struct{}) (time.Duration, error) {
	o.behindWrites(ctx, statusPatience)
	cards := o.board.all()
	if o.mirror.Err() != nil || slices.ContainsFunc(cards, func(c card) bool { return !c.assessed }) {
		return 0, nil
	}
	records := make([]state.Component, len(cards))
	for i, c := range cards {
		records[i] = c.record
	}
	err := CheckClusterOperator(o.ClusterOperator, o.view.manifests())
	if err == nil {
		live := o.mirror.Get(o.ClusterOperator)
		err = o.cluster.PutClusterOperator(ctx, o.ClusterOperator, live, o.status(live, records))
	}
	o.failure.log(ctx, err, "Cannot keep the ClusterOperator; retrying")
	kube.Sleep(ctx, publishRest)
	return 0, err
}

func (o *operator) status(live *configv1.ClusterOperator, records []state.Component) configv1.ClusterOperatorStatus {
	var previous configv1.ClusterOperatorStatus
	if live != nil {
		previous = live.Status
	}
	status := configv1.ClusterOperatorStatus{
		Versions: previous.Versions, Extension: previous.Extension,
		RelatedObjects: []configv1.ObjectReference{{Resource: "namespaces", Name: o.Owner.Namespace}},
	}
	for _, r := range records {
		status.RelatedObjects = append(status.RelatedObjects,
			configv1.ObjectReference{Group: v1alpha1.GroupName, Resource: "clusterserviceversions", Namespace: r.Namespace, Name: r.Name})
	}
	summary := health.Summarize(records)
	release := []configv1.OperandVersion{{Name: "operator", Version: o.ReleaseVersion}}
	if summary.RolledOut {
		status.Versions = release
	} else if !slices.Equal(status.Versions, release) && summary.Progressing.Status != metav1.ConditionTrue {
		summary.Progressing = health.Yes(health.RollingOut, "working towards "+o.ReleaseVersion)
	}
	status.Conditions = []configv1.ClusterOperatorStatusCondition{
		operatorCondition(configv1.OperatorAvailable, summary.Available, previous),
		operatorCondition(configv1.OperatorProgressing, summary.Progressing, previous),
		operatorCondition(configv1.OperatorDegraded, summary.Degraded, previous),
		operatorCondition(configv1.OperatorUpgradeable, summary.Upgradeable, previous),
	}
	return status
}

func operatorCondition(
	kind configv1.ClusterStatusConditionType, v health.Verdict, previous configv1.ClusterOperatorStatus,
) configv1.ClusterOperatorStatusCondition {
	c := configv1.ClusterOperatorStatusCondition{
		Type: kind, Status: configv1.ConditionStatus(v.Status), Reason: string(v.Reason), Message: v.Message, LastTransitionTime: metav1.Now(),
	}
	for _, old := range previous.Conditions {
		if old.Type == kind && old.Status == c.Status {
			c.LastTransitionTime = old.LastTransitionTime
		}
	}
	return c
}
