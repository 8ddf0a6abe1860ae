package reconciler

import (
	"context"
	"slices"
	"strings"

	"github.com/psm-project/psm/pkg/component"
	"github.com/psm-project/psm/pkg/internal/desired"
	"github.com/psm-project/psm/pkg/internal/health"
	"github.com/psm-project/psm/pkg/internal/observe"
	"github.com/psm-project/psm/pkg/internal/rollout"
	"github.com/psm-project/psm/pkg/internal/state"
	"github.com/psm-project/psm/pkg/internal/watch"
)

// observe fills in the scope's observation. As a rule it sends no request.
func (r *Reconciler) observe(ctx context.Context, s *scope) error {
	versions := r.versionsOf(s)
	r.trackWorkloads(s, versions)
	near := r.Cluster.CSVs.Near(s.key, versions)
	if err := r.observePause(s, versions); err != nil {
		return err
	}
	csvs := r.Cluster.CSVs.State(s.key.Namespace)
	if csvs.Phase == watch.NotServed {
		return outOfSync(health.PrerequisiteMissing, "the cluster does not serve ClusterServiceVersions; install OLM")
	}
	if err := usable("CSVs", csvs); err != nil {
		return err
	}
	for _, csv := range near {
		if other, found := s.manifests.Of(csv.Key()); found && other != s.key {
			continue
		}
		csv, err := r.completed(ctx, s, csv)
		if err != nil {
			return err
		}
		if csv != nil && (!csv.Copied || s.names(csv.Name)) {
			s.csvs = append(s.csvs, csv)
		}
	}
	return r.gatherFacts(ctx, s)
}

// versionsOf describes every CSV that the manifests or the record name.
func (r *Reconciler) versionsOf(s *scope) []desired.Version {
	var versions []desired.Version
	if s.offer != nil {
		s.facts.Offer = rollout.OfferOf(s.offer)
		versions = append(versions, s.facts.Offer.Version)
		for _, older := range s.component.Revisions[1:] {
			versions = append(versions, older.Version())
		}
	}
	for _, csv := range s.facts.Record.CSVs {
		switch live := r.Cluster.CSVs.Get(s.csvKey(csv.Name)); {
		case live == nil && s.component.Revision(csv.Name) == nil:
			versions = append(versions, desired.Version{Name: csv.Name})
		case live != nil && s.component.Revision(csv.Name) == nil:
			versions = append(versions, live.Version)
		case live != nil && live.Version.Replaces != "":
			versions = append(versions, desired.Version{Name: live.Version.Replaces})
		}
	}
	if !s.wanted() {
		// Someone else's version may come to run on the objects that are left.
		for _, entry := range s.facts.Record.History {
			versions = append(versions, desired.Version{Name: entry.CSV})
		}
	}
	return versions
}

func (r *Reconciler) trackWorkloads(s *scope, versions []desired.Version) {
	var names []string
	for _, v := range versions {
		names = append(names, v.Deployments...)
	}
	if s.offer != nil {
		names = append(names, s.offer.CSV.Labels[component.LabelLoadBalancer])
	}
	r.Cluster.Workloads.Track(s.key, names)
}

// names reports whether the manifests or the record have a CSV.
func (s *scope) names(csv string) bool {
	return s.component.Revision(csv) != nil || s.facts.Record.CSV(csv) != nil
}

// observePause takes a pause of any of the component's names for one of the whole component.
func (r *Reconciler) observePause(s *scope, versions []desired.Version) error {
	pauses := r.Store.Pauses.State()
	if pauses.Phase == watch.Retrying {
		return errWaiting // a pause may have begun meanwhile
	}
	if err := usable("ConfigMap "+state.PausesName, pauses); err != nil {
		return err
	}
	names := []string{s.key.Name}
	for _, v := range versions {
		if s.names(v.Name) {
			names = append(names, v.Name)
		}
	}
	for _, name := range names {
		if other, found := s.manifests.Of(s.csvKey(name)); found && other != s.key {
			continue
		}
		if pause := r.Store.Pauses.Of(s.csvKey(name), s.now); pause != nil && (s.pause == nil || pause.Until.After(s.pause.Until)) {
			s.pause, s.held = pause, true
			s.recheckAt(pause.Until)
		}
	}
	return nil
}

