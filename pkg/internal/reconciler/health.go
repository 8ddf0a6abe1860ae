package reconciler

import (
	"cmp"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/psm-project/psm/pkg/component"
	"github.com/psm-project/psm/pkg/internal/desired"
	"github.com/psm-project/psm/pkg/internal/health"
	"github.com/psm-project/psm/pkg/internal/observe"
	"github.com/psm-project/psm/pkg/internal/resolve"
	"github.com/psm-project/psm/pkg/internal/rollout"
	"github.com/psm-project/psm/pkg/internal/state"
	"github.com/psm-project/psm/pkg/internal/text"
	"github.com/psm-project/psm/pkg/internal/watch"
)

// trackHealth has the component woken by whatever its health rests on.
func (r *Reconciler) trackHealth(s *scope) {
	var deployments, crds, services []string
	for _, csv := range s.csvs {
		if s.names(csv.Name) {
			deployments, services = append(deployments, csv.Version.Deployments...), append(services, csv.Version.APIServices...)
			for _, crd := range csv.Version.CRDs {
				crds = append(crds, crd.Name)
			}
		}
	}
	if s.revision != nil {
		crds = append(crds, crdsOf(s.revision)...)
	}
	if !s.wanted() {
		deployments, crds, services = nil, nil, nil
	}
	r.Cluster.Workloads.TrackPods(s.key, deployments)
	r.Cluster.APIs.Track(s.key, crds, services)
}

// observeHealth gathers all that the informers have on a status's CSV, but for the Events.
func (r *Reconciler) observeHealth(s *scope, report *csvReport, sync health.Condition) *health.Observation {
	o := &health.Observation{Sync: sync, Pause: s.pause, Previous: health.Assessment{Conditions: report.Conditions, HealthMemory: report.HealthMemory}}
	live, manifest := r.Cluster.CSVs.Get(report.Key()), s.manifestOf(report.Name)
	o.Serving = s.wanted() && report.Name == s.plan.Predecessor && serves(live)
	if o.NoManifest = manifest == nil && (live == nil || !live.HasBody()); o.NoManifest || (!sync.Reason.Enforced() && !o.Serving) {
		return o
	}
	o.Unread.CSVs = r.Cluster.CSVs.State(s.key.Namespace).Fault()
	var wanted []*health.Wanted
	if live != nil && !live.Copied {
		o.CSV, wanted, o.LoadBalancer = &live.Status, live.Wanted(), live.Labels[component.LabelLoadBalancer]
		o.Predecessor, o.Successor = s.neighboursOf(live)
		if s.live(live.Name) != nil {
			r.Cluster.APIs.Observe(live.Version, o)
		}
	}
	if manifest != nil {
		o.LoadBalancer, o.Dependencies = manifest.CSV.Labels[component.LabelLoadBalancer], r.dependenciesOf(s, manifest)
		if wanted == nil {
			wanted = health.WantedBy(manifest.CSV)
		}
	}
	o.Advice = text.Join("; ", s.memory.prompts.fault, rollbackAdvice(s))
	r.Cluster.Workloads.Observe(s.key.Namespace, wanted, o)
	return o
}

// manifestOf returns what a CSV should be, or nil.
func (s *scope) manifestOf(csv string) *desired.Revision {
	if s.revision != nil && s.revision.CSV.Name == csv {
		return s.revision
	}
	return s.component.Revision(csv)
}

func (s *scope) neighboursOf(csv *observe.CSV) (predecessor, successor *health.CSV) {
	for _, other := range s.csvs {
		switch {
		case other.Copied || other.Name == csv.Name:
		case other.Name == csv.Version.Replaces:
			predecessor = &other.Status
		case other.Version.Replaces == csv.Name:
			successor = &other.Status
		}
	}
	return predecessor, successor
}

func (r *Reconciler) dependenciesOf(s *scope, revision *desired.Revision) health.Condition {
	if !resolve.NeedsAny(revision) {
		return health.Yes(health.NothingRequired, "")
	}
	return r.Dependencies(s.key)
}

func rollbackAdvice(s *scope) string {
	if target := s.target(); target == nil || target.Outcome != state.RollingOut || s.facts.Record.LastGood() == nil || s.facts.Policy.Rollback {
		return ""
	}
	return "to go back, run psm rollback -n " + s.key.Namespace + " " + s.key.Name
}

// measure brings the facts on the health of the revision in force up to date. It returns false while those are still being read.
func (r *Reconciler) measure(s *scope) bool {
	r.trackHealth(s)
	report := s.subjectReport()
	o := r.observeHealth(s, report, cmp.Or(s.memory.condition, health.Yes(health.AsExpected, "")))
	o.Events, o.Unread.Events = r.Cluster.Warnings.About(s.key.Namespace, o.Suspects())
	if o.Unread.WorkloadsPending {
		return false
	}
	r.noteHealth(s, report, health.Assess(o, s.now, r.DegradedAfter).Conditions)
	s.facts.Health = s.memory.health
	return true
}

// noteHealth remembers how far the revision in force has come, and reports whether that is news.
func (r *Reconciler) noteHealth(s *scope, report *csvReport, conditions []metav1.Condition) bool {
	target, before := s.target(), s.memory.health
	if target.Digest != s.memory.healthOf {
		before = rollout.Health{}
	}
	blind := slices.ContainsFunc([]string{health.InSync, health.Available, health.Progressing}, func(conditionType string) bool {
		return health.ConditionOf(conditions, conditionType).Status == metav1.ConditionUnknown
	})
	now := rollout.Health{Cause: health.Unhealthy(conditions)}
	now.Seen = !blind && r.Cluster.CSVs.State(s.key.Namespace).Phase == watch.Current && r.Cluster.Workloads.Deployments(s.key.Namespace).Phase == watch.Current
	switch {
	case report.Revision != target.Digest:
		now.Cause = cmp.Or(health.ConditionOf(conditions, health.InSync).Message, "it has not been applied")
	case now.Seen && now.Cause == "":
		now.RolledOutSince = cmp.Or(before.RolledOutSince, s.now)
	}
	s.memory.health, s.memory.healthOf = now, target.Digest
	return now.Seen != before.Seen || !now.RolledOutSince.Equal(before.RolledOutSince)
}
