package apply

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/psm-project/psm/pkg/internal/health"
	"github.com/psm-project/psm/pkg/internal/kube"
	"github.com/psm-project/psm/pkg/internal/observe"
	"github.com/psm-project/psm/pkg/internal/rollout"
)

// Prompt carries out a prompt on the condition that the CSV, or else the Deployment, is still the one that was judged.
// It returns what it did, for people.
func Prompt(ctx context.Context, c *kube.Client, p rollout.Prompt, csv *observe.CSV, deployment *health.Deployment) (did string, err error) {
	target := kube.Metadata(kube.DeploymentKind, client.ObjectKey{Namespace: csv.Namespace, Name: p.Deployment})
	right := "update clusterserviceversions/status"
	switch p.Kind {
	case rollout.Restart:
		did, err = "Set the phase of "+csv.Name+" to Pending", setPhase(ctx, c, csv, v1alpha1.CSVPhasePending, v1alpha1.CSVReasonNeedsReinstall, p.Why)
	case rollout.Unblock:
		did, err = "Set the phase of "+csv.Name+" to Replacing", setPhase(ctx, c, csv, v1alpha1.CSVPhaseReplacing, v1alpha1.CSVReasonBeingReplaced, p.Why)
	case rollout.Wake:
		did, err = "Touched the status of "+csv.Name, updateStatus(ctx, c, csv, map[string]string{"lastUpdateTime": timestamp()})
	case rollout.Rescale:
		patch := fmt.Appendf(nil, `{"metadata": {"uid": %q, "labels": {%q: null}}}`, deployment.UID, health.LabelSpecHash)
		did, right = "Had OLM install Deployment "+p.Deployment+" again", "patch deployments"
		err = c.Patch(ctx, target, client.RawPatch(types.MergePatchType, patch))
	case rollout.Annotate:
		patch, _ := json.Marshal(map[string]any{"metadata": map[string]any{"uid": deployment.UID, "annotations": p.Annotations}}) // only strings
		did, right = "Annotated Deployment "+p.Deployment, "patch deployments"
		err = c.Patch(ctx, target, client.RawPatch(types.MergePatchType, patch))
	case rollout.Recreate:
		did, right = "Deleted Deployment "+p.Deployment, "delete deployments"
		err = c.Delete(ctx, target, client.Preconditions{UID: &deployment.UID})
	}
	return did, explain(err, right, csv.Namespace)
}

// explain names the right that a refused request lacks.
func explain(err error, right, namespace string) error {
	switch {
	case kube.IsStale(err) || apierrors.IsNotFound(err):
		return ErrStale
	case apierrors.IsForbidden(err):
		return fmt.Errorf("psm needs the right to %s in %s: %w", right, namespace, err)
	}
	return err
}

func timestamp() string { return time.Now().UTC().Format(time.RFC3339) }

func setPhase(
	ctx context.Context, c *kube.Client, csv *observe.CSV, phase v1alpha1.ClusterServiceVersionPhase, reason v1alpha1.ConditionReason, why string,
) error {
	return updateStatus(ctx, c, csv, map[string]string{
		"phase": string(phase), "reason": string(reason), "message": "set by psm: " + why, "lastUpdateTime": timestamp(), "lastTransitionTime": timestamp(),
	})
}

// updateStatus reads the whole CSV, since the cache has only a part of its status.
func updateStatus(ctx context.Context, c *kube.Client, judged *observe.CSV, fields map[string]string) error {
	csv := kube.Unstructured(kube.CSVKind, judged.Key())
	if err := c.Get(ctx, judged.Key(), csv); err != nil {
		return err
	}
	csv.SetResourceVersion(judged.ResourceVersion)
	for field, value := range fields {
		if err := unstructured.SetNestedField(csv.Object, value, "status", field); err != nil {
			return err
		}
	}
	return c.Status().Update(ctx, csv)
}
