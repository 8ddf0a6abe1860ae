package reconciler

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/go-logr/logr"

	"github.com/psm-project/psm/pkg/internal/desired"
	"github.com/psm-project/psm/pkg/internal/health"
	"github.com/psm-project/psm/pkg/internal/observe"
	"github.com/psm-project/psm/pkg/internal/rollout"
	"github.com/psm-project/psm/pkg/internal/state"
)

// scope is one Reconcile of one component. Its parts are filled in in their order.
type scope struct {
	key    desired.Key
	now    time.Time
	log    logr.Logger
	memory *memory

	wish
	observation
	decision
	findings
}

// wish is what the manifests ask of a component.
type wish struct {
	manifests *desired.Components
	// component is nil if no manifest is for it, and offer, its newest revision, also if its bundle has never been read.
	component *desired.Component
	offer     *desired.Revision
	// unseen is set when there is no offer because a source cannot be read, or not yet.
	unseen health.Condition
	// bundle is set when the component has one status, whatever its CSV is called.
	bundle bool
}

// observation is what the cluster has of a component.
type observation struct {
	pause *state.Pause
	// held is set when psm may write nothing for it.
	held bool
	// csvs has the live ones that may be versions of it. facts has them too, as package rollout takes them.
	csvs  []*observe.CSV
	facts rollout.Facts
}

// decision is what is to be done.
type decision struct {
	// revision is the one in force, or nil.
	revision *desired.Revision
	plan     rollout.Plan
	// refusal says why the offer is not in force, or why a rollback does not start.
	refusal health.Condition
	// recording is set while another revision's record is on its way to the cluster.
	recording bool
}

// findings is what came of it.
type findings struct {
	// drift has the differences that psm has left.
	drift []string
	// notes has what is worth saying of a component that is in sync.
	notes []string
	// rival is the writer that psm is backing off from, and contested what that keeps changing.
	rival, contested string
	// others has InSync for each status but the subject's. It is nil until those have been looked at.
	others map[string]health.Condition
	// undecided is set when the last condition stands.
	undecided bool
	// reports starts as the last Reconcile left it.
	reports   map[string]*csvReport
	forgotten bool
	recheck   time.Time
}

// newScope returns nil for a key that is not to be reconciled.
func (r *Reconciler) newScope(ctx context.Context, key desired.Key) *scope {
	manifests := r.Components()
	if manifests == nil || (r.Only && manifests.Component(key) == nil) {
		return nil
	}
	s := &scope{key: key, now: time.Now(), log: logr.FromContextOrDiscard(ctx), memory: r.memories.of(key)}
	s.manifests, s.component = manifests, manifests.Component(key)
	s.offer, s.facts.Record, s.held = s.component.Newest(), r.Store.Records.Get(key).Latest, r.Prune.Observe
	s.reports = map[string]*csvReport{}
	for _, row := range r.Store.Statuses.Of(key).Rows() {
		report := &csvReport{Row: row, Applied: s.memory.observed[row.Name]}
		if entry := s.facts.Record.CSV(row.Name); entry != nil {
			report.UID, report.Applied, report.Permanent = entry.Enforced.UID, cmp.Or(report.Applied, entry.Enforced.Applied), entry.Permanent
		}
		s.reports[row.Name] = report
	}
	switch target := s.target(); {
	case s.offer != nil:
		s.bundle = s.offer.Bundle != nil
	default:
		s.bundle, s.unseen = s.component != nil || (target != nil && target.Bundle), s.unseenSource()
	}
	return s
}

// wanted reports whether the manifests have the component, or may have.
func (s *scope) wanted() bool { return s.offer != nil || s.unseen != (health.Condition{}) }

// source is where the component's manifest is, or was last.
func (s *scope) source() string {
	switch target := s.target(); {
	case s.offer != nil:
		return s.offer.Source
	case s.component != nil:
		return s.component.Unloaded
	case target != nil:
		return cmp.Or(s.facts.Record.Source, target.Source)
	case len(s.reports) > 0:
		return s.reports[s.subject()].Source
	}
	return ""
}

func (s *scope) unseenSource() health.Condition {
	source, target := s.source(), s.target()
	// The image that failed may be the same bundle under a new tag. Only a pull can tell.
	anyImage := target != nil && target.Image != "" && (s.manifests.AnyPending() || s.manifests.Unreachable())
	switch fault := s.manifests.SourceError(source); {
	case fault != "":
		return health.No(health.ManifestInvalid, fault)
	case s.manifests.Pending(source) || s.component != nil:
		return health.No(health.Applying, source+" is still being read")
	case anyImage && s.manifests.AnyPending():
		return health.No(health.Applying, s.manifests.SourcesIncomplete(source))
	case anyImage:
		return health.No(health.ManifestInvalid, s.manifests.SourcesIncomplete(source))
	}
	return health.Condition{}
}

// target is the history's entry for the revision in force, or nil.
func (s *scope) target() *state.Revision { return s.facts.Record.Target() }

// subject is the name of the CSV that stands for the component.
func (s *scope) subject() string {
	switch target := s.target(); {
	case target != nil:
		return target.CSV
	case s.offer != nil:
		return s.offer.CSV.Name
	case len(s.reports) == 0:
		return s.key.Name
	}
	return slices.MaxFunc(slices.Sorted(maps.Keys(s.reports)), func(a, b string) int {
		return cmp.Compare(len(s.reports[b].ReplacedBy), len(s.reports[a].ReplacedBy))
	})
}

func (s *scope) csvKey(name string) desired.Key {
	return desired.Key{Namespace: s.key.Namespace, Name: name}
}

// live returns a CSV as it was when the Reconcile began, or nil.
func (s *scope) live(name string) *observe.CSV {
	if at := slices.IndexFunc(s.csvs, func(csv *observe.CSV) bool { return csv.Name == name }); at >= 0 {
		return s.csvs[at]
	}
	return nil
}

func (s *scope) subjectReport() *csvReport { return s.report(s.subject()) }

// report returns the status under a CSV's name. A bundle's follows it from one CSV to the next.
func (s *scope) report(name string) *csvReport {
	if s.bundle && s.reports[name] == nil && len(s.reports) > 0 {
		previous := s.reports[slices.Max(slices.Collect(maps.Keys(s.reports)))]
		previous.Applied, previous.UID, previous.Revision, previous.Installs = "", "", "", nil
		s.reports = map[string]*csvReport{name: previous}
	}
	report := entryOf(&s.reports, name)
	report.Namespace, report.Name = s.key.Namespace, name
	return report
}

// recheckAt has the component reconciled again by then, unless that is the zero time.
func (s *scope) recheckAt(at time.Time) {
	if !at.IsZero() && (s.recheck.IsZero() || at.Before(s.recheck)) {
		s.recheck = at
	}
}
