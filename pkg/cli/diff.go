package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/spf13/cobra"

	"github.com/psm-project/psm/pkg/internal/desired"
	"github.com/psm-project/psm/pkg/internal/health"
	"github.com/psm-project/psm/pkg/internal/kube"
	"github.com/psm-project/psm/pkg/internal/preview"
	"github.com/psm-project/psm/pkg/internal/prune"
	"github.com/psm-project/psm/pkg/internal/report"
	"github.com/psm-project/psm/pkg/internal/rollout"
	"github.com/psm-project/psm/pkg/internal/snapshot"
	"github.com/psm-project/psm/pkg/internal/state"
	"github.com/psm-project/psm/pkg/internal/store"
)

// embeddedFlags shape the embedded CSV. With any of them, diff compares that alone.
var embeddedFlags = []string{"name", "image", "interval", "node-selector", "priority-class", "tolerate", "keep-version", "global-namespace"}

func newDiff(g *globals) *cobra.Command {
	d := &differ{}
	cmd := &cobra.Command{
		Use:   "diff [NAME...]",
		Short: "Show drift and who caused it, or what a change to the manifests would do",
		Long: `Without manifests, compare every component with the revision that psm has stored,
and show who changed what.

With --manifests or --bundle, show what psm would do with them: an upgrade as a
change from the installed version, the pods that would roll, what would be
deleted, and what would be refused. Other flags default to the controller's.

Nothing is changed. Exits 0 when nothing differs, 1 when something does and 2 on an error.`,
		Example:           "  psm diff\n  psm diff -n operators --manifests ./operators\n  psm diff -n operators --bundle ./bundle -o json",
		Annotations:       map[string]string{asksQuestion: "true"},
		ValidArgsFunction: g.completeName,
		RunE:              d.run,
	}
	d.bind(cmd, g)
	outputFlag(cmd, &d.format, formatText, formatJSON)
	return cmd
}

type differ struct {
	manifestFlags
	format string

	cmd      *cobra.Command
	client   *kube.Client
	previews []*preview.Preview
	// retirements are those of the components that the manifests no longer have.
	retirements []*preview.Preview
	failures    []error
	warned      map[string]bool
	anyInstance bool
}

func (d *differ) run(cmd *cobra.Command, names []string) error {
	c, r, err := d.findController(cmd, names)
	if err != nil {
		return err
	}
	d.cmd, d.client, d.warned = cmd, c, map[string]bool{}
	r.Entries = slices.DeleteFunc(r.Entries, func(e report.Entry) bool { return cmp.Or(d.instance, e.Owner.Instance) != e.Owner.Instance })
	if d.hasSources() || slices.ContainsFunc(embeddedFlags, d.flags.Changed) || len(r.Entries) == 0 {
		warnOfProblems(cmd, r)
		err = d.compareManifests(cmd.Context(), r, names)
	} else {
		err = d.compareStored(cmd.Context(), r, names)
	}
	if err != nil {
		return errors.Join(append(d.failures, err)...)
	}
	if err := cmp.Or(d.print(cmd.OutOrStdout()), errors.Join(d.failures...)); err != nil {
		return err
	}
	if slices.ContainsFunc(slices.Concat(d.previews, d.retirements), differs) {
		return errAnswerIsNo
	}
	return nil
}

func differs(p *preview.Preview) bool {
	return len(p.Differences) > 0 || p.Refusal != "" || slices.ContainsFunc(p.Removals, func(r preview.Removal) bool { return r.Kept == "" })
}

func (d *differ) compareManifests(ctx context.Context, r *report.Report, names []string) error {
	if !d.hasSources() && len(r.Instances) == 0 && len(r.Searched) > 0 {
		warn(d.cmd, "comparing only the embedded CSV, since %s", r.Nothing())
	}
	controller := d.adoptController(r)
	picked, err := d.load(ctx, d.cmd, d.client, names)
	if err != nil {
		return err
	}
	d.failures = picked.failures
	if owner := instanceOf(r, picked.components); owner != nil && !d.flags.Changed("instance") {
		controller = d.adoptInstance(*owner)
	}
	d.anyInstance = !d.flags.Changed("instance") && len(r.Instances) != 1
	previewer, err := d.previewer(ctx, &d.manifestFlags, controller.Controller, picked.set)
	if err != nil {
		return err
	}
	for _, revision := range picked.components {
		key, _ := previewer.Components().Of(revision.Key())
		if newest := previewer.Components().Component(key).Newest(); newest != revision {
			warn(d.cmd, "skipping %s: it is replaced by %s", revision.Key(), newest.CSV.Name)
		} else if err := d.add(previewer.Preview(ctx, key)); err != nil && !d.goOnAfter(revision.Key(), err) {
			return nil
		}
	}
	if len(names) > 0 || !d.hasSources() || len(controller.Only) > 0 {
		return nil
	}
	d.retirements, err = previewer.Retirements(ctx)
	d.failures = append(d.failures, err)
	for _, p := range d.retirements {
		d.note(p)
	}
	return nil
}

