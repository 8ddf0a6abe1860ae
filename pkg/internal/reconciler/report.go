package reconciler

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/psm-project/psm/pkg/internal/health"
	"github.com/psm-project/psm/pkg/internal/state"
	"github.com/psm-project/psm/pkg/internal/text"
)

// csvReport is a CSV's status with the fields that its record keeps.
type csvReport struct {
	state.Row
	UID       types.UID
	Applied   string
	Permanent bool
}

// report turns what a Reconcile found into the component's statuses. It sends no request.
func (r *Reconciler) report(s *scope, err error) {
	conditions := r.conditions(s, err)
	if conditions == nil {
		return
	}
	if !s.forgotten {
		r.trackHealth(s)
	}
	names := slices.Sorted(maps.Keys(conditions))
	observations := make([]*health.Observation, len(names))
	var suspects []types.UID
	for i, name := range names {
		observations[i] = r.observeHealth(s, s.report(name), conditions[name])
		suspects = append(suspects, observations[i].Suspects()...)
	}
	r.Cluster.Warnings.Track(s.key, suspects)
	var reports []csvReport
	for i, name := range names {
		r.assess(s, s.report(name), observations[i])
		reports = append(reports, *s.report(name))
	}
	r.publish(s, reports)
}

// conditions returns InSync for each status that the component is to have, or nil if those are to stay as they are.
func (r *Reconciler) conditions(s *scope, err error) map[string]health.Condition {
	conditions := map[string]health.Condition{}
	if s.forgotten {
		return conditions
	}
	maps.Copy(conditions, s.others)
	if s.others == nil {
		for name, report := range s.reports {
			if condition := health.ConditionOf(report.Conditions, health.InSync); !condition.Reason.Enforced() {
				conditions[name] = condition
			}
		}
	}
	if s.wanted() || s.others == nil {
		condition := r.syncVerdict(s, err)
		if condition == (health.Condition{}) || (s.recording && s.revision == nil) {
			return nil
		}
		r.logVerdict(s, condition)
		s.memory.condition, conditions[s.subject()] = condition, condition
		if s.offer != nil && s.offer.CSV.Name != s.subject() && !s.recording {
			conditions[s.offer.CSV.Name] = cmp.Or(s.refusal, offerVerdict(s), health.No(health.Applying, "waiting for "+s.subject()))
		}
	}
	if s.bundle && len(conditions) > 0 {
		return map[string]health.Condition{s.subject(): cmp.Or(conditions[s.subject()], conditions[slices.Max(slices.Collect(maps.Keys(conditions)))])}
	}
	return conditions
}

func (r *Reconciler) logVerdict(s *scope, condition health.Condition) {
	if condition != s.memory.condition && condition.Status != metav1.ConditionTrue {
		s.log.Info("The CSV is not in sync", "csv", s.csvKey(s.subject()).String(), "reason", condition.Reason, "detail", condition.Message)
	}
}

// assess brings one status up to date.
func (r *Reconciler) assess(s *scope, report *csvReport, o *health.Observation) {
	if suspects := o.Suspects(); len(suspects) > 0 {
		o.Events, o.Unread.Events = r.Cluster.Warnings.About(s.key.Namespace, suspects)
	}
	assessment := health.Assess(o, s.now, r.DegradedAfter)
	if assessment.Recheck > 0 {
		s.recheckAt(s.now.Add(assessment.Recheck))
	}
	r.announceTransitions(s, report, assessment.Conditions)
	report.Conditions, report.HealthMemory, report.Assessed = assessment.Conditions, assessment.HealthMemory, !o.Unread.WorkloadsPending
	r.describe(s, report, o.Sync)
	if s.revision != nil && report.Name == s.subject() && report.Assessed && r.noteHealth(s, report, report.Conditions) {
		if s.target().Outcome == state.RollingOut || len(s.obsolete(s.facts.Record)) > 0 {
			s.recheckAt(s.now) // for the record to take it in
		}
	}
}

