// Package orphan finds and deletes the cluster-scoped objects that a CSV has left behind. Package prune decides which may go.
package orphan

import (
	"context"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/psm-project/psm/pkg/internal/desired"
	"github.com/psm-project/psm/pkg/internal/kube"
	"github.com/psm-project/psm/pkg/internal/prune"
	"github.com/psm-project/psm/pkg/internal/watch"
)

// collectable has the only kinds that are ever deleted as orphans.
var collectable = []schema.GroupVersionKind{
	kube.MutatingWebhookKind, kube.ValidatingWebhookKind, kube.APIServiceKind, kube.ClusterRoleBindingKind, kube.ClusterRoleKind,
}

// anyOwnerLabel has disjoint selectors that together match every object with an owner label. A single selector cannot say "or".
var anyOwnerLabel = []string{
	prune.LabelOwner,
	"!" + prune.LabelOwner + "," + prune.LabelOwnerNamespace,
	"!" + prune.LabelOwner + ",!" + prune.LabelOwnerNamespace + "," + prune.LabelOwnerKind,
}

// List reads every object with an owner label from the API server. It reports a kind that cannot be read, and goes on.
func List(ctx context.Context, c *kube.Client) (objects []*prune.Object, problems []error) {
	for _, kind := range collectable {
		for _, selector := range anyOwnerLabel {
			page := func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
				list := kube.MetadataList(kind)
				return list, c.List(ctx, list, &client.ListOptions{LabelSelector: watch.Selector(selector), Limit: options.Limit, Continue: options.Continue})
			}
			_, err := kube.Each(ctx, page, func(m *metav1.PartialObjectMetadata) error {
				if object := prune.ObjectOf(kind.Kind, m); object != nil {
					objects = append(objects, object)
				}
				return nil
			})
			if err != nil {
				problems = append(problems, fmt.Errorf("list %ss: %w", kind.Kind, err))
				break
			}
		}
	}
	return objects, problems
}

// OwnerGone asks the API server whether a CSV is gone. After an error, the answer is unknown.
func OwnerGone(ctx context.Context, c *kube.Client, csv desired.Key) (bool, error) {
	found, err := c.Find(ctx, csv, kube.Metadata(kube.CSVKind, csv))
	if err != nil {
		return false, fmt.Errorf("read CSV %s: %w", csv, err)
	}
	return !found, nil
}

// Delete deletes an object unless it has changed since it was read. OLM changes an object when it hands the object to a new CSV.
func Delete(ctx context.Context, c *kube.Client, o *prune.Object) error {
	at := slices.IndexFunc(collectable, func(kind schema.GroupVersionKind) bool { return kind.Kind == o.Kind })
	if at < 0 {
		return fmt.Errorf("psm does not delete the kind %s", o.Kind)
	}
	return c.DeleteUnchanged(ctx, collectable[at], &metav1.ObjectMeta{Name: o.Name, UID: o.UID, ResourceVersion: o.ResourceVersion})
}
