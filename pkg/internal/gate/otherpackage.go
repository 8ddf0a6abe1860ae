package gate

import (
	"cmp"
	"context"
	"slices"

	"github.com/psm-project/psm/pkg/component"
	"github.com/psm-project/psm/pkg/internal/desired"
	"github.com/psm-project/psm/pkg/internal/kube"
	"github.com/psm-project/psm/pkg/internal/rollout"
	"github.com/psm-project/psm/pkg/internal/state"
)

var _ = register(gate{stage: stageReads, check: otherPackage})

// otherPackage holds a bundle that would take the place of another package's operator, which is more often a pasted source than a decision.
func otherPackage(ctx context.Context, c *Checker, candidate *Candidate) (rollout.Check, error) {
	s, offered := candidate.Snapshot, candidate.Target.Revision
	if !candidate.isBundle() || candidate.Rollback || s.Facts.Policy.Adopt {
		return pass()
	}
	entry, installed, err := c.installed(ctx, candidate)
	if entry == nil || (err != nil && kube.IsTransient(err)) {
		return rollout.Check{}, err
	}
	name := cmp.Or(installed, &desired.Revision{}).Package
	isSame := name == offered.Package
	if name == "" {
		// A lone CSV names no package, and neither does a revision whose content is lost.
		name = desired.Stem(entry.CSV)
		live := s.Live(entry.CSV)
		isSame = slices.Contains(offered.Version().Packages(), name) || (live != nil && live.Version.Related(offered.Version()))
	}
	if isSame {
		return pass()
	}
	return refuse("the bundle is of package %s, and would replace %s of package %s; correct the source, or consent with --adopt or spec.adopt",
		offered.Package, entry.CSV, name)
}

// installed returns the revision in force, or else the revision of another component whose CSV the candidate would replace.
func (c *Checker) installed(ctx context.Context, candidate *Candidate) (*state.Revision, *desired.Revision, error) {
	s := candidate.Snapshot
	if entry := s.Facts.Record.Target(); entry != nil || candidate.Replaced == nil {
		// With the content in memory, a pass would create a deleted CSV from it just before the next revision replaces it.
		if revision := c.Store.Contents.Cached(s.Offer, entry); revision != nil || entry == nil {
			return entry, revision, nil
		}
		revision, err := c.Store.Revisions.Load(ctx, s.Offer.Key, *entry)
		return entry, revision, err
	}
	key := s.Key(candidate.Replaced.Labels[component.LabelComponent])
	entry := c.Store.Records.Get(key).Latest.LastOf(candidate.Replaced.Name)
	if entry == nil {
		return nil, nil, nil
	}
	revision, err := c.Store.Revisions.Load(ctx, key, *entry)
	return entry, revision, err
}
