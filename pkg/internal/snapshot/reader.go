package snapshot

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"

	"github.com/psm-project/psm/pkg/component"
	"github.com/psm-project/psm/pkg/internal/desired"
	"github.com/psm-project/psm/pkg/internal/health"
	"github.com/psm-project/psm/pkg/internal/kube"
	"github.com/psm-project/psm/pkg/internal/observe"
	"github.com/psm-project/psm/pkg/internal/rollout"
	"github.com/psm-project/psm/pkg/internal/state"
	"github.com/psm-project/psm/pkg/internal/store"
	"github.com/psm-project/psm/pkg/internal/watch"
)

// Reader takes snapshots. As a rule it sends no request.
type Reader struct {
	Options Options
	Client  *kube.Client
	Cluster *observe.Cluster
	Store   *store.Store
	// Dependencies returns the zero Condition until a component's requirements have been resolved.
	Dependencies func(desired.Key) health.Condition
}

// Memory is what one snapshot of a component leaves for the next. The zero value is ready.
type Memory struct {
	claims map[string]*claim
	// copyReadAt is the last live read of OLM's copy of a CSV, which no watch follows.
	copyReadAt time.Time
	health     healthMemory
	// replayed is what the API server has told of a deletion that psm did not watch, or nil.
	replayed *desired.Lifetime
	offer    offerMemory
}

// Read takes a snapshot, and has the component woken when that would change.
func (r *Reader) Read(ctx context.Context, components *desired.Components, offer desired.Offer, timers rollout.Timers, now time.Time, m *Memory) *Snapshot {
	entry := r.Store.Records.Get(offer.Key)
	s := &Snapshot{Options: &r.Options, Offer: offer, Components: components, Prune: r.Options.Prune, Timers: timers, LastStatus: r.Store.Statuses.Of(offer.Key)}
	s.Facts = rollout.Facts{
		Now: now, Record: entry.Latest, Storage: rollout.Storage{Record: entry.Stored, Err: entry.Err, ReadOnly: r.Store.ReadOnly() != nil},
		Following: offer.Following, Removed: !offer.Wanted(), WritesSuspended: r.Options.Prune.Observe && !r.Options.DryRun,
	}
	if offer.Revision != nil {
		s.Facts.Offer = m.offer.of(offer.Revision)
	}
	if !offer.Wanted() && len(entry.Latest.CSVs)+len(entry.Latest.Inventory) == 0 {
		return s
	}
	if !offer.Wanted() && entry.Latest.Lifetime != nil {
		s.Facts.Obstacle = r.readDeletion(ctx, s, m)
	} else {
		m.replayed = nil
	}
	s.Facts.Obstacle = cmp.Or(s.Facts.Obstacle, r.readCluster(ctx, s, m), r.readUptime(s))
	if s.objectIsGone && s.Facts.Obstacle == nil {
		s.Facts.Obstacle = r.readHeir(ctx, s)
	}
	r.addPolicy(s)
	if !r.Options.DryRun && offer.Wanted() {
		r.assess(s, &m.health)
	} else {
		r.trackHealth(s, nil)
	}
	if s.Facts.Obstacle == nil && offer.Wanted() {
		s.Facts.Obstacle = m.offerObstacle(s)
	}
	return s
}

func (r *Reader) addPolicy(s *Snapshot) {
	s.Facts.Policy = r.Options.Rollout
	switch spec := s.Offer.Spec; {
	case spec != nil && spec.Object != nil:
		s.Facts.Lifetime = &spec.Object.Lifetime
	case spec == nil && s.Offer.Revision == nil:
		s.Facts.Lifetime = s.Facts.Record.Lifetime // nothing can be read, so nothing has changed
	}
	if spec := s.Offer.Spec; spec != nil {
		s.Facts.Policy = s.Facts.Policy.With(spec.Policy)
	}
	// A spec that cannot be read may say rollback: false.
	if s.Offer.IsBundle && s.Offer.Spec == nil {
		s.Facts.Policy.Rollback = false
	}
	if !s.Facts.WritesSuspended && !r.Options.DryRun {
		s.Facts.Request = r.Store.Request(s.Offer.Key)
	}
}

