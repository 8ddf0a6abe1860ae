package reconciler

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/psm-project/psm/pkg/internal/apply"
	"github.com/psm-project/psm/pkg/internal/desired"
	"github.com/psm-project/psm/pkg/internal/event"
	"github.com/psm-project/psm/pkg/internal/health"
	"github.com/psm-project/psm/pkg/internal/kube"
	"github.com/psm-project/psm/pkg/internal/observe"
	"github.com/psm-project/psm/pkg/internal/prune"
	"github.com/psm-project/psm/pkg/internal/state"
	"github.com/psm-project/psm/pkg/internal/watch"
)

const notInManifests = "no longer in the manifests; "

// retireComponent deals with one that has no manifest: first its CSVs, then their objects, then its record.
func (r *Reconciler) retireComponent(ctx context.Context, s *scope) error {
	if len(s.facts.Record.CSVs)+len(s.facts.Record.Inventory) == 0 {
		return r.forget(ctx, s)
	}
	if err := r.observe(ctx, s); err != nil {
		if stop, ok := errors.AsType[*outOfSyncError](err); ok {
			return &outOfSyncError{health.No(health.NotInManifests, notInManifests+stop.Message), stop.cause}
		}
		return err
	}
	s.others = map[string]health.Condition{}
	record, doubt := s.facts.Record.Clone(), s.manifests.SourcesIncomplete(s.source())
	// What another version or instance now runs on is not psm's to remove.
	handedOver := r.isHandedOver(s)
	var fault error
	record.CSVs = slices.DeleteFunc(record.CSVs, func(entry state.CSV) bool {
		switch live := s.live(entry.Name); {
		case r.isOurs(s, live):
			fault = cmp.Or(fault, r.retireCSV(ctx, s, live))
		case entry.ReplacedBy != "" && doubt != "":
			s.others[entry.Name] = health.No(health.Replaced, "replaced by "+entry.ReplacedBy) // the file may come back
		default:
			return true
		}
		return false
	})
	if handedOver && len(record.CSVs) == 0 && doubt == "" && s.pause == nil {
		record.Inventory = nil
	}
	if len(record.CSVs) == 0 && len(record.Inventory) > 0 {
		s.others[s.subject()] = r.pruneInventory(ctx, s, &record)
	}
	if to, moved := s.manifests.MovedTo(s.key); moved && len(record.CSVs) == 0 {
		defer r.Queue.Add(to)
	}
	if len(record.CSVs)+len(record.Inventory) == 0 {
		return r.forget(ctx, s)
	}
	if !r.Prune.Observe {
		r.Store.Records.Put(record)
	}
	return fault
}

// isHandedOver reports whether a CSV that is not this component's has taken the place of one that was.
func (r *Reconciler) isHandedOver(s *scope) bool {
	record := s.facts.Record
	return slices.ContainsFunc(s.csvs, func(csv *observe.CSV) bool { return !csv.Copied && !r.isOurs(s, csv) }) ||
		slices.ContainsFunc(record.CSVs, func(entry state.CSV) bool { return entry.ReplacedBy != "" }) ||
		slices.ContainsFunc(record.History, func(entry state.Revision) bool { return s.manifests.Get(s.csvKey(entry.CSV)) != nil })
}

// isOurs needs the record as well as the labels: labels can be copied, and another instance can take a CSV over.
func (r *Reconciler) isOurs(s *scope, csv *observe.CSV) bool {
	if csv == nil || csv.Copied || !isLabelledBy(csv, r.Owner) || s.facts.Record.CSV(csv.Name) == nil {
		return false
	}
	if report := s.reports[csv.Name]; report != nil && report.UID != "" {
		return report.UID == csv.UID
	}
	return s.facts.Record.LastOf(csv.Name) != nil
}

// retireVersions deals with what a component has besides the revision in force.
func (r *Reconciler) retireVersions(ctx context.Context, s *scope) (fault error) {
	s.others = map[string]health.Condition{}
	subject := s.subject()
	delete(s.memory.retiring, subject)
	if s.offer != nil {
		for _, manifest := range s.component.Revisions[1:] {
			s.others[manifest.CSV.Name] = replacedByManifest(s, manifest.CSV.Name)
		}
	}
	for _, csv := range s.csvs {
		if csv.Name != subject && s.component.Revision(csv.Name) == nil && r.isOurs(s, csv) {
			fault = cmp.Or(fault, r.retireCSV(ctx, s, csv))
		}
	}
	delete(s.others, subject)
	record := r.Store.Records.Get(s.key).Latest
	if s.revision == nil || s.recording || s.held || record.InForce != s.facts.Record.InForce || len(s.obsolete(record)) == 0 {
		return fault
	}
	record = record.Clone()
	if left := r.pruneInventory(ctx, s, &record); s.plan.Predecessor == "" { // until then they are that one's
		s.notes = append(s.notes, left.Message)
	}
	r.Store.Records.Put(record)
	return fault
}

func replacedByManifest(s *scope, csv string) health.Condition {
	if serves(s.live(csv)) {
		return health.No(health.Replaced, "replaced by "+s.offer.CSV.Name+", and kept as it was until OLM deletes it; remove its manifest")
	}
	return health.No(health.Replaced, "replaced by "+s.offer.CSV.Name+", so psm no longer writes or creates it; remove its manifest")
}

