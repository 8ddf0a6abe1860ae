// Package snapshot reads, once in a pass, what the informers and the stored state have on a component.
package snapshot

import (
	"cmp"
	"slices"
	"time"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/psm-project/psm/pkg/component"
	"github.com/psm-project/psm/pkg/internal/desired"
	"github.com/psm-project/psm/pkg/internal/health"
	"github.com/psm-project/psm/pkg/internal/observe"
	"github.com/psm-project/psm/pkg/internal/prune"
	"github.com/psm-project/psm/pkg/internal/rollout"
	"github.com/psm-project/psm/pkg/internal/state"
	"github.com/psm-project/psm/pkg/internal/subscription"
)

// UnwatchedRecheck is how often psm looks again at what it does not watch, such as OLM's copy of a CSV or another instance.
const UnwatchedRecheck = 10 * time.Second

// Options is what the instance was told to do.
type Options struct {
	Owner desired.Owner
	// Only has the instance leave alone every component that is not in its manifests.
	Only bool
	// ManagedOperators is set if the instance follows those objects.
	ManagedOperators bool
	// Topology is read from the cluster if it is empty.
	Topology component.Topology
	Ignore   desired.IgnoreRules
	Prune    prune.Policy
	// Rollout applies unless a spec says otherwise.
	Rollout       rollout.Policy
	DegradedAfter time.Duration
	// DryRun is for psm diff. It plans as if nothing were paused, and leaves out health and requests.
	// AnyInstance then takes the instance that a live CSV's labels name for this one.
	DryRun, AnyInstance bool
}

// Snapshot is one component at one moment. It is read-only.
type Snapshot struct {
	Options *Options
	// Offer is what the manifests ask of the component, and Components has all the manifests.
	Offer      desired.Offer
	Components *desired.Components
	// Facts has the record, the policy and the health of the revision in force.
	Facts rollout.Facts
	Pause *state.Pause
	// Prune is the instance's policy, except that a deleted ManagedOperator asks for the removal of its component.
	Prune prune.Policy
	// LetGo is set if that ManagedOperator's deletion policy was Keep, or if there is an Heir.
	LetGo bool
	// objectIsGone is set once the API server has confirmed that the component's ManagedOperator no longer exists.
	objectIsGone bool
	// Heir is the Subscription that takes over the operator of a deleted ManagedOperator, or nil.
	Heir *subscription.Subscription
	// Subscriptions has those of the namespace, for a bundle and for a CSV that a Subscription may own.
	Subscriptions []subscription.Subscription
	// CSVs has the live CSVs that may be versions of the component.
	CSVs []*observe.CSV
	// CSVsCurrent is false while their watch is failing, when a new CSV could go unseen.
	CSVsCurrent bool
	// Contested is set if another instance has labelled one of the CSVs.
	Contested bool
	// Takeover is such an instance that has stopped, and whose record psm has yet to read.
	Takeover *desired.Owner
	// AwaitedManifests has the manifests of other components that are versions of CSVs, and have not succeeded yet.
	AwaitedManifests []desired.Version
	// Health has the assessments by CSV name. It is nil if they were put off to the next pass.
	Health     map[string]health.Assessment
	LastStatus state.Status
	Timers     rollout.Timers
	RecheckAt  time.Time
}

// Key returns the key of an object in the component's namespace.
func (s *Snapshot) Key(name string) desired.Key {
	return desired.Key{Namespace: s.Offer.Key.Namespace, Name: name}
}

// Live returns one of CSVs, or nil.
func (s *Snapshot) Live(name string) *observe.CSV {
	if at := slices.IndexFunc(s.CSVs, func(csv *observe.CSV) bool { return csv.Name == name }); at >= 0 {
		return s.CSVs[at]
	}
	return nil
}

// Names reports whether the manifests or the record have a CSV.
func (s *Snapshot) Names(csv string) bool {
	return s.Offer.Manifest(csv) != nil || s.Facts.Record.CSV(csv) != nil
}

// CurrentCSV is the name of the CSV that stands for the component under a record.
func (s *Snapshot) CurrentCSV(record state.Record) string {
	switch target := record.Target(); {
	case target != nil:
		return target.CSV
	case s.Offer.Revision != nil:
		return s.Offer.Revision.CSV.Name
	case len(record.CSVs) > 0:
		return slices.MinFunc(record.CSVs, func(a, b state.CSV) int { return len(a.ReplacedBy) - len(b.ReplacedBy) }).Name
	}
	return s.Offer.Key.Name
}

// Enforced returns what psm last wrote to a CSV, or found there.
func (s *Snapshot) Enforced(csv string) state.Enforced {
	return cmp.Or(s.Facts.Record.CSV(csv), &state.CSV{}).Enforced
}

// UID returns the UID that a CSV has, or else had when it was last enforced.
func (s *Snapshot) UID(csv string) types.UID {
	if live := s.Live(csv); live != nil {
		return live.UID
	}
	return s.Enforced(csv).UID
}

// WasWhole reports whether a revision has been in the cluster with all its objects, perhaps before a restart.
func (s *Snapshot) WasWhole(revision *desired.Revision) bool {
	return s.Enforced(revision.CSV.Name).Revision == revision.Digest()
}

// LastStatusOf returns the last status of a CSV. A bundle has one status, which follows it from one CSV to the next.
func (s *Snapshot) LastStatusOf(csv string) state.CSVStatus {
	if last := s.LastStatus.CSV(csv); last != nil {
		return *last
	}
	if !s.Offer.IsBundle || len(s.LastStatus.CSVs) == 0 {
		return state.CSVStatus{Name: csv}
	}
	last := s.LastStatus.CSVs[len(s.LastStatus.CSVs)-1]
	last.Name, last.Revision, last.Installs = csv, "", nil
	return last
}

// IsLabelled reports whether a CSV exists, is not OLM's copy, and has this instance's labels.
func (s *Snapshot) IsLabelled(csv *observe.CSV) bool {
	return csv != nil && !csv.Copied && s.Options.Owner.Marks(csv.Labels)
}

// OtherOwner returns the instance that a CSV's labels name, unless that is this instance or the CSV is OLM's copy.
func (s *Snapshot) OtherOwner(csv *observe.CSV) (desired.Owner, bool) {
	if csv.Copied || s.IsLabelled(csv) {
		return desired.Owner{}, false
	}
	return desired.OwnerOf(csv.Labels)
}

// Serves reports whether a CSV exists, and is not on its way out.
func Serves(csv *observe.CSV) bool {
	return csv != nil && !csv.Copied && !csv.Status.Terminating && csv.Status.Phase != v1alpha1.CSVPhaseDeleting
}
