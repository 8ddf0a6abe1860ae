package reconciler

import (
	"errors"
	"fmt"
	"reflect"
	"slices"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/psm-project/psm/pkg/component"
	"github.com/psm-project/psm/pkg/internal/apply"
	"github.com/psm-project/psm/pkg/internal/desired"
	"github.com/psm-project/psm/pkg/internal/drift"
	"github.com/psm-project/psm/pkg/internal/event"
	"github.com/psm-project/psm/pkg/internal/health"
	"github.com/psm-project/psm/pkg/internal/observe"
	"github.com/psm-project/psm/pkg/internal/openshift"
	"github.com/psm-project/psm/pkg/internal/platform"
	"github.com/psm-project/psm/pkg/internal/rollout"
	"github.com/psm-project/psm/pkg/internal/state"
	"github.com/psm-project/psm/pkg/internal/text"
	"github.com/psm-project/psm/pkg/internal/watch"
)

// csvInputs is all that a desired CSV follows from.
type csvInputs struct {
	revision *desired.Revision
	platform platform.Platform
	replaces string
}

type csvMemory struct {
	apply.CSVMemory
	fightMemory
	// digest is that of the CSV that inputs give.
	inputs csvInputs
	digest string
	// compared is set once this process has had the CSV in sync.
	compared bool
}

func (r *Reconciler) inputsFor(revision *desired.Revision, record state.Record) (csvInputs, error) {
	inputs := csvInputs{revision: revision, replaces: revision.CSV.Spec.Replaces}
	if entry := record.CSV(revision.CSV.Name); entry != nil && entry.Replaces != nil {
		inputs.replaces = *entry.Replaces
	}
	var err error
	inputs.platform, err = revision.Platform(r.Topology,
		func() (component.Topology, error) { return follow(r.Cluster.OpenShift.Topology) },
		func() (platform.TLS, error) { return follow(r.Cluster.OpenShift.TLS) })
	switch {
	case errors.Is(err, openshift.ErrPending):
		return inputs, errWaiting
	case err != nil:
		return inputs, unreadable("the cluster's configuration", err)
	}
	return inputs, nil
}

// follow starts the watch, since a stored revision may need a setting that no manifest does.
func follow[T any](setting *openshift.Setting[T]) (T, error) {
	setting.Follow()
	return setting.Get()
}

func (r *Reconciler) build(inputs csvInputs) (*v1alpha1.ClusterServiceVersion, error) {
	csv, err := inputs.revision.Build(inputs.platform, r.Owner.Labels())
	if err != nil {
		return nil, outOfSync(health.ManifestInvalid, "%v", err)
	}
	csv.Spec.Replaces = inputs.replaces
	return csv, nil
}

func (r *Reconciler) csvTarget(s *scope, revision *desired.Revision) (apply.CSVTarget, *csvMemory, error) {
	m, live := entryOf(&s.memory.csvs, revision.CSV.Name), s.live(revision.CSV.Name)
	inputs, err := r.inputsFor(revision, s.facts.Record)
	if err != nil {
		return apply.CSVTarget{}, nil, err
	}
	if m.inputs.revision != revision || m.inputs.replaces != inputs.replaces || !reflect.DeepEqual(m.inputs.platform, inputs.platform) {
		csv, err := r.build(inputs)
		if err != nil {
			return apply.CSVTarget{}, nil, err
		}
		m.inputs, m.digest = inputs, desired.DigestOf(csv)
	}
	return apply.CSVTarget{
		Digest: m.digest, Live: live, Ignore: r.Ignore.For(revision.Key(), s.key),
		// Where no write is certain to follow, only a dry run tells what the server changes from drift.
		Exact: s.held || (!m.compared && isLabelledBy(live, r.Owner)),
		Build: func() (*v1alpha1.ClusterServiceVersion, error) {
			csv, err := r.build(inputs)
			if err == nil && r.Prune.Observe && live != nil {
				csv = desired.WithLabelsOf(csv, live.Labels) // it never writes its own
			}
			return csv, err
		},
	}, m, nil
}