// retireCSV deletes a CSV that has no manifest, if psm was told to and nothing speaks against it.
func (r *Reconciler) retireCSV(ctx context.Context, s *scope, csv *observe.CSV) error {
	status, due := r.decideRetirement(s, csv.Name, r.retireeOf(s, csv))
	s.others[csv.Name] = health.No(health.NotInManifests, notInManifests+status)
	if !due {
		return nil
	}
	err := apply.Remover{Client: r.Cluster.Client, Record: s.facts.Record}.RetainCRDs(ctx, s.obsolete(s.facts.Record), apply.KeepWebhook)
	if err == nil {
		err = r.Cluster.Client.DeleteUnchanged(ctx, kube.CSVKind, csv)
	}
	switch {
	case errors.Is(err, apply.ErrStale) || kube.IsStale(err) || apierrors.IsNotFound(err):
		return apply.ErrStale
	case err != nil:
		s.others[csv.Name] = health.No(health.NotInManifests, notInManifests+err.Error())
		s.recheckAt(s.now.Add(unwatchedRecheck))
		return nil
	}
	r.Deletions.WithLabelValues(kube.CSVKind.Kind).Inc()
	s.log.Info("Deleted the CSV, because its manifest is gone", "csv", csv.Key().String(), "source", s.sourceOf(csv.Name))
	r.Events.Normal(csv.Key(), csv.UID, event.Retired, "Deleted, because its manifest is gone: "+s.sourceOf(csv.Name))
	return nil
}

// sourceOf is where a CSV's manifest was last.
func (s *scope) sourceOf(csv string) string {
	if entry := s.facts.Record.LastOf(csv); entry != nil {
		return entry.Source
	}
	return s.source()
}

func (r *Reconciler) retireeOf(s *scope, csv *observe.CSV) prune.DeletionCandidate {
	source := s.sourceOf(csv.Name)
	candidate := prune.DeletionCandidate{
		Namespace: csv.Namespace, SourcesIncomplete: cmp.Or(s.manifests.SourcesIncomplete(s.source()), s.manifests.SourcesIncomplete(source)),
		Paused: s.pause != nil, Terminating: csv.Status.Terminating,
		Permanent:   source == desired.EmbeddedSource || (s.reports[csv.Name] != nil && s.reports[csv.Name].Permanent),
		OnlyVersion: r.isOnlyVersion(s, csv),
		BeingReplaced: csv.Status.Phase == v1alpha1.CSVPhaseDeleting ||
			slices.ContainsFunc(s.csvs, func(other *observe.CSV) bool { return other != csv && other.Version.Replaces == csv.Name }),
	}
	if to, moved := s.manifests.MovedTo(s.key); moved {
		candidate.SourcesIncomplete = fmt.Sprintf("%s now names the namespace %s, and psm moves no operator; if that is meant, delete the CSV yourself", source, to.Namespace)
	}
	return candidate
}

// isOnlyVersion reports whether the manifests still have the operator, in a version that has not succeeded.
func (r *Reconciler) isOnlyVersion(s *scope, csv *observe.CSV) bool {
	succeeded := func(name string) bool {
		live := r.Cluster.CSVs.Get(s.csvKey(name))
		return serves(live) && live.Status.Phase == v1alpha1.CSVPhaseSucceeded
	}
	if s.wanted() {
		return !succeeded(s.subject())
	}
	only := slices.ContainsFunc(s.manifests.In(csv.Namespace), func(manifest *desired.Revision) bool {
		return manifest.Version().Related(csv.Version) && !succeeded(manifest.CSV.Name)
	})
	if only {
		s.recheckAt(s.now.Add(unwatchedRecheck)) // that version is another component's, whose changes do not wake this one
	}
	return only
}

// decideRetirement keeps the clock of a candidate. It returns what is to become of it, and whether that is to be done now.
func (r *Reconciler) decideRetirement(s *scope, name string, candidate prune.DeletionCandidate) (status string, due bool) {
	candidate.Since = s.memory.retiring[name]
	decision := candidate.Decide(r.Prune, s.now)
	if decision.KeepReason != "" {
		delete(s.memory.retiring, name)
		return decision.KeepReason, false
	}
	if candidate.Since.IsZero() {
		if s.memory.retiring == nil {
			s.memory.retiring = map[string]time.Time{}
		}
		s.memory.retiring[name] = s.now
	}
	status = "psm deletes it at " + decision.Due.UTC().Format(time.RFC3339)
	if s.now.Before(decision.Due) {
		s.recheckAt(decision.Due)
		return status, false
	}
	// Behind a failing watch, a successor may have appeared unseen.
	return status, r.Cluster.CSVs.State(s.key.Namespace).Phase == watch.Current && r.Store.ReadOnly() == nil
}

// forget removes what is stored and remembered of a component.
func (r *Reconciler) forget(ctx context.Context, s *scope) error {
	if history := s.facts.Record.History; !r.Prune.Observe && len(history) > 0 {
		discard := r.Store.Revisions.Empty
		if r.Prune.Prune {
			discard = r.Store.Revisions.Delete
		}
		if err := discard(ctx, s.key, history); err != nil {
			s.log.Error(err, "Left stored revisions behind", "component", s.key.String())
		}
	}
	if !r.Prune.Observe {
		r.Store.Records.Delete(s.key)
	}
	r.Cluster.forget(s.key)
	r.memories.forget(s.key)
	s.forgotten, s.recheck = true, time.Time{}
	return nil
}
