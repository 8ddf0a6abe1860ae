package store

import (
	"context"
	"errors"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/psm-project/psm/pkg/component"
	"github.com/psm-project/psm/pkg/internal/desired"
	"github.com/psm-project/psm/pkg/internal/kube"
	"github.com/psm-project/psm/pkg/internal/state"
	"github.com/psm-project/psm/pkg/internal/watch"
)

// Discard removes the stored revisions of a component that is gone: this instance's, and those of the stopped instances that the record was taken over from.
// With prune, it deletes the revisions, and the stopped instances' records and statuses too. Without prune, it only empties the revisions.
func (s *Store) Discard(ctx context.Context, record state.Record, prune bool) error {
	discard := s.Revisions.Empty
	if prune {
		discard = s.Revisions.Delete
	}
	err := discard(ctx, record.Key(), record.History)
	if record.Takeovers == 0 || s.ReadOnly() != nil || kube.IsTransient(err) {
		return err
	}
	owners, listErr := s.othersWithRevisions(ctx, record)
	errs := []error{err, listErr}
	for _, owner := range owners {
		if err := discardFormer(ctx, s.configMaps.client, owner, record, prune); err != nil {
			errs = append(errs, fmt.Errorf("discard what psm instance %s has stored of %s: %w", owner, record.Key(), err))
		}
	}
	if at := slices.IndexFunc(errs, kube.IsTransient); at >= 0 {
		return errs[at] // the caller tries again only after such an error
	}
	return errors.Join(errs...)
}

// othersWithRevisions lists the other instances that have stored a revision of a component.
// Without the right to look in every namespace, it looks in this instance's namespace, and in the component's, where psm apply stores its state.
func (s *Store) othersWithRevisions(ctx context.Context, record state.Record) (owners []desired.Owner, _ error) {
	labels := state.ComponentRevisionLabels("", record.Key())
	delete(labels, component.LabelInstance)
	for _, kind := range likelyKinds(record.History) {
		for _, namespace := range []string{"", s.configMaps.owner.Namespace, record.Namespace} {
			parts := kube.MetadataList(kind)
			if err := s.configMaps.client.List(ctx, parts, client.InNamespace(namespace), client.MatchingLabels(labels)); apierrors.IsForbidden(err) {
				continue
			} else if err != nil {
				return nil, fmt.Errorf("list the stored revisions of %s: %w", record.Key(), err)
			}
			for _, part := range parts.Items {
				owner := desired.Owner{Namespace: part.Namespace, Instance: part.Labels[component.LabelInstance]}
				if owner != s.configMaps.owner && owner.Validate() == nil && !slices.Contains(owners, owner) {
					owners = append(owners, owner)
				}
			}
			if namespace == "" {
				break
			}
		}
	}
	return owners, nil
}

// discardFormer leaves alone an instance that enforces the component, or that has taken the component back.
func discardFormer(ctx context.Context, c *kube.Client, owner desired.Owner, record state.Record, prune bool) error {
	instances, _, err := ReadInstances(ctx, c, owner)
	if err != nil || len(instances) == 0 || instances[0].Covers(record.Key()) {
		return err
	}
	former, err := Open(ctx, watch.NewSnapshot(ctx, c), c, owner)
	if err != nil {
		return err
	}
	switch earlier := former.Records.Get(record.Key()).Latest; {
	case !record.Continues(earlier):
		return nil
	case prune:
		return former.Forget(ctx, record.Key())
	default:
		return former.Revisions.Empty(ctx, record.Key(), earlier.History)
	}
}
