package apply

import (
	"context"
	"maps"
	"reflect"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/psm-project/psm/pkg/internal/drift"
	"github.com/psm-project/psm/pkg/internal/kube"
)

// Estimate compares without a dry run, for a user who may only read. It takes the live object's other fields for the server's defaults.
func (a *Objects) Estimate(ctx context.Context, t ObjectTarget) (*ObjectDifference, error) {
	live := kube.Unstructured(t.GroupVersionKind(), t.Key())
	if found, err := a.Client.Find(ctx, t.Key(), live); !found {
		return &ObjectDifference{}, wrap("read", t.Ref, err)
	}
	manifest, err := t.Manifest()
	if err != nil {
		return nil, err
	}
	after := &unstructured.Unstructured{}
	after.Object, _ = overlay(live.Object, map[string]any(drift.Document(manifest.Object).Keep(live.Object, t.Ignore))).(map[string]any)
	return &ObjectDifference{Live: live, Report: drift.CompareObjects(live, after, t.Manager)}, nil
}

// overlay returns a JSON value with wanted's fields over live's. It changes neither.
func overlay(live, wanted any) any {
	switch wanted := wanted.(type) {
	case map[string]any:
		fields, _ := live.(map[string]any)
		result := make(map[string]any, len(fields))
		maps.Copy(result, fields)
		for key, value := range wanted {
			if _, exists := fields[key]; exists || !isEmpty(value) {
				result[key] = overlay(fields[key], value)
			}
		}
		return result
	case []any:
		items, _ := live.([]any)
		if len(items) != len(wanted) {
			return wanted
		}
		result := make([]any, len(wanted))
		for i := range wanted {
			result[i] = overlay(items[i], wanted[i])
		}
		return result
	}
	return wanted
}

// isEmpty holds for the values that the server leaves out.
func isEmpty(value any) bool {
	switch value := value.(type) {
	case map[string]any:
		return len(value) == 0
	case []any:
		return len(value) == 0
	}
	return value == nil || reflect.ValueOf(value).IsZero()
}
