package reconciler

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/psm-project/psm/pkg/component"
	"github.com/psm-project/psm/pkg/internal/apply"
	"github.com/psm-project/psm/pkg/internal/desired"
	"github.com/psm-project/psm/pkg/internal/drift"
	"github.com/psm-project/psm/pkg/internal/health"
	"github.com/psm-project/psm/pkg/internal/kube"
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

func (p *Previewer) compareCSV(ctx context.Context, s *scope, preview *Preview) error {
	target, m, err := p.r.csvTarget(s, s.revision)
	if err != nil {
		return err
	}
	if target.Live == nil {
		return newCSV(s, target, preview)
	}
	build := target.Build
	if _, labelled := desired.OwnerOf(target.Live.Labels); labelled && p.AnyInstance {
		target.Build = func() (*v1alpha1.ClusterServiceVersion, error) {
			csv, err := build()
			if err != nil {
				return nil, err
			}
			return desired.WithLabelsOf(csv, target.Live.Labels), nil
		}
	}
	d, err := p.r.Cluster.CSVWriter.Compare(ctx, target, &m.CSVMemory, s.now)
	if err != nil || d == nil {
		return err
	}
	if d.Unverified != nil {
		preview.Unverified = append(preview.Unverified, dryRunError(d.Unverified))
	}
	difference := Difference{Ref: csvRef(preview.CSV), Report: *d.Report}
	if difference.Patch, err = d.Patch(); err != nil {
		return err
	}
	if s.offer != nil && !csvDifference(s, target, d, m).IsDrift() {
		markPending(difference.Changes)
	}
	preview.Differences, preview.Rolls = append(preview.Differences, difference), rolledBy(s.revision, d.Report.Paths())
	return nil
}

// newCSV shows one that replaces another as a change to that.
func newCSV(s *scope, target apply.CSVTarget, preview *Preview) error {
	wanted, err := target.Build()
	if err != nil {
		return err
	}
	manifest := struct {
		metav1.TypeMeta
		Metadata metav1.ObjectMeta                  `json:"metadata"`
		Spec     v1alpha1.ClusterServiceVersionSpec `json:"spec"`
	}{wanted.TypeMeta, wanted.ObjectMeta, wanted.Spec}
	difference := Difference{Ref: csvRef(preview.CSV), Missing: true, Patch: []drift.Operation{{Op: "add", Value: manifest}}}
	installed := s.live(s.plan.Predecessor)
	if installed == nil || !installed.HasBody() {
		difference.After, err = drift.DocumentOf(wanted)
		preview.Differences = append(preview.Differences, difference)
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
	difference.Report, difference.Replaces, preview.Replaces = *report, installed.Name, installed.Name
	preview.Differences = append(preview.Differences, difference)
	// OLM gives each pod its CSV's name in a variable.
	for _, d := range s.revision.Deployments() {
		if slices.Contains(installed.Version.Deployments, d.Name) {
			preview.Rolls = append(preview.Rolls, d.Name)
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

// compareObjects goes on past an object that cannot be read.
func (p *Previewer) compareObjects(ctx context.Context, s *scope, preview *Preview) error {
	for _, object := range s.revision.Objects() {
		if object.Phase == desired.PhaseNamespace || object.Phase == desired.PhaseOperatorGroup {
			continue
		}
		switch d, err := p.compareObject(ctx, s, object, preview); {
		case errors.Is(err, apply.ErrStale) || kube.IsUnreachable(err):
			return err
		case apierrors.IsNotFound(err) && desired.IsOptional(object.Ref): // it waits for its API
		case err != nil:
			preview.Uncompared = append(preview.Uncompared, err)
		case d != nil:
			preview.Differences = append(preview.Differences, *d)
		}
	}
	err := p.r.enforceGroup(ctx, s, true)
	if stop, ok := errors.AsType[*outOfSyncError](err); ok && stop.Reason == health.RolloutHeld {
		preview.Refusal = cmp.Or(preview.Refusal, stop.Message)
	} else if err != nil {
		preview.Uncompared = append(preview.Uncompared, asCaller(err))
	}
	for _, summary := range s.drift {
		preview.Differences = append(preview.Differences, Difference{Ref: s.revision.OperatorGroup().Ref, Summary: summary})
	}
	return nil
}

func (p *Previewer) compareObject(ctx context.Context, s *scope, object *desired.Object, preview *Preview) (*Difference, error) {
	target := p.r.objectTarget(s, object)
	target.CRD.Good = true
	d, err := p.r.Cluster.ObjectWriter.Compare(ctx, target, &apply.ObjectMemory{})
	if apierrors.IsForbidden(err) || apierrors.IsInvalid(err) {
		refusal := err
		if d, err = p.estimate(ctx, target); err == nil {
			preview.Unverified = append(preview.Unverified, dryRunError(refusal))
		}
	}
	if err != nil || d == nil {
		return nil, err
	}
	if d.Report == nil {
		manifest, err := object.Manifest()
		if err != nil {
			return nil, err
		}
		shown := drift.Shown(manifest)
		return &Difference{Ref: object.Ref, Missing: true, Report: drift.Report{After: shown}, Patch: []drift.Operation{{Op: "add", Value: shown}}}, nil
	}
	// An instance that observes never writes its label.
	if !slices.ContainsFunc(d.Report.Paths(), func(path string) bool { return !p.r.Prune.Observe || !strings.Contains(path, component.LabelManaged) }) {
		return nil, nil
	}
	if !s.wasWhole() {
		markPending(d.Report.Changes)
	}
	patch, err := d.Report.Before.Patch(d.Report.After)
	return &Difference{Ref: object.Ref, Report: *d.Report, Patch: patch}, err
}

// estimate compares without a dry run. It takes whatever the live object has besides the manifest's fields for the server's defaults.
func (p *Previewer) estimate(ctx context.Context, target apply.ObjectTarget) (*apply.ObjectDifference, error) {
	live := kube.Unstructured(target.GroupVersionKind(), target.Key())
	found, err := p.r.Cluster.Client.Find(ctx, target.Key(), live)
	if err != nil {
		return nil, fmt.Errorf("read %s: %w", target.Ref, err)
	}
	manifest, err := target.Manifest()
	if err != nil || !found {
		return &apply.ObjectDifference{}, err
	}
	after := &unstructured.Unstructured{}
	after.Object, _ = overlay(live.Object, map[string]any(drift.Document(manifest.Object).Keep(live.Object, target.Ignore))).(map[string]any)
	return &apply.ObjectDifference{Report: drift.CompareObjects(live, after, target.Manager)}, nil
}

// overlay returns a JSON value with wanted's fields over live's. It changes neither.
func overlay(live, wanted any) any {
	switch wanted := wanted.(type) {
	case map[string]any:
		fields, _ := live.(map[string]any)
		result := make(map[string]any, len(fields))
		maps.Copy(result, fields)
		for key, value := range wanted {
			if _, exists := fields[key]; exists || !isEmpty(value) {
				result[key] = overlay(fields[key], value)
			}
		}
		return result
	case []any:
		items, _ := live.([]any)
		if len(items) != len(wanted) {
			return wanted
		}
		result := make([]any, len(wanted))
		for i := range wanted {
			result[i] = overlay(items[i], wanted[i])
		}
		return result
	}
	return wanted
}

// isEmpty holds for the values that the server leaves out.
func isEmpty(value any) bool {
	switch value := value.(type) {
	case map[string]any:
		return len(value) == 0
	case []any:
		return len(value) == 0
	}
	return value == nil || reflect.ValueOf(value).IsZero()
}
