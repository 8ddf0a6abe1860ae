package apply

import (
	"context"
	"encoding/json"
	"slices"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/psm-project/psm/pkg/internal/crd"
	"github.com/psm-project/psm/pkg/internal/kube"
	"github.com/psm-project/psm/pkg/internal/observe"
)

// OwnerReference is the one that OLM gives a CSV's objects.
func OwnerReference(csv metav1.Object) *metav1.OwnerReference {
	return &metav1.OwnerReference{
		APIVersion: kube.CSVKind.GroupVersion().String(), Kind: kube.CSVKind.Kind, Name: csv.GetName(), UID: csv.GetUID(),
		Controller: new(false), BlockOwnerDeletion: new(false),
	}
}

// Withdraw deletes a successor and keeps the pods. OLM has made the successor the only owner of the predecessor's
// Deployments and webhook Services, which would be collected with it, so the predecessor is added back first.
func Withdraw(ctx context.Context, c *kube.Client, successor, predecessor *observe.CSV, groups []*observe.OperatorGroup) error {
	var services []string
	for _, deployment := range predecessor.Version.Deployments {
		services = append(services, crd.ServiceOf(deployment))
	}
	if err := handBack(ctx, c, kube.DeploymentKind, predecessor.Version.Deployments, successor, predecessor); err != nil {
		return explain(err, "list and patch deployments", successor.Namespace)
	}
	if err := handBack(ctx, c, kube.ServiceKind, services, successor, predecessor); err != nil {
		return explain(err, "list and patch services", successor.Namespace)
	}
	var judged metav1.Object = successor
	if len(successor.Version.Converts) > 0 {
		var err error
		if judged, err = dropConversionWebhooks(ctx, c, successor); err != nil {
			return explain(err, "update and delete clusterserviceversions", successor.Namespace)
		}
	}
	// Under this strategy, olm-operator crashes on a CSV in Replacing that has no successor.
	failsForward := slices.ContainsFunc(groups, func(group *observe.OperatorGroup) bool { return group.FailsForward })
	if failsForward && predecessor.Status.Phase == v1alpha1.CSVPhaseReplacing {
		if err := setPhase(ctx, c, predecessor, v1alpha1.CSVPhasePending, v1alpha1.CSVReasonNeedsReinstall, "its successor is withdrawn"); err != nil {
			return explain(err, "update clusterserviceversions/status", successor.Namespace)
		}
	}
	return explain(c.DeleteUnchanged(ctx, kube.CSVKind, judged), "delete clusterserviceversions", successor.Namespace)
}

// dropConversionWebhooks keeps OLM from turning conversion off, which it does for each CRD that a deleted CSV's last spec names.
func dropConversionWebhooks(ctx context.Context, c *kube.Client, judged *observe.CSV) (metav1.Object, error) {
	// A CSV that psm may not delete must keep its webhooks.
	if err := c.Delete(ctx, kube.Metadata(kube.CSVKind, judged.Key()), client.DryRunAll); err != nil {
		return nil, err
	}
	csv := kube.Unstructured(kube.CSVKind, judged.Key())
	if err := c.Get(ctx, judged.Key(), csv); err != nil {
		return nil, err
	}
	webhooks, _, _ := unstructured.NestedSlice(csv.Object, "spec", "webhookdefinitions")
	webhooks = slices.DeleteFunc(webhooks, func(item any) bool {
		webhook, _ := item.(map[string]any)
		return webhook["type"] == string(v1alpha1.ConversionWebhook)
	})
	if err := unstructured.SetNestedSlice(csv.Object, webhooks, "spec", "webhookdefinitions"); err != nil {
		return nil, err
	}
	csv.SetResourceVersion(judged.ResourceVersion)
	return csv, c.Update(ctx, csv)
}

func handBack(ctx context.Context, c *kube.Client, kind schema.GroupVersionKind, names []string, from, to *observe.CSV) error {
	list := kube.MetadataList(kind)
	if err := c.List(ctx, list, client.InNamespace(from.Namespace)); err != nil {
		return err
	}
	for _, object := range list.Items {
		ownedBy := func(csv *observe.CSV) bool {
			return slices.ContainsFunc(object.OwnerReferences, func(ref metav1.OwnerReference) bool { return ref.UID == csv.UID })
		}
		if !slices.Contains(names, object.Name) || !ownedBy(from) || ownedBy(to) {
			continue
		}
		patch, err := json.Marshal(map[string]metav1.ObjectMeta{"metadata": {
			ResourceVersion: object.ResourceVersion, OwnerReferences: append(object.OwnerReferences, *OwnerReference(to)),
		}})
		if err == nil {
			err = c.Patch(ctx, kube.Metadata(kind, client.ObjectKeyFromObject(&object)), client.RawPatch(types.MergePatchType, patch))
		}
		if err != nil {
			return err
		}
	}
	return nil
}
