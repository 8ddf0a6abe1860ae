package clusteroperator

import (
	"slices"

	configv1 "github.com/openshift/api/config/v1"
	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/psm-project/psm/pkg/internal/health"
)

// status reports the release's version only after every component has rolled out, because that version lets the cluster's upgrade continue.
func (r *Reconciler) status(previous configv1.ClusterOperatorStatus) configv1.ClusterOperatorStatus {
	status := configv1.ClusterOperatorStatus{
		Versions: previous.Versions, Extension: previous.Extension,
		RelatedObjects: []configv1.ObjectReference{{Resource: "namespaces", Name: r.Owner.Namespace}},
	}
	rows := r.Statuses.All()
	for _, row := range rows {
		status.RelatedObjects = append(status.RelatedObjects,
			configv1.ObjectReference{Group: v1alpha1.GroupName, Resource: "clusterserviceversions", Namespace: row.Namespace, Name: row.Name})
	}
	summary := health.Summarize(rows)
	release := []configv1.OperandVersion{{Name: "operator", Version: r.ReleaseVersion}}
	if summary.RolledOut {
		status.Versions = release
	} else if !slices.Equal(status.Versions, release) && summary.Progressing.Status != metav1.ConditionTrue {
		summary.Progressing = health.Yes(health.RollingOut, "working towards "+r.ReleaseVersion)
	}
	status.Conditions = []configv1.ClusterOperatorStatusCondition{
		condition(configv1.OperatorAvailable, summary.Available, previous),
		condition(configv1.OperatorProgressing, summary.Progressing, previous),
		condition(configv1.OperatorDegraded, summary.Degraded, previous),
		condition(configv1.OperatorUpgradeable, summary.Upgradeable, previous),
	}
	return status
}

// condition converts through metav1.Condition, so that apimachinery sets the time of the last transition.
func condition(kind configv1.ClusterStatusConditionType, v health.Condition, previous configv1.ClusterOperatorStatus) configv1.ClusterOperatorStatusCondition {
	var conditions []metav1.Condition
	for _, c := range previous.Conditions {
		conditions = append(conditions, metav1.Condition{Type: string(c.Type), Status: metav1.ConditionStatus(c.Status), LastTransitionTime: c.LastTransitionTime})
	}
	meta.SetStatusCondition(&conditions, metav1.Condition{Type: string(kind), Status: v.Status})
	return configv1.ClusterOperatorStatusCondition{
		Type: kind, Status: configv1.ConditionStatus(v.Status), Reason: string(v.Reason), Message: v.Message,
		LastTransitionTime: meta.FindStatusCondition(conditions, string(kind)).LastTransitionTime,
	}
}
