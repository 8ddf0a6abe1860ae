package uninstall

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/psm-project/psm/pkg/internal/apply"
	"github.com/psm-project/psm/pkg/internal/desired"
	"github.com/psm-project/psm/pkg/internal/drift"
	"github.com/psm-project/psm/pkg/internal/kube"
	"github.com/psm-project/psm/pkg/internal/watch"
)

// neededCRDs maps each CRD that another CSV owns or requires to that CSV. Nothing on the CRD
// shows that the other operator uses it, and deleting the CRD would delete that operator's custom resources.
func (u *Uninstaller) neededCRDs(ctx context.Context) (map[string]string, error) {
	var list kube.CSVList
	originals := client.MatchingLabelsSelector{Selector: watch.Selector(kube.OriginalCSVs)}
	if err := u.Client.List(ctx, &list, originals); client.IgnoreNotFound(err) != nil {
		return nil, fmt.Errorf("--crds must list the CSVs of all namespaces, to see which need a CRD: %w", err)
	}
	needed := map[string]string{}
	for i := range list.Items {
		csv := &list.Items[i]
		if v1alpha1.IsCopied(csv) || (csv.Namespace == u.Record.Namespace && u.Record.CSV(csv.Name) != nil) {
			continue
		}
		var spec struct {
			CRDs struct{ Owned, Required []struct{ Name string } } `json:"customresourcedefinitions"`
		}
		key := client.ObjectKeyFromObject(csv).String()
		if err := json.Unmarshal(csv.Spec, &spec); err != nil {
			return nil, fmt.Errorf("read which CRDs CSV %s needs: %w", key, err)
		}
		for _, crd := range slices.Concat(spec.CRDs.Owned, spec.CRDs.Required) {
			needed[crd.Name] = key
		}
	}
	return needed, nil
}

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