// completed reads a CSV live if the informer cannot tell enough of it. It returns nil if that is gone.
func (r *Reconciler) completed(ctx context.Context, s *scope, csv *observe.CSV) (*observe.CSV, error) {
	switch {
	case !s.names(csv.Name) || csv.HasBody():
		return csv, nil
	case csv.Copied && s.now.Before(s.memory.copyReadAt.Add(unwatchedRecheck)):
		s.recheckAt(s.memory.copyReadAt.Add(unwatchedRecheck))
		return csv, nil
	case csv.Copied:
		s.memory.copyReadAt = s.now
		s.recheckAt(s.now.Add(unwatchedRecheck))
	}
	if err := r.Cluster.CSVs.Refresh(ctx, csv.Key()); err != nil {
		return nil, &outOfSyncError{health.Unknown(health.ClusterUnreadable, "cannot read CSV "+csv.Name+": "+err.Error()), err}
	}
	if csv = r.Cluster.CSVs.Get(csv.Key()); csv != nil && !csv.Copied && !csv.HasBody() {
		return nil, errWaiting // it has been deleted, which the watch has yet to show
	}
	return csv, nil
}

func (r *Reconciler) gatherFacts(ctx context.Context, s *scope) error {
	if slices.ContainsFunc(s.csvs, (*observe.CSV).Subscribed) {
		r.Cluster.Subscriptions.Track(s.key)
		if r.Cluster.Subscriptions.Pending(s.key.Namespace) {
			return errWaiting
		}
	} else {
		r.Cluster.Subscriptions.Forget(s.key)
	}
	if err := r.observeClaims(ctx, s); err != nil {
		return err
	}
	for _, csv := range s.csvs {
		_, recorded := r.Store.Records.Holder(csv.Key())
		// A restore of etcd can bring back a CSV that the record has dropped as gone.
		recorded = recorded || (isLabelledBy(csv, r.Owner) && s.facts.Record.LastOf(csv.Name) != nil)
		fact := rollout.CSV{
			Version: csv.Version, Phase: csv.Status.Phase, Reason: csv.Status.Reason, Terminating: csv.Status.Terminating, Copied: csv.Copied,
			Ours: recorded || s.names(csv.Name), Instance: s.claimant(csv.Name),
		}
		if _, other := r.otherOwner(csv); other {
			claim := s.memory.claims[csv.Name]
			fact.Inherited = claim == nil || (!claim.standing && !claim.continued)
		}
		if csv.Subscribed() {
			fact.Subscription = r.Cluster.Subscriptions.Owner(csv)
		}
		s.facts.CSVs = append(s.facts.CSVs, fact)
	}
	if target := s.target(); target != nil {
		s.facts.SourcesIncomplete = s.manifests.SourcesIncomplete(target.Source)
	} else {
		s.facts.SourcesIncomplete = s.manifests.SourcesIncomplete(s.source())
	}
	return nil
}

func (r *Reconciler) checkPrerequisites(revision *desired.Revision) error {
	var missing []string
	r.Cluster.Prerequisites.Follow(revision.Prerequisites)
	for _, prerequisite := range revision.Prerequisites {
		name := prerequisite.Kind + " " + prerequisite.Name
		exists, state := r.Cluster.Prerequisites.Exists(prerequisite)
		if err := usable(name, state); err != nil {
			return err
		}
		if !exists {
			missing = append(missing, name)
		}
	}
	if len(missing) > 0 {
		return outOfSync(health.PrerequisiteMissing, "waiting for OLM's %s", strings.Join(missing, ", "))
	}
	return nil
}
