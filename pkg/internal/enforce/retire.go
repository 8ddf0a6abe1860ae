package enforce

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/go-logr/logr"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/psm-project/psm/pkg/internal/apply"
	"github.com/psm-project/psm/pkg/internal/desired"
	"github.com/psm-project/psm/pkg/internal/event"
	"github.com/psm-project/psm/pkg/internal/kube"
	"github.com/psm-project/psm/pkg/internal/plan"
	"github.com/psm-project/psm/pkg/internal/prune"
	"github.com/psm-project/psm/pkg/internal/rollout"
	"github.com/psm-project/psm/pkg/internal/snapshot"
	"github.com/psm-project/psm/pkg/internal/state"
)

// retire deletes what is due. A deletion that fails is retried slowly, since it most likely lacks a right.
func (e *Enforcer) retire(ctx context.Context, s *snapshot.Snapshot, p plan.Plan, m *Memory, o *plan.Outcome) {
	remover := apply.Remover{Client: e.Client, Record: s.Facts.Record, CRDs: prune.KeepCRDs}
	succeeded := func(name string, err error) bool {
		if errors.Is(err, apply.ErrStale) {
			o.Obstacle = cmp.Or(o.Obstacle, apply.ObstacleOf(err))
		} else if err != nil {
			if o.NotDeleted == nil {
				o.NotDeleted = map[string]error{}
			}
			o.NotDeleted[name], o.RecheckAt = err, rollout.Earliest(o.RecheckAt, s.Facts.Now.Add(snapshot.UnwatchedRecheck))
		}
		return err == nil
	}
	if p.Link != nil && succeeded(p.Link.CSV.Name, e.link(ctx, *p.Link)) {
		o.RecheckAt = s.Facts.Now // the next pass waits for OLM to confirm the link
	}
	for _, d := range p.Deletions {
		if d.Now {
			succeeded(d.CSV.Name, e.deleteCSV(ctx, remover, p, d))
		}
	}
	maps.DeleteFunc(m.retained, func(ref desired.Ref, _ *bool) bool { return p.Revision.Object(ref) != nil })
	for _, item := range p.RetainedCRDs {
		if done := entryOf(&m.retained, item.Ref); !*done {
			*done = succeeded("", remover.RetainCRDs(ctx, []state.Item{item}, apply.RemoveWebhook))
		}
	}
	if m.narrowed = m.narrowed && len(p.NarrowedRoles) > 0; !m.narrowed && len(p.NarrowedRoles) > 0 {
		m.narrowed = succeeded("", e.revokeLifted(ctx, s, p.NarrowedRoles...))
	}
	for _, removal := range p.Removals {
		if !removal.Now {
			continue
		}
		if !succeeded("", e.remove(ctx, s, remover, removal.Item)) {
			return
		}
		o.Record = o.Record.Without(removal.Item)
	}
}

// link writes what OLM would have written, had the Subscription installed the CSV.
func (e *Enforcer) link(ctx context.Context, l plan.Link) error {
	heir := desired.Key{Namespace: l.Subscription.Namespace, Name: l.Subscription.Name}
	patch, err := json.Marshal(map[string]any{
		"metadata": map[string]any{"resourceVersion": l.Subscription.ResourceVersion},
		"status":   map[string]any{"currentCSV": l.CSV.Name, "installedCSV": l.CSV.Name, "lastUpdated": metav1.NewTime(e.Clock.Now())},
	})
	if err == nil {
		err = e.Client.Status().Patch(ctx, kube.Unstructured(kube.SubscriptionKind, heir), client.RawPatch(types.MergePatchType, patch))
	}
	switch {
	case kube.IsStale(err) || apierrors.IsNotFound(err):
		return apply.ErrStale
	case err != nil:
		return fmt.Errorf("link Subscription %s to the CSV: %w", heir.Name, err)
	}
	logr.FromContextOrDiscard(ctx).Info("Left the operator to its Subscription", "csv", l.CSV.Key().String(), "subscription", heir.Name)
	e.Events.Normal(l.CSV.Key(), l.CSV.UID, event.Subscribed, "Linked Subscription "+heir.Name+" to this CSV, because the ManagedOperator is gone")
	return nil
}

func (e *Enforcer) deleteCSV(ctx context.Context, remover apply.Remover, p plan.Plan, d plan.Deletion) error {
	obsolete := slices.DeleteFunc(slices.Clone(p.Record.Inventory), func(item state.Item) bool { return p.Revision.Object(item.Ref) != nil })
	err := remover.RetainCRDs(ctx, obsolete, apply.KeepWebhook)
	if err == nil {
		err = e.Client.DeleteUnchanged(ctx, kube.CSVKind, d.CSV)
	}
	switch {
	case kube.IsStale(err) || apierrors.IsNotFound(err):
		return apply.ErrStale
	case err != nil:
		return err
	}
	e.Deletions.WithLabelValues(kube.CSVKind.Kind).Inc()
	logr.FromContextOrDiscard(ctx).Info("Deleted the CSV, because its manifest is gone", "csv", d.CSV.Key().String(), "source", d.Source)
	e.Events.Normal(d.CSV.Key(), d.CSV.UID, event.Retired, "Deleted, because its manifest is gone: "+d.Source)
	return nil
}

func (e *Enforcer) remove(ctx context.Context, s *snapshot.Snapshot, remover apply.Remover, item state.Item) error {
	if err := e.revokeLifted(ctx, s, item); err != nil {
		return err
	}
	removal, err := remover.Plan(ctx, item)
	if err == nil {
		err = remover.Carry(ctx, removal)
	}
	switch {
	case err != nil || removal.Gone():
	case removal.Fate == prune.Delete:
		e.announceRemoval(ctx, s, item.Ref)
	case removal.Fate != prune.Leave:
		logr.FromContextOrDiscard(ctx).Info("Kept an object that the manifests no longer have",
			"component", s.Offer.Key.String(), "object", item.String(), "why", removal.Why)
	}
	return err
}

func (e *Enforcer) revokeLifted(ctx context.Context, s *snapshot.Snapshot, items ...state.Item) error {
	for _, item := range items {
		if !plan.IsLiftedByOLM(item) || item.Found {
			continue
		}
		if revoked, err := apply.RevokeLifted(ctx, e.Client, item.Ref); err != nil {
			return err
		} else if revoked != nil {
			e.announceRemoval(ctx, s, *revoked)
		}
	}
	return nil
}