// describe fills in all but the conditions.
func (r *Reconciler) describe(s *scope, report *csvReport, sync health.Condition) {
	report.Component, report.Bundle, report.PauseID, report.Phase, report.Rival = s.key.Name, s.bundle, "", "", ""
	if s.pause != nil {
		report.PauseID = s.pause.ID
	}
	if s.offer == nil {
		report.Offered = ""
	} else if !s.undecided {
		report.Offered = s.offer.Digest() // beside an earlier condition, it would pass for refused
	}
	if report.Name == s.subject() {
		report.Rival = s.rival
	}
	live := r.Cluster.CSVs.Get(report.Key())
	if live != nil && !live.Copied {
		report.Phase, report.Version = string(live.Status.Phase), live.Version.Number
	} else if report.Name != s.subject() || !sync.Reason.Enforced() {
		report.Applied, report.UID, report.Revision = "", "", "" // creating it again would be no repair
	}
	if manifest := s.manifestOf(report.Name); manifest != nil {
		report.Source, report.Version = text.Line(manifest.Source, state.MaxMessage), manifest.CSV.Spec.Version.String()
		report.Permanent, report.Image = report.Permanent || manifest.Permanent, ""
		if manifest.Bundle != nil {
			report.Image = manifest.Bundle.Image
		}
	} else if report.Source == "" {
		report.Source = text.Line(s.source(), state.MaxMessage)
	}
	report.ReplacedBy = r.successorOf(s, report, sync)
}

func (r *Reconciler) successorOf(s *scope, report *csvReport, sync health.Condition) string {
	if entry := r.Store.Records.Get(s.key).Latest.CSV(report.Name); entry != nil && entry.ReplacedBy != "" {
		return entry.ReplacedBy
	}
	switch {
	case sync.Reason != health.Replaced:
		return ""
	case s.offer != nil && s.offer.CSV.Name != report.Name:
		return s.offer.CSV.Name
	}
	return cmp.Or(s.plan.Successor, report.ReplacedBy)
}

func (r *Reconciler) announceTransitions(s *scope, report *csvReport, conditions []metav1.Condition) {
	for _, c := range conditions {
		if old := meta.FindStatusCondition(report.Conditions, c.Type); old == nil || old.Status == c.Status {
			continue
		}
		s.log.Info("A condition changed", "csv", report.Key().String(), "condition", c.Type, "status", c.Status, "reason", c.Reason, "detail", c.Message)
		record := r.Events.Normal
		// A successor is not available until it has taken over, which is no cause for alarm.
		takingOver := s.plan.Predecessor != "" && slices.Contains([]health.Reason{health.NotSeenByOLM, health.Installing}, health.Reason(c.Reason))
		if health.Troubled(c) && !takingOver && health.Reason(c.Reason) != health.Applying {
			record = r.Events.Warning
		}
		message := strings.TrimSuffix(fmt.Sprintf("%s is now %s (%s): %s", c.Type, c.Status, c.Reason, c.Message), ": ")
		record(report.Key(), r.uidOf(s, report.Name), c.Type+"Changed", message)
	}
}

func (r *Reconciler) publish(s *scope, reports []csvReport) {
	status := state.Status{Namespace: s.key.Namespace, Name: s.key.Name, Bundle: s.bundle, Assessed: true}
	record := r.Store.Records.Get(s.key).Latest.Clone()
	s.memory.observed = map[string]string{}
	for _, report := range reports {
		status.Offered, status.PauseID, status.Assessed = cmp.Or(status.Offered, report.Offered), report.PauseID, status.Assessed && report.Assessed
		status.CSVs = append(status.CSVs, report.CSVStatus)
		if entry := record.CSV(report.Name); entry == nil || r.Prune.Observe {
			s.memory.observed[report.Name] = report.Applied
		} else {
			entry.Permanent, entry.Enforced = report.Permanent, state.Enforced{UID: report.UID, Applied: report.Applied, Revision: report.Revision}
		}
	}
	r.Store.Records.Put(record)
	previous := r.Store.Statuses.Of(s.key).Rows()
	r.Store.Statuses.Set(status)
	for _, old := range previous {
		kept := slices.ContainsFunc(reports, func(now csvReport) bool { return now.Name == old.Name && health.Enforces(now.Row) })
		if !kept && health.Enforces(old) {
			r.Listener.Released(old.Key())
		}
	}
	switch {
	case s.forgotten && len(previous) > 0:
		r.Listener.Forgotten()
	case r.Listener.Judged != nil && status.Assessed:
		r.Listener.Judged(status)
	}
}