// offerObstacle stops at manifests from which nothing follows, not even a repair.
func (m *Memory) offerObstacle(s *Snapshot) *rollout.Obstacle {
	offer, record := s.Offer, s.Facts.Record
	switch replaced := record.CSV(s.CurrentCSV(record)); {
	case record.Takeovers != s.Facts.Storage.Record.Takeovers && s.Facts.Storage.Err == nil:
		return rollout.Waiting() // the stored record is older than the cluster
	case offer.Clash != "":
		return rollout.Blocked(health.ManifestClash, "%s", offer.Clash)
	case offer.Revision != nil && s.Live(offer.Revision.CSV.Name) == nil && m.claimant(offer.Revision.CSV.Name) != "":
		return &rollout.Obstacle{Condition: rollout.OtherInstance(m.claimant(offer.Revision.CSV.Name))}
	case offer.Revision != nil || record.Target() != nil:
		return nil
	case replaced != nil && replaced.ReplacedBy != "":
		return rollout.Blocked(health.Replaced, "replaced by %s, and its manifest cannot be read: %s", replaced.ReplacedBy, cmp.Or(offer.Fault, offer.Pending))
	case offer.Following != nil && offer.Fault != "":
		return rollout.Blocked(health.FaultReason(offer), "%s", offer.Fault)
	case offer.Fault == "":
		return rollout.Blocked(health.Applying, "%s", offer.Pending)
	}
	return rollout.Blocked(health.FaultReason(offer), "nothing is enforced until the manifest can be read: %s", offer.Fault)
}

func (r *Reader) readCluster(ctx context.Context, s *Snapshot, m *Memory) *rollout.Obstacle {
	key, versions := s.Offer.Key, r.versionsOf(s)
	var workloads []string
	for _, v := range versions {
		workloads = append(workloads, v.Deployments...)
	}
	if s.Offer.Revision != nil {
		workloads = append(workloads, s.Offer.Revision.CSV.Labels[component.LabelLoadBalancer])
	}
	r.Cluster.Workloads.Track(key, workloads)
	near := r.Cluster.CSVs.Near(key, versions)
	if obstacle := r.readPause(s, versions); obstacle != nil {
		return obstacle
	}
	if obstacle := r.readCSVs(ctx, s, near, m); obstacle != nil {
		return obstacle
	}
	if obstacle := r.readClaims(ctx, s, m); obstacle != nil {
		return obstacle
	}
	return r.addCSVFacts(s, m)
}

// readPause takes a pause of any of the component's names for a pause of the whole component.
func (r *Reader) readPause(s *Snapshot, versions []desired.Version) *rollout.Obstacle {
	pauses := r.Store.Pauses.State()
	if pauses.Phase == watch.Retrying {
		return rollout.Waiting() // a pause may have begun meanwhile
	}
	if obstacle := observe.Unusable("ConfigMap "+state.PausesName, pauses); obstacle != nil {
		return obstacle
	}
	names := []string{s.Offer.Key.Name}
	for _, v := range versions {
		if s.Names(v.Name) {
			names = append(names, v.Name)
		}
	}
	for _, name := range names {
		pause := r.Store.Pauses.Of(s.Key(name), s.Facts.Now)
		if pause != nil && !s.isOfOtherComponent(name) && (s.Pause == nil || pause.Until.After(s.Pause.Until)) {
			s.Pause, s.Facts.WritesSuspended, s.RecheckAt = pause, !r.Options.DryRun, pause.Until
		}
	}
	return nil
}

func (s *Snapshot) isOfOtherComponent(csv string) bool {
	other, found := s.Components.Of(s.Key(csv))
	return found && other != s.Offer.Key
}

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
	// OLM labels a CSV some time after a Subscription has taken it, which is too late for a CSV that psm may delete.
	mayBeSubscribed := func(csv *observe.CSV) bool {
		return s.Offer.IsBundle || csv.Subscribed() || (s.Prune.Prune && s.IsLabelled(csv) && s.Offer.Manifest(csv.Name) == nil)
	}
	if key := s.Offer.Key; !s.Offer.IsBundle && !slices.ContainsFunc(s.CSVs, mayBeSubscribed) {
		r.Cluster.Subscriptions.Forget(key)
	} else if r.Cluster.Subscriptions.Track(key); r.Cluster.Subscriptions.Pending(key.Namespace) {
		return rollout.Waiting()
	} else {
		s.Subscriptions = r.Cluster.Subscriptions.In(key.Namespace)
	}
	for _, csv := range s.CSVs {
		_, recorded := r.Store.Records.Holder(csv.Key())
		// A restore of etcd can bring back a CSV that the record has dropped as gone.
		recorded = recorded || (s.IsLabelled(csv) && s.Facts.Record.LastOf(csv.Name) != nil)
		fact := rollout.CSV{
			Version: csv.Version, Phase: csv.Status.Phase, Reason: csv.Status.Reason, Terminating: csv.Status.Terminating, Copied: csv.Copied,
			Ours: recorded || s.Names(csv.Name) || s.isLeftByObject(csv), Instance: m.claimant(csv.Name),
		}
		if _, other := s.OtherOwner(csv); other {
			claim := m.claims[csv.Name]
			fact.Inherited = claim == nil || (!claim.standing && !claim.continued)
		}
		if mayBeSubscribed(csv) {
			fact.Subscription = r.Cluster.Subscriptions.Owner(csv)
		}
		s.Facts.CSVs = append(s.Facts.CSVs, fact)
	}
	return nil
}
