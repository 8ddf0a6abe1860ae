package harness

import (
	"context"
	"fmt"

	operatorsv2 "github.com/operator-framework/api/pkg/operators/v2"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/psm-project/psm/test/fixture"
)

// SetUpgradeable writes the Upgradeable condition of a CSV's OperatorCondition as its operator would, and waits until OLM has it in the status.
func (w *World) SetUpgradeable(csv string, status metav1.ConditionStatus, message string) {
	w.Helper()
	condition := &operatorsv2.OperatorCondition{ObjectMeta: w.Meta(csv)}
	patch := Patch(`{"spec": {"conditions": [{"type": %q, "status": %q, "reason": "Test", "message": %q, "lastTransitionTime": "2026-01-01T00:00:00Z"}]}}`,
		operatorsv2.Upgradeable, status, message)
	Until(w, func() bool {
		if w.Cluster.Patch(w.Context(), condition, patch) != nil {
			return false
		}
		reported := meta.FindStatusCondition(condition.Status.Conditions, operatorsv2.Upgradeable)
		return reported != nil && reported.ObservedGeneration == condition.Generation
	}, "the OperatorCondition %s does not report Upgradeable", csv)
}

// condition returns a CSV's OperatorCondition, or nil.
func (s *snapshot) condition(csv *fixture.CSV) *operatorsv2.OperatorCondition {
	for _, condition := range s.conditions.Items {
		if condition.Name == csv.Name {
			return &condition
		}
	}
	return nil
}

// syncCondition creates a CSV's OperatorCondition, or copies what the operator wrote in its spec to its status.
func (o *olmStandIn) syncCondition(ctx context.Context, condition *operatorsv2.OperatorCondition, csv *fixture.CSV) error {
	if condition == nil || !isOwnedBy(condition, csv) {
		owner := OwnerReference(csv)
		owner.Controller = new(true)
		if condition != nil {
			condition.OwnerReferences = []metav1.OwnerReference{owner}
			return o.Update(ctx, condition)
		}
		return o.Create(ctx, &operatorsv2.OperatorCondition{
			ObjectMeta: metav1.ObjectMeta{Namespace: csv.Namespace, Name: csv.Name, OwnerReferences: []metav1.OwnerReference{owner}},
		})
	}
	changed := false
	for _, written := range condition.Spec.Conditions {
		written.ObservedGeneration = condition.Generation
		changed = meta.SetStatusCondition(&condition.Status.Conditions, written) || changed
	}
	if !changed {
		return nil
	}
	return o.Status().Update(ctx, condition)
}

// notUpgradeable says why an OperatorCondition holds back a successor, if it does.
func notUpgradeable(condition *operatorsv2.OperatorCondition) string {
	const refusal = "the operator is not upgradeable: "
	if condition == nil {
		return ""
	}
	override := meta.FindStatusCondition(condition.Spec.Overrides, operatorsv2.Upgradeable)
	switch reported := meta.FindStatusCondition(condition.Status.Conditions, operatorsv2.Upgradeable); {
	case override != nil && override.Status != metav1.ConditionTrue:
		return refusal + override.Message
	case override != nil || reported == nil:
		return ""
	case reported.ObservedGeneration != condition.Generation:
		return fmt.Sprintf("the operatorcondition status %q=%q is outdated", reported.Type, reported.Status)
	case reported.Status == metav1.ConditionFalse:
		return refusal + reported.Message
	}
	return ""
}
