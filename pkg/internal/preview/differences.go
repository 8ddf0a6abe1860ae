package preview

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/psm-project/psm/pkg/internal/desired"
	"github.com/psm-project/psm/pkg/internal/drift"
	"github.com/psm-project/psm/pkg/internal/health"
	"github.com/psm-project/psm/pkg/internal/kube"
	"github.com/psm-project/psm/pkg/internal/plan"
	"github.com/psm-project/psm/pkg/internal/prune"
	"github.com/psm-project/psm/pkg/internal/snapshot"
)

// PendingWriter stands for the writer of a change that comes from the manifests, and not from someone's edit.
const PendingWriter = "manifests"

// Difference is one object that would be written.
type Difference struct {
	desired.Ref
	Missing bool
	// Replaces names the object whose place a missing one takes.
	Replaces string
	// Report has no Before for a missing object, unless that replaces another. It has none of a Secret's values.
	drift.Report
	// Patch turns the live object into the desired one.
	Patch []drift.Operation
	// Summary stands in for the Report of an OperatorGroup.
	Summary string
}

// IsCSV tells the CSV's from those of a bundle's other objects.
func (d Difference) IsCSV() bool { return d.GroupVersionKind() == kube.CSVKind }

// addWrites presents the plan's writes. It goes on past an object that cannot be read.
func (p *Preview) addWrites(s *snapshot.Snapshot, steps plan.Plan) error {
	for _, w := range steps.Writes {
		if w.Unverified != nil {
			p.Unverified = append(p.Unverified, dryRunError(w.Unverified))
		}
		var err error
		switch stop := w.Obstacle; {
		case stop == nil && w.IsCSV():
			err = p.addCSV(s, steps, w)
		case stop == nil && w.Phase == desired.PhaseOperatorGroup:
			p.Differences = append(p.Differences, Difference{Ref: w.Ref, Summary: w.Describe()})
		case stop == nil:
			err = p.addObject(s, steps.Revision, w)
		case w.IsCSV() || stop.Undecided || kube.IsUnreachable(stop.Err):
			err = errorOf(stop)
		case stop.Reason == health.RolloutHeld:
			p.Refusal = cmp.Or(p.Refusal, stop.Message)
		case apierrors.IsNotFound(stop.Err) && desired.IsOptional(w.Ref): // the object waits for its API
		default:
			p.Uncompared = append(p.Uncompared, errorOf(stop))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (p *Preview) addObject(s *snapshot.Snapshot, revision *desired.Revision, w plan.Write) error {
	if w.Report == nil {
		manifest, err := revision.Object(w.Ref).Manifest()
		shown := drift.Shown(manifest)
		patch := []drift.Operation{{Op: "add", Value: shown}}
		p.Differences = append(p.Differences, Difference{Ref: w.Ref, Missing: true, Report: drift.Report{After: shown}, Patch: patch})
		return err
	}
	if len(w.Report.Changes) == 0 {
		return nil
	}
	if !s.WasWhole(revision) {
		markPending(w.Report.Changes)
	}
	patch, err := w.Report.Before.Patch(w.Report.After)
	p.Differences = append(p.Differences, Difference{Ref: w.Ref, Report: *w.Report, Patch: patch})
	return err
}

func (p *Preview) addCSV(s *snapshot.Snapshot, steps plan.Plan, w plan.Write) error {
	if w.Missing {
		return p.addNewCSV(s, steps, w)
	}
	if s.Offer.Revision != nil && !w.IsDrift() {
		markPending(w.Report.Changes)
	}
	patch, err := s.Live(w.Name).Live().Patch(w.Report.After)
	p.Differences, p.Rolls = append(p.Differences, Difference{Ref: w.Ref, Report: *w.Report, Patch: patch}), rolledBy(steps.Revision, w.Paths)
	return err
}

// addNewCSV shows a CSV that replaces another as a change to the other.
func (p *Preview) addNewCSV(s *snapshot.Snapshot, steps plan.Plan, w plan.Write) (err error) {
	wanted := w.WantedCSV
	difference := Difference{Ref: w.Ref, Missing: true, Patch: []drift.Operation{{Op: "add", Value: desired.ManifestOf(wanted)}}}
	installed := s.Live(cmp.Or(steps.Step.Predecessor, s.CurrentCSV(s.Facts.Record)))
	if installed == nil || !installed.HasBody() {
		difference.After, err = drift.DocumentOf(wanted)
		p.Differences = append(p.Differences, difference)
		return err
	}
	live := installed.Live()
	report, err := live.Compare(live.Forced(wanted))
	if err != nil {
		return err
	}
	for i, change := range report.Changes {
		report.Changes[i] = drift.Change{Path: change.Path, Writer: PendingWriter}
	}
	difference.Report, difference.Replaces, p.Replaces = *report, installed.Name, installed.Name
	p.Differences = append(p.Differences, difference)
	// Every Deployment rolls, because OLM gives each pod its CSV's name in a variable.
	for _, d := range steps.Revision.Deployments() {
		if slices.Contains(installed.Version.Deployments, d.Name) {
			p.Rolls = append(p.Rolls, d.Name)
		}
	}
	return nil
}

// rolledBy returns the Deployments whose pod template the paths change. OLM copies a CSV's annotations into every one.
func rolledBy(revision *desired.Revision, paths []string) (deployments []string) {
	for _, d := range revision.Deployments() {
		template := "spec.install.spec.deployments[" + d.Name + "].spec.template"
		if slices.ContainsFunc(paths, func(path string) bool {
			return strings.HasPrefix(path, template) || strings.HasPrefix(path, "metadata.annotations")
		}) {
			deployments = append(deployments, d.Name)
		}
	}
	return deployments
}

// markPending leaves the name of anyone else who has written a field, since that edit is undone as well.
func markPending(changes []drift.Change) {
	for i, change := range changes {
		if change.Writer == drift.UnknownWriter || change.Writer == drift.FieldManager {
			changes[i] = drift.Change{Path: change.Path, Writer: PendingWriter}
		}
	}
}

var errReadOnly = errors.New("a dry run is not allowed, so only the known defaults are applied; a webhook's changes may show as drift")

func dryRunError(err error) error {
	if apierrors.IsForbidden(err) {
		return errReadOnly
	}
	return fmt.Errorf("the dry run failed, so a webhook's changes may show as drift: %w", err)
}

// pairRights shows the roles and bindings of a new CSV as changes to those of the installed one.
// Their names have the CSV's, so each upgrade would otherwise look like a grant of every right.
func (p *Previewer) pairRights(ctx context.Context, steps plan.Plan, preview *Preview) {
	var installed []Difference
	for _, item := range steps.Removals {
		live := kube.Unstructured(item.GroupVersionKind(), item.Key())
		// One that cannot be read stays unpaired, which only makes the diff longer.
		if item.Phase == desired.PhasePermissions && p.client.Get(ctx, item.Key(), live) == nil && live.GetLabels()[prune.LabelOwner] == preview.Replaces {
			installed = append(installed, Difference{Ref: item.Ref, Report: drift.Report{Before: rightsIn(drift.ContentOf(live))}})
		}
	}
	for _, onlyEqual := range []bool{true, false} {
		for i := range preview.Differences {
			d := &preview.Differences[i]
			if item := steps.Revision.Object(d.Ref); !d.Missing || d.Replaces != "" || item == nil || item.Phase != desired.PhasePermissions {
				continue
			}
			wanted := rightsIn(d.After)
			at := slices.IndexFunc(installed, func(old Difference) bool {
				return old.Kind == d.Kind && (!onlyEqual || reflect.DeepEqual(old.Before, wanted))
			})
			if at < 0 {
				continue
			}
			old := installed[at]
			d.Replaces, d.Before, d.After, installed = old.Name, old.Before, wanted, slices.Delete(installed, at, at+1)
			preview.Removals = slices.DeleteFunc(preview.Removals, func(r Removal) bool { return r.Same(old.Ref) })
		}
	}
}

// rightsIn keeps a role's rules, or a binding's subjects.
func rightsIn(document drift.Document) drift.Document {
	rights := maps.Clone(document)
	maps.DeleteFunc(rights, func(key string, _ any) bool { return key != "rules" && key != "subjects" })
	return rights
}