// instanceOf returns the first that enforces one of the revisions' components, or nil.
func instanceOf(r *report.Report, revisions []*desired.Revision) *store.Instance {
	for _, e := range r.Entries {
		isOf := func(m *desired.Revision) bool { return m.Key() == e.Key() || componentOf(m) == e.ComponentKey() }
		if health.Enforces(e.Row) && slices.ContainsFunc(revisions, isOf) {
			return &r.Instances[slices.IndexFunc(r.Instances, func(i store.Instance) bool { return i.Owner() == e.Owner })]
		}
	}
	return nil
}

func (d *differ) compareStored(ctx context.Context, r *report.Report, names []string) error {
	d.failures = r.Problems
	entries := r.Entries
	if len(names) > 0 {
		entries = nil
	}
	for _, name := range names {
		named, err := r.Named(name)
		if err != nil {
			return err
		}
		entries = append(entries, named...)
	}
	for _, instance := range r.Instances {
		var keys []desired.Key
		for _, e := range entries {
			switch {
			case e.Owner != instance.Owner() || slices.Contains(keys, e.ComponentKey()):
			case health.Enforces(e.Row):
				keys = append(keys, e.ComponentKey())
			default:
				warn(d.cmd, "skipping %s: %s", e.Key(), health.ConditionOf(e.Conditions, health.InSync).Message)
			}
		}
		if len(keys) > 0 {
			if err := d.compareInstance(ctx, instance, keys); err != nil {
				return err
			}
		}
	}
	return nil
}

func (d *differ) compareInstance(ctx context.Context, instance store.Instance, keys []desired.Key) error {
	s := d.manifestFlags // each instance has its own settings
	s.adoptInstance(instance)
	previewer, err := d.previewer(ctx, &s, instance.Controller, desired.NewSet(nil, desired.Sources{}))
	if err != nil {
		return err
	}
	for _, key := range keys {
		p, err := previewer.Preview(ctx, key)
		// The embedded CSV can be built from the settings, which is all that an observing instance, or the first release, has stored.
		if embedded := instance.Settings.Embedded; embedded != nil && key == (desired.Key{Namespace: instance.Namespace, Name: desired.Stem(embedded.Name)}) &&
			(err != nil || os.Getenv(imageVariable) != "") {
			p, err = d.previewEmbedded(ctx, &s, instance.Controller, key)
		}
		if err != nil && !errors.Is(err, preview.ErrCallerCannotRead) {
			err = fmt.Errorf("%w; give its manifests to compare with those", err)
		}
		if err := d.add(p, err); err != nil && !d.goOnAfter(key, err) {
			break
		}
	}
	return nil
}

func (d *differ) previewEmbedded(ctx context.Context, s *manifestFlags, controller state.Controller, key desired.Key) (*preview.Preview, error) {
	revision, err := s.packageServer()
	if err != nil {
		return nil, err
	}
	previewer, err := d.previewer(ctx, s, controller, desired.NewSet([]*desired.Revision{revision}, desired.Sources{}))
	if err != nil {
		return nil, err
	}
	return previewer.Preview(ctx, key)
}

func (d *differ) previewer(ctx context.Context, s *manifestFlags, controller state.Controller, set *desired.Set) (*preview.Previewer, error) {
	rules, err := s.ignoreRules()
	if err != nil {
		return nil, err
	}
	return preview.New(ctx, d.client, snapshot.Options{
		Owner: s.owner(), Topology: s.fixedTopology(), Ignore: rules, AnyInstance: d.anyInstance,
		Prune:   prune.Policy{Prune: controller.Settings.Prune, Observe: controller.Observe},
		Rollout: rollout.Policy{Withdraw: true, Adopt: s.adopts, AllowDowntime: s.allowDowntime, AllowDataLoss: s.allowDataLoss},
	}, set)
}

// add passes an error on.
func (d *differ) add(p *preview.Preview, err error) error {
	switch {
	case err != nil:
	case p.ReplacedBy != "":
		warn(d.cmd, "skipping %s: it is replaced by %s", p.CSV, p.ReplacedBy)
	default:
		d.previews = append(d.previews, p)
		d.note(p)
	}
	return err
}

func (d *differ) note(p *preview.Preview) {
	for _, err := range p.Uncompared {
		d.goOnAfter(p.Component, err)
	}
	for _, err := range p.Unverified {
		if !d.warned[err.Error()] {
			d.warned[err.Error()] = true
			warn(d.cmd, "%v", err)
		}
	}
}

// goOnAfter keeps a failure for the end, and reports whether the server still answers.
func (d *differ) goOnAfter(key desired.Key, err error) bool {
	d.failures = append(d.failures, fmt.Errorf("cannot compare %s: %w", key, err))
	return !kube.IsUnreachable(err)
}
