package cluster

import (
	"context"

	"github.com/psm-project/psm/pkg/internal/desired"
	"github.com/psm-project/psm/pkg/internal/kube"
)

// Exists is the value that a Mirror holds when only existence matters.
type Exists struct{}

func exists(*kube.Metadata) *Exists { return &Exists{} }

// WatchPrerequisite follows whether one object exists.
func (c *Cluster) WatchPrerequisite(ctx context.Context, p desired.Prerequisite, changed func()) *kube.Mirror[Exists] {
	resource := serviceAccounts
	for _, r := range []kube.Resource{clusterRoles, clusterRoleBindings} {
		if r.Kind == p.Kind {
			resource = r
		}
	}
	query := kube.Select[kube.Metadata](c.api, resource, kube.Named(p.Namespace, p.Name))
	return follow(ctx, p.Kind+" "+p.Name, query, kube.Handlers[Exists]{Refreshed: changed}, exists)
}
