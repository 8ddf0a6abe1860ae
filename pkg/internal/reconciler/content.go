package reconciler

import (
	"context"
	"maps"
	"slices"

	"github.com/psm-project/psm/pkg/internal/apply"
	"github.com/psm-project/psm/pkg/internal/crd"
	"github.com/psm-project/psm/pkg/internal/desired"
	"github.com/psm-project/psm/pkg/internal/state"
)

// revisionInForce returns the content of a record's target.
func (r *Reconciler) revisionInForce(ctx context.Context, s *scope, record state.Record) (*desired.Revision, error) {
	if newer := record.Revision(record.CRDsFrom); newer != nil {
		_, _ = r.content(ctx, s, *newer) // without it, the live CRDs still have its fields
	}
	return r.content(ctx, s, *record.Target())
}

// crdTarget says how far the rollout of a record's target has come for one of its CRDs.
func (s *scope) crdTarget(revision *desired.Revision, record state.Record, object *desired.Object) apply.CRDTarget {
	t := apply.CRDTarget{Revision: revision, Rollout: crd.Rollout{
		Good: record.Target().Outcome == state.Good, Back: record.CRDsFrom != 0, HasPrevious: len(record.History) > 1,
		AllowDataLoss: s.facts.Policy.AllowsDataLoss(revision.Digest()),
	}}
	if newer := record.Revision(record.CRDsFrom); newer != nil {
		t.Newer = s.atHand(*newer)
	}
	for _, csv := range s.csvs {
		if csv.Name != revision.CSV.Name && !csv.Copied {
			t.HasPrevious, t.OtherCSVConverts = true, t.OtherCSVConverts || slices.Contains(csv.Version.Converts, object.Name)
		}
	}
	return t
}

// content reads the cluster only for a revision that is not at hand.
func (r *Reconciler) content(ctx context.Context, s *scope, entry state.Revision) (*desired.Revision, error) {
	revision := s.atHand(entry)
	if revision == nil {
		var err error
		if revision, err = r.Store.Revisions.Load(ctx, s.key, entry); err != nil {
			return nil, err
		}
	}
	if s.memory.contents == nil {
		s.memory.contents = map[string]*desired.Revision{}
	}
	s.memory.contents[entry.Digest] = revision
	return revision, nil
}

// atHand returns a revision from the manifests or from memory, or nil.
func (s *scope) atHand(entry state.Revision) *desired.Revision {
	if manifest := s.component.Revision(entry.CSV); manifest != nil && manifest.Digest() == entry.Digest {
		return manifest
	}
	return s.memory.contents[entry.Digest]
}

// saveContent stores the revision that is in force, unless that is done, and then the offer.
// A lone CSV's can wait for a lull, as the next change saves it at the latest.
func (r *Reconciler) saveContent(ctx context.Context, s *scope, offer state.Revision) error {
	if previous := s.target(); previous != nil && s.atHand(*previous) != nil {
		if err := r.Store.Revisions.Save(ctx, s.key, *previous, s.atHand(*previous)); err != nil && s.facts.Policy.Rollback {
			return err
		}
	}
	if !s.bundle && !r.Only {
		return nil
	}
	return r.Store.Revisions.Save(ctx, s.key, offer, s.offer)
}

// keepContent has the revision in force stored if it is not, and drops from memory those that nothing uses any longer.
func (r *Reconciler) keepContent(s *scope) {
	target := s.target()
	if s.held {
		return
	}
	if s.memory.saved != target.Digest {
		s.memory.saved = target.Digest
		r.Store.Revisions.SaveLater(s.key, *target, s.atHand(*target))
	}
	if len(s.csvs) <= 1 && s.facts.Record.CRDsFrom == 0 && s.refusal.Reason == "" {
		maps.DeleteFunc(s.memory.contents, func(digest string, _ *desired.Revision) bool { return digest != target.Digest })
		maps.DeleteFunc(s.memory.csvs, func(name string, _ *csvMemory) bool { return name != target.CSV })
	}
}

// lastServed returns the history's entry for what a CSV was before it was replaced, or nil.
func lastServed(record state.Record, csv string) *state.Revision {
	if at := slices.IndexFunc(record.History, func(entry state.Revision) bool {
		return entry.CSV == csv && entry.Outcome != state.Failed && entry.Outcome != state.RolledBack
	}); at >= 0 {
		return &record.History[at]
	}
	return nil
}
