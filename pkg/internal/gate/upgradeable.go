package gate

import (
	"context"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/psm-project/psm/pkg/internal/kube"
	"github.com/psm-project/psm/pkg/internal/rollout"
)

var _ = register(gate{stage: stageReads, ofInstalled: true, check: upgradeable})

// upgradeable reads the predecessor's OperatorCondition as OLM does. OLM would stop repairing the predecessor, and then hold the successor.
func upgradeable(ctx context.Context, c *Checker, candidate *Candidate) (rollout.Check, error) {
	if !candidate.isSuccessor() {
		return pass()
	}
	live := kube.Unstructured(kube.OperatorConditionKind, candidate.Replaced.Key())
	if found, err := c.Client.Find(ctx, candidate.Replaced.Key(), live); !found {
		return passUnlessFailed(err)
	}
	condition, overridden := upgradeableIn(live, "spec", "overrides"), true
	if condition == nil {
		condition, overridden = upgradeableIn(live, "status", "conditions"), false
	}
	switch {
	case condition == nil:
	case overridden && condition.Status != metav1.ConditionTrue:
		return refuse("%s is not Upgradeable: %s; its OperatorCondition has the override %s, so set that entry of spec.overrides to True, or remove the entry",
			live.GetName(), condition.Message, condition.Status)
	case condition.Status == metav1.ConditionFalse:
		return refuse("%s says that it is not Upgradeable: %s; psm waits, unless you set spec.overrides in its OperatorCondition", live.GetName(), condition.Message)
	case !overridden && condition.ObservedGeneration != live.GetGeneration():
		return rollout.Check{Result: rollout.Unknown, Message: "the Upgradeable condition of " + live.GetName() + " is out of date"}, nil
	}
	return pass()
}

func upgradeableIn(object *unstructured.Unstructured, part, field string) *metav1.Condition {
	items, _, _ := unstructured.NestedSlice(object.Object, part, field)
	conditions := kube.Fields[struct {
		Items []metav1.Condition `json:"items"`
	}](&unstructured.Unstructured{Object: map[string]any{"items": items}}).Items
	if at := slices.IndexFunc(conditions, func(c metav1.Condition) bool { return c.Type == "Upgradeable" }); at >= 0 {
		return &conditions[at]
	}
	return nil
}
