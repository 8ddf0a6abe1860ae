package cli

import (
	"context"
	"fmt"
	"sync"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/psm-project/psm/pkg/component"
	"github.com/psm-project/psm/pkg/internal/desired"
	"github.com/psm-project/psm/pkg/internal/drift"
	"github.com/psm-project/psm/pkg/internal/kube"
	"github.com/psm-project/psm/pkg/internal/observe"
	"github.com/psm-project/psm/pkg/internal/openshift"
	"github.com/psm-project/psm/pkg/internal/platform"
	"github.com/psm-project/psm/pkg/internal/state"
	"github.com/psm-project/psm/pkg/internal/watch"
)

func newDiff(g *globals) *cobra.Command {
	d := &differ{}
	var format string
	cmd := &cobra.Command{
		Use:   "diff [NAME...]",
		Short: "Show how the live CSVs differ from their manifests, and who changed them",
		Long: `Show how the live CSVs differ from their manifests, and who changed them.

Flags that are not given default to those of the controller in the namespace.
Nothing is changed. Exits 0 when all is in sync, 1 on drift and 2 on an error.`,
		Example:     "  psm diff\n  psm diff --namespace operators --manifests ./csvs -o json",
		Annotations: map[string]string{asksQuestion: "true"},
		RunE:        func(cmd *cobra.Command, names []string) error { return d.run(cmd, names, format) },
	}
	d.bind(cmd, g)
	outputFlag(cmd, &format, formatText, formatJSON)
	return cmd
}

// diffItem is one CSV in the JSON output.
type diffItem struct {
	Namespace string            `json:"namespace"`
	Name      string            `json:"name"`
	InSync    bool              `json:"inSync"`
	Missing   bool              `json:"missing,omitempty"`
	Changes   []drift.Change    `json:"changes"`
	Patch     []drift.Operation `json:"patch"`

	before, after drift.Document
}

type differ struct {
	shape
	cmd        *cobra.Command
	cluster    *kube.Client
	controller *state.Instance
	rules      desired.IgnoreRules

	readTopology func() (component.Topology, error)
	readTLS      func() (platform.TLS, error)
	readOnly     sync.Once
}

func (d *differ) run(cmd *cobra.Command, names []string, format string) error {
	ctx := cmd.Context()
	c, r, err := d.findController(cmd, names)
	if err != nil {
		return err
	}
	d.cluster = c
	d.cmd, d.controller = cmd, d.adoptController(r)
	settings := openshift.NewSettings(watch.NewSnapshot(ctx, d.cluster), d.cluster, func() {})
	d.readTopology = sync.OnceValues(func() (component.Topology, error) { return readOnce(settings.Topology) })
	d.readTLS = sync.OnceValues(func() (platform.TLS, error) { return readOnce(settings.TLS) })
	if d.rules, err = d.ignoreRules(); err != nil {
		return err
	}
	picked, err := d.load(ctx, cmd, d.cluster, names)
	if err != nil {
		return err
	}
	var items []diffItem
	inSync := true
	for _, c := range picked.components {
		if by := picked.replacedBy(c.Key(), d.controller); by != "" {
			warn(cmd, "skipping %s: it is replaced by %s", c.Key(), by)
			continue
		}
		var item *diffItem
		err := retry.RetryOnConflict(retry.DefaultBackoff, func() (err error) {
			item, err = d.compare(ctx, c)
			return err
		})
		if err != nil {
			picked.fail(err)
			continue
		}
		items, inSync = append(items, *item), inSync && item.InSync
	}
	if err := printDiffs(cmd.OutOrStdout(), format, items); err != nil {
		return err
	}
	return picked.answer(inSync)
}

// compare takes the controller's steps, with a dry run in place of the write.
func (d *differ) compare(ctx context.Context, c *desired.Revision) (*diffItem, error) {
	var csv *observe.CSV
	stored := &kube.CSV{}
	if found, err := d.cluster.Find(ctx, c.Key(), stored); err != nil {
		return nil, fmt.Errorf("read CSV %s: %w", c.Key(), err)
	} else if found {
		csv = observe.CSVOf(stored, nil, true)
	}
	want, err := d.build(c, csv)
	if err != nil {
		return nil, err
	}
	item := &diffItem{Namespace: want.Namespace, Name: want.Name, Changes: []drift.Change{}, Patch: []drift.Operation{}}
	if csv == nil {
		item.Missing, item.Patch = true, []drift.Operation{{Op: "add", Value: manifestOf(want)}}
		item.after, err = drift.DocumentOf(want)
		return item, err
	}
	if csv.Copied {
		return nil, fmt.Errorf("%s is OLM's copy of a CSV in another namespace, which psm never writes", c.Key())
	}
	live := csv.Live()
	if want, err = live.Keep(want, d.rules.For(c.Key())); err != nil {
		return nil, fmt.Errorf("%s: %w", c.Key(), err)
	}
	if !live.Matches(want) {
		if want, err = d.preview(ctx, live, want); err != nil {
			return nil, err
		}
	}
	if item.InSync = live.Matches(want); item.InSync {
		return item, nil
	}
	report, err := live.Compare(live.Forced(want))
	if err != nil {
		return nil, err
	}
	item.Changes, item.before, item.after = orEmpty(report.Changes), report.Before, report.After
	item.Patch, err = live.Patch(report.After)
	return item, err
}

func (d *differ) build(c *desired.Revision, live *observe.CSV) (*v1alpha1.ClusterServiceVersion, error) {
	facts, err := c.Platform(d.fixedTopology(), d.readTopology, d.readTLS)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", c.Key(), err)
	}
	owner := d.owner()
	if live == nil {
		return c.Build(facts, owner.Labels())
	}
	// Unless an instance is named, whichever enforces the CSV is the right one.
	if enforcer, labelled := desired.OwnerOf(live.Labels); labelled && !d.flags.Changed("instance") {
		owner = enforcer
	}
	want, err := c.Build(facts, owner.Labels())
	if err == nil && d.controller.Observe {
		want = desired.WithLabelsOf(want, live.Labels)
	}
	return want, err
}

// preview returns what the server would make of want, or want itself if the server will not say.
func (d *differ) preview(ctx context.Context, live *drift.Live, want *v1alpha1.ClusterServiceVersion) (*v1alpha1.ClusterServiceVersion, error) {
	writer, err := d.cluster.Cached(nil)
	if err != nil {
		return nil, err
	}
	stored := live.Forced(want).DeepCopy()
	stored.ManagedFields = nil
	err = writer.Update(ctx, stored, client.DryRunAll)
	switch {
	case err == nil || apierrors.IsConflict(err):
		return drift.AsStored(want, stored), err
	case apierrors.IsForbidden(err):
		d.readOnly.Do(func() {
			warn(d.cmd, "a dry run is not allowed, so only the known defaults are applied; a webhook's changes may show as drift")
		})
	default:
		warn(d.cmd, "the dry run failed, so a webhook's changes may show as drift: %v", err)
	}
	return want, nil
}