func csvDifference(s *scope, target apply.CSVTarget, d *apply.CSVDifference, m *csvMemory) rollout.Difference {
	report := s.subjectReport()
	enforced := report.UID != ""
	difference := rollout.Difference{Missing: target.Live == nil, WritesSuspended: s.held, EditedWhileSuspended: m.editedWhileHeld, Foreign: !enforced}
	switch {
	case difference.Missing:
		difference.Unchanged = enforced
	case d.Relearned:
	case report.Applied == "":
		// With its status lost, psm knows its own CSV by the labels, and a change to it by the writer.
		_, labelled := desired.OwnerOf(target.Live.Labels)
		difference.Unchanged = s.held && d.Report.Writers()[0] != drift.UnknownWriter
		difference.Foreign = difference.Foreign && (!labelled || len(s.memory.claims) > 0)
	default:
		difference.Unchanged = report.Applied == target.Digest
	}
	return difference
}

func csvChange(report *drift.Report) change {
	if report == nil {
		return change{paths: []string{"the whole CSV (deleted)"}, writers: []string{drift.UnknownWriter}}
	}
	return change{paths: report.Paths(), writers: report.Writers(), report: report}
}

// announceCSV tells of a write by what it really changed. changed is nil if it created the CSV.
func (r *Reconciler) announceCSV(s *scope, w csvWrite, changed *drift.Report) {
	revision, c := w.memory.inputs.revision, csvChange(changed)
	if changed != nil && len(changed.Changes) == 0 {
		return
	}
	csv, paths := revision.Key(), text.List(c.paths, apply.ListedPaths)
	if before := w.target.Live; before != nil && w.Write != rollout.Repair {
		report := s.subjectReport()
		report.Installs = health.BeforeChange(report.Installs, r.perhapsInstalled(before))
	}
	switch w.Write {
	case rollout.Repair:
		r.announceRepair(s, csv.Name, &w.memory.fightMemory, c)
	case rollout.Create:
		s.log.Info("Created the CSV", "csv", csv.String(), "source", revision.Source)
		r.Events.Normal(csv, r.uidOf(s, csv.Name), event.Created, "Created from "+revision.Source)
	case rollout.Adopt:
		s.log.Info("Adopted the CSV", "csv", csv.String(), "source", revision.Source, "paths", paths, "patch", c.patch())
		r.Events.Normal(csv, r.uidOf(s, csv.Name), event.Adopted, fmt.Sprintf("Took it over, and set it to %s: %s", revision.Source, paths))
	default:
		s.log.Info("Updated the CSV", "csv", csv.String(), "source", revision.Source, "paths", paths, "patch", c.patch())
		r.Events.Normal(csv, r.uidOf(s, csv.Name), event.Updated, fmt.Sprintf("Updated from %s: %s", revision.Source, paths))
	}
}

// perhapsInstalled lists the deployments of a CSV that OLM may have made a Deployment of, seen or not.
func (r *Reconciler) perhapsInstalled(csv *observe.CSV) []*health.Wanted {
	waiting := csv.Status.Phase == v1alpha1.CSVPhaseNone || csv.Status.Phase == v1alpha1.CSVPhasePending
	if !waiting || r.Cluster.Workloads.Deployments(csv.Namespace).Phase != watch.Current {
		return csv.Wanted()
	}
	return slices.DeleteFunc(slices.Clone(csv.Wanted()), func(w *health.Wanted) bool {
		return r.Cluster.Workloads.Deployment(desired.Key{Namespace: csv.Namespace, Name: w.Name}) == nil
	})
}

// noteCSVInSync is for a CSV that was found, or left, as it should be.
func (r *Reconciler) noteCSVInSync(s *scope, target apply.CSVTarget, m *csvMemory) {
	m.compared, m.editedWhileHeld = true, false
	s.noteFight(&m.fightMemory, "the CSV")
	s.recheckAt(m.RecheckAt)
	if m.ServerChanges != "" {
		s.notes = append(s.notes, "the API server changes "+m.ServerChanges)
	}
	report := s.subjectReport()
	report.Applied = target.Digest
	if !r.Prune.Observe {
		report.UID = r.uidOf(s, report.Name)
	}
}

// uidOf returns that of a CSV as it is now, or else as it was last enforced.
func (r *Reconciler) uidOf(s *scope, csv string) types.UID {
	if live := r.Cluster.CSVs.Get(s.csvKey(csv)); live != nil {
		return live.UID
	}
	if report := s.reports[csv]; report != nil {
		return report.UID
	}
	return ""
}
