package snapshot

import (
	"cmp"
	"context"
	"time"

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
}

// Read takes a snapshot, and has the component woken when that would change.
func (r *Reader) Read(ctx context.Context, components *desired.Components, offer desired.Offer, timers rollout.Timers, now time.Time, m *Memory) *Snapshot {
	entry := r.Store.Records.Get(offer.Key)
	s := &Snapshot{Options: &r.Options, Offer: offer, Components: components, Timers: timers, LastStatus: r.Store.Statuses.Of(offer.Key)}
	s.Facts = rollout.Facts{
		Now: now, Record: entry.Latest, Storage: rollout.Storage{Record: entry.Stored, Err: entry.Err, ReadOnly: r.Store.ReadOnly() != nil},
		Removed: !offer.Wanted(), WritesSuspended: r.Options.Prune.Observe && !r.Options.DryRun,
	}
	if offer.Revision != nil {
		s.Facts.Offer = rollout.OfferOf(offer.Revision)
	}
	if !offer.Wanted() && len(entry.Latest.CSVs)+len(entry.Latest.Inventory) == 0 {
		return s
	}
	s.Facts.Obstacle = r.readCluster(ctx, s, m)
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
	if spec := s.Offer.Spec; spec != nil {
		s.Facts.Policy = s.Facts.Policy.With(spec.Policy)
	}
	// A spec that cannot be read may say rollback: false.
	if s.Facts.WritesSuspended || (s.Offer.IsBundle && s.Offer.Spec == nil) {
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
	case offer.Fault == "":
		return rollout.Blocked(health.Applying, "%s", offer.Pending)
	}
	return rollout.Blocked(health.ManifestInvalid, "nothing is enforced until the manifest can be read: %s", offer.Fault)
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
