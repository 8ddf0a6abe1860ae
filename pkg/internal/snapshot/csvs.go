package snapshot

import (
	"context"
	"slices"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"

	"github.com/psm-project/psm/pkg/internal/desired"
	"github.com/psm-project/psm/pkg/internal/health"
	"github.com/psm-project/psm/pkg/internal/observe"
	"github.com/psm-project/psm/pkg/internal/rollout"
	"github.com/psm-project/psm/pkg/internal/watch"
)

// versionsOf describes every CSV that the manifests or the record name.
func (r *Reader) versionsOf(s *Snapshot) (versions []desired.Version) {
	if s.Facts.Offer != nil {
		versions = append(versions, s.Facts.Offer.Version)
	}
	for _, older := range s.Offer.Older {
		versions = append(versions, older.Version())
	}
	for _, csv := range s.Facts.Record.CSVs {
		switch live, hasManifest := r.Cluster.CSVs.Get(s.Key(csv.Name)), s.Offer.Manifest(csv.Name) != nil; {
		case live == nil && !hasManifest:
			versions = append(versions, desired.Version{Name: csv.Name})
		case live != nil && !hasManifest:
			versions = append(versions, live.Version)
		case live != nil && live.Version.Replaces != "":
			versions = append(versions, desired.Version{Name: live.Version.Replaces})
		}
	}
	if !s.Offer.Wanted() {
		// Someone else's version may come to run on the objects that are left.
		for _, entry := range s.Facts.Record.History {
			versions = append(versions, desired.Version{Name: entry.CSV})
		}
	}
	return versions
}

func (r *Reader) readCSVs(ctx context.Context, s *Snapshot, near []*observe.CSV, m *Memory) *rollout.Obstacle {
	watched := r.Cluster.CSVs.State(s.Offer.Key.Namespace)
	if watched.Phase == watch.NotServed {
		return rollout.Blocked(health.PrerequisiteMissing, "the cluster does not serve ClusterServiceVersions; install OLM")
	}
	if obstacle := observe.Unusable("CSVs", watched); obstacle != nil {
		return obstacle
	}
	s.CSVsCurrent = watched.Phase == watch.Current
	for _, csv := range near {
		if s.isOfOtherComponent(csv.Name) {
			continue
		}
		csv, obstacle := r.withBody(ctx, s, csv, m)
		if obstacle != nil {
			return obstacle
		}
		if csv != nil && (!csv.Copied || s.Names(csv.Name)) {
			s.CSVs = append(s.CSVs, csv)
		}
	}
	if !s.Offer.Wanted() {
		r.addAwaitedManifests(s)
	}
	return nil
}

// withBody reads a CSV live if the informer has only a summary of it. It returns nil if the CSV is gone.
func (r *Reader) withBody(ctx context.Context, s *Snapshot, csv *observe.CSV, m *Memory) (*observe.CSV, *rollout.Obstacle) {
	if !s.Names(csv.Name) || csv.HasBody() {
		return csv, nil
	}
	if csv.Copied {
		isDue := !s.Facts.Now.Before(m.copyReadAt.Add(UnwatchedRecheck))
		if isDue {
			m.copyReadAt = s.Facts.Now
		}
		if s.RecheckAt = rollout.Earliest(s.RecheckAt, m.copyReadAt.Add(UnwatchedRecheck)); !isDue {
			return csv, nil
		}
	}
	if err := r.Cluster.CSVs.Refresh(ctx, csv.Key()); err != nil {
		return nil, rollout.Unreadable("CSV "+csv.Name, err).RetriedFor(err)
	}
	if csv = r.Cluster.CSVs.Get(csv.Key()); csv != nil && !csv.Copied && !csv.HasBody() {
		return nil, rollout.Waiting() // the CSV has been deleted, which the watch has yet to show
	}
	return csv, nil
}

func (r *Reader) addAwaitedManifests(s *Snapshot) {
	for _, manifest := range s.Components.In(s.Offer.Key.Namespace) {
		version, live := manifest.Version(), r.Cluster.CSVs.Get(manifest.Key())
		if !Succeeded(live) && slices.ContainsFunc(s.CSVs, func(csv *observe.CSV) bool { return version.Related(csv.Version) }) {
			s.AwaitedManifests = append(s.AwaitedManifests, version)
			s.RecheckAt = rollout.Earliest(s.RecheckAt, s.Facts.Now.Add(UnwatchedRecheck)) // another component's CSV does not wake this one
		}
	}
}

// Succeeded reports whether a CSV serves, and OLM has installed it.
func Succeeded(csv *observe.CSV) bool {
	return Serves(csv) && csv.Status.Phase == v1alpha1.CSVPhaseSucceeded
}

// addCSVFacts describes the live CSVs for package rollout.
func (r *Reader) addCSVFacts(s *Snapshot, m *Memory) *rollout.Obstacle {
	if key := s.Offer.Key; !slices.ContainsFunc(s.CSVs, (*observe.CSV).Subscribed) {
		r.Cluster.Subscriptions.Forget(key)
	} else if r.Cluster.Subscriptions.Track(key); r.Cluster.Subscriptions.Pending(key.Namespace) {
		return rollout.Waiting()
	}
	for _, csv := range s.CSVs {
		_, recorded := r.Store.Records.Holder(csv.Key())
		// A restore of etcd can bring back a CSV that the record has dropped as gone.
		recorded = recorded || (s.IsLabelled(csv) && s.Facts.Record.LastOf(csv.Name) != nil)
		fact := rollout.CSV{
			Version: csv.Version, Phase: csv.Status.Phase, Reason: csv.Status.Reason, Terminating: csv.Status.Terminating, Copied: csv.Copied,
			Ours: recorded || s.Names(csv.Name), Instance: m.claimant(csv.Name),
		}
		if _, other := s.OtherOwner(csv); other {
			claim := m.claims[csv.Name]
			fact.Inherited = claim == nil || (!claim.standing && !claim.continued)
		}
		if csv.Subscribed() {
			fact.Subscription = r.Cluster.Subscriptions.Owner(csv)
		}
		s.Facts.CSVs = append(s.Facts.CSVs, fact)
	}
	return nil
}
