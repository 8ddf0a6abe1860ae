package uninstall

import (
	"context"
	"fmt"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/psm-project/psm/pkg/internal/apply"
	"github.com/psm-project/psm/pkg/internal/desired"
	"github.com/psm-project/psm/pkg/internal/drift"
	"github.com/psm-project/psm/pkg/internal/kube"
)

// RetainedCRDs lists the CRDs that an uninstalled component left behind. name is the component's or a CSV's name.
// A CRD keeps its label when a later install uses it again, so RetainedCRDs leaves such CRDs out.
func RetainedCRDs(ctx context.Context, c *kube.Client, name string) ([]string, error) {
	list := kube.MetadataList(kube.CRDKind)
	if err := c.List(ctx, list, client.HasLabels{apply.LabelRetained}); err != nil {
		return nil, fmt.Errorf("list the CRDs with the label %s: %w", apply.LabelRetained, err)
	}
	var names []string
	for _, crd := range list.Items {
		component := crd.Labels[apply.LabelRetained]
		if (component == name || component == desired.Stem(name)) && len(drift.Components(crd.ManagedFields)) == 0 && crd.DeletionTimestamp == nil {
			names = append(names, crd.Name)
		}
	}
	return names, nil
}
