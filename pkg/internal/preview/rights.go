package preview

import (
	"context"
	"maps"
	"reflect"
	"slices"

	"github.com/psm-project/psm/pkg/internal/desired"
	"github.com/psm-project/psm/pkg/internal/drift"
	"github.com/psm-project/psm/pkg/internal/kube"
	"github.com/psm-project/psm/pkg/internal/plan"
	"github.com/psm-project/psm/pkg/internal/prune"
)

// pairRights shows the roles and bindings of a new CSV as changes to those of the installed one.
// Their names have the CSV's, so each upgrade would otherwise look like a grant of every right.
func (p *Previewer) pairRights(ctx context.Context, steps plan.Plan, preview *Preview) {
	var installed []Difference
	for _, item := range steps.Removals {
		live := kube.Unstructured(item.GroupVersionKind(), item.Key())
		// One that cannot be read stays unpaired, which only makes the diff longer.
		if item.Phase == desired.PhasePermissions && p.client.Get(ctx, item.Key(), live) == nil && live.GetLabels()[prune.LabelOwner] == preview.Replaces {
			installed = append(installed, Difference{Ref: item.Ref, Report: drift.Report{Before: rightsIn(drift.ContentOf(live))}})
		}
	}
	for _, onlyEqual := range []bool{true, false} {
		for i := range preview.Differences {
			d := &preview.Differences[i]
			if item := steps.Revision.Object(d.Ref); !d.Missing || d.Replaces != "" || item == nil || item.Phase != desired.PhasePermissions {
				continue
			}
			wanted := rightsIn(d.After)
			at := slices.IndexFunc(installed, func(old Difference) bool {
				return old.Kind == d.Kind && (!onlyEqual || reflect.DeepEqual(old.Before, wanted))
			})
			if at < 0 {
				continue
			}
			old := installed[at]
			d.Replaces, d.Before, d.After, installed = old.Name, old.Before, wanted, slices.Delete(installed, at, at+1)
			preview.Removals = slices.DeleteFunc(preview.Removals, func(r Removal) bool { return r.Same(old.Ref) })
		}
	}
}

// rightsIn keeps a role's rules, or a binding's subjects.
func rightsIn(document drift.Document) drift.Document {
	rights := maps.Clone(document)
	maps.DeleteFunc(rights, func(key string, _ any) bool { return key != "rules" && key != "subjects" })
	return rights
}
