package cluster

import (
	"context"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/psm-project/psm/pkg/internal/desired"
	"github.com/psm-project/psm/pkg/internal/kube"
	"github.com/psm-project/psm/pkg/internal/prune"
)

const admissionGroup = "admissionregistration.k8s.io"

// collectable has the only cluster-scoped kinds that psm ever deletes.
var collectable = []kube.Resource{
	{Group: admissionGroup, Version: "v1", Plural: "mutatingwebhookconfigurations", Kind: "MutatingWebhookConfiguration"},
	{Group: admissionGroup, Version: "v1", Plural: "validatingwebhookconfigurations", Kind: "ValidatingWebhookConfiguration"},
	{Group: "apiregistration.k8s.io", Version: "v1", Plural: "apiservices", Kind: "APIService"},
	clusterRoleBindings,
	clusterRoles,
}

// WatchOwned follows the metadata of the objects that name an owner, and returns a Mirror for each kind.
func (c *Cluster) WatchOwned(ctx context.Context, handlers kube.Handlers[prune.Object]) map[string]*kube.Mirror[prune.Object] {
	mirrors := map[string]*kube.Mirror[prune.Object]{}
	for _, r := range collectable {
		query := kube.Select[kube.Metadata](c.api, r, kube.Scope{Labels: prune.LabelOwner})
		mirrors[r.Kind] = follow(ctx, r.Kind+"s", query, handlers, func(m *kube.Metadata) *prune.Object { return prune.ObjectOf(r.Kind, m) })
	}
	return mirrors
}

// ListOwned reads, live, every object with any of the owner labels. A kind that cannot be read costs the others nothing.
func (c *Cluster) ListOwned(ctx context.Context) (objects []*prune.Object, problems []error) {
	selectors := []string{
		prune.LabelOwner,
		"!" + prune.LabelOwner + "," + prune.LabelOwnerNamespace,
		"!" + prune.LabelOwner + ",!" + prune.LabelOwnerNamespace + "," + prune.LabelOwnerKind,
	}
	for _, r := range collectable {
		for _, selector := range selectors {
			_, err := kube.Select[kube.Metadata](c.api, r, kube.Scope{Labels: selector}).List(ctx, func(m *kube.Metadata) {
				if object := prune.ObjectOf(r.Kind, m); object != nil {
					objects = append(objects, object)
				}
			})
			if err != nil {
				problems = append(problems, fmt.Errorf("list %ss: %w", r.Kind, err))
				break
			}
		}
	}
	return objects, problems
}

// CSVGone reports whether the API server says, now, that this CSV does not exist. An error shows nothing either way.
func (c *Cluster) CSVGone(ctx context.Context, key desired.Key) (bool, error) {
	found, err := kube.Get[kube.Metadata](ctx, c.api, csvs, key.Namespace, key.Name)
	if err != nil {
		return false, fmt.Errorf("read CSV %s: %w", key, err)
	}
	return found == nil, nil
}

// DeleteOwned deletes an object unless it has changed since it was read, as it does when OLM hands it to a new CSV.
func (c *Cluster) DeleteOwned(ctx context.Context, o *prune.Object) error {
	at := slices.IndexFunc(collectable, func(r kube.Resource) bool { return r.Kind == o.Kind })
	if at < 0 {
		return fmt.Errorf("psm does not delete the kind %s", o.Kind)
	}
	seen := &metav1.ObjectMeta{Name: o.Name, UID: o.UID, ResourceVersion: o.ResourceVersion}
	if err := c.api.Delete(ctx, collectable[at], seen); err != nil {
		return fmt.Errorf("delete %s %s: %w", o.Kind, o.Name, err)
	}
	return nil
}
