package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"text/tabwriter"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/psm-project/psm/pkg/internal/desired"
	"github.com/psm-project/psm/pkg/internal/event"
	"github.com/psm-project/psm/pkg/internal/kube"
	"github.com/psm-project/psm/pkg/internal/orphan"
	"github.com/psm-project/psm/pkg/internal/prune"
	"github.com/psm-project/psm/pkg/internal/store"
	"github.com/psm-project/psm/pkg/internal/text"
)

func graceFlag(cmd *cobra.Command, grace *time.Duration) {
	periodFlag(cmd, grace, "gc-grace", prune.DefaultGrace, "how long an owner or a manifest must be gone before anything is deleted")
}

type gcOptions struct {
	*globals
	grace  time.Duration
	delete bool
	format string

	cluster  *kube.Client
	failures []error
}

// gcItem is one object in the JSON output.
type gcItem struct {
	Kind           string      `json:"kind"`
	Name           string      `json:"name"`
	Owner          string      `json:"owner"`
	OwnerNamespace string      `json:"ownerNamespace"`
	Created        metav1.Time `json:"created"`
	Age            string      `json:"age"`
	Deleted        bool        `json:"deleted"`
}

type gcResult struct {
	itemList[gcItem]
	// Ambiguous has the objects that are kept because their labels are incomplete.
	Ambiguous []gcItem `json:"ambiguous"`
}

func newGC(g *globals) *cobra.Command {
	o := &gcOptions{globals: g}
	cmd := &cobra.Command{
		Use:   "gc",
		Short: "List the cluster-scoped objects whose CSV is gone, or delete them",
		Long: `List the whole cluster's ClusterRoles, ClusterRoleBindings, webhook configurations
and APIServices whose olm.owner labels name a CSV that does not exist.

Nothing is changed without --delete, which waits for --gc-grace, reads again, and
deletes only what is still an orphan.`,
		Example: "  psm gc\n  psm gc --delete",
		Args:    cobra.NoArgs,
		RunE:    o.run,
	}
	graceFlag(cmd, &o.grace)
	cmd.Flags().BoolVar(&o.delete, "delete", false, "delete the orphans")
	outputFlag(cmd, &o.format, formatText, formatJSON)
	return cmd
}

func (o *gcOptions) run(cmd *cobra.Command, _ []string) error {
	ctx := cmd.Context()
	var err error
	if o.cluster, err = o.connect(); err != nil {
		return err
	}
	objects, absences, err := o.survey(ctx, nil)
	if err != nil {
		return err
	}
	// A listing cannot know how long an owner has been gone, so only the objects' age counts.
	sinceEver := prune.Absences{}
	for owner := range absences {
		sinceEver[owner] = time.Time{}
	}
	orphans := prune.Plan(objects, sinceEver, time.Now(), o.grace)
	result := gcResult{Ambiguous: itemsOf(slices.DeleteFunc(slices.Clone(objects), func(o *prune.Object) bool { return !o.Incomplete }))}
	result.Items = itemsOf(orphans)
	if o.delete && len(orphans) > 0 {
		say(cmd.ErrOrStderr(), "Orphans found: %d. Reading again in %s, in case an owner comes back.", len(orphans), o.grace)
		if result.Items, err = o.collect(ctx, orphans, absences); err != nil {
			return err
		}
	}
	return errors.Join(append(o.failures, result.print(cmd.OutOrStdout(), o.format, o.delete))...)
}

// survey reads the objects and finds the owners that are gone. If earlier is given, survey checks only those owners again.
func (o *gcOptions) survey(ctx context.Context, earlier prune.Absences) ([]*prune.Object, prune.Absences, error) {
	expected, err := store.Expected(ctx, o.cluster, metav1.NamespaceAll, "")
	if err != nil {
		return nil, nil, fmt.Errorf("cannot tell which CSVs a psm is about to create: %w", err)
	}
	var objects []*prune.Object
	objects, o.failures = orphan.List(ctx, o.cluster)
	absences, asked := prune.Absences{}, map[desired.Key]bool{}
	for _, object := range objects {
		since, wasGone := earlier[object.Owner]
		if object.Incomplete || asked[object.Owner] || expected[object.Owner] || (earlier != nil && !wasGone) {
			continue
		}
		asked[object.Owner] = true
		gone, err := orphan.OwnerGone(ctx, o.cluster, object.Owner)
		if !wasGone {
			since = time.Now()
		}
		if kube.IsUnreachable(err) {
			return nil, nil, err
		}
		if err != nil {
			o.failures = append(o.failures, fmt.Errorf("keeping what it owns: %w", err))
		} else if gone {
			absences[object.Owner] = since
		}
	}
	return objects, absences, nil
}

// collect waits for the grace period, and deletes the objects that are still orphans.
func (o *gcOptions) collect(ctx context.Context, orphans []*prune.Object, absences prune.Absences) ([]gcItem, error) {
	select {
	case <-time.After(o.grace):
	case <-ctx.Done():
		return nil, errors.New("interrupted; nothing was deleted")
	}
	objects, absences, err := o.survey(ctx, absences)
	if err != nil {
		return nil, err
	}
	events := event.NewRecorder(ctx, o.cluster, &kube.Activity{}, prometheus.NewCounter(prometheus.CounterOpts{Name: "dropped"}))
	defer events.Flush(ctx)
	items := []gcItem{}
	for _, object := range prune.Plan(objects, absences, time.Now(), o.grace) {
		if !slices.ContainsFunc(orphans, func(seen *prune.Object) bool { return seen.UID == object.UID && seen.Owner == object.Owner }) {
			continue
		}
		item, err := itemOf(object), orphan.Delete(ctx, o.cluster, object)
		if item.Deleted = err == nil; item.Deleted {
			// The Event is lost if the owner's namespace is gone too. The command's output still lists the deletion.
			events.Normal(object.Owner, "", event.Collected, fmt.Sprintf("Deleted %s %s, which this CSV left behind", object.Kind, object.Name))
		} else if !apierrors.IsConflict(err) && !apierrors.IsNotFound(err) {
			o.failures = append(o.failures, err)
		}
		items = append(items, item)
	}
	return items, nil
}

func itemOf(o *prune.Object) gcItem {
	return gcItem{
		Kind: o.Kind, Name: o.Name, Owner: o.Owner.Name, OwnerNamespace: o.Owner.Namespace,
		Created: metav1.NewTime(o.Created), Age: duration.HumanDuration(time.Since(o.Created)),
	}
}

func itemsOf(objects []*prune.Object) []gcItem {
	items := []gcItem{}
	for _, o := range objects {
		items = append(items, itemOf(o))
	}
	return items
}

func (r gcResult) print(out io.Writer, format string, deleting bool) error {
	if format == formatJSON {
		return printData(out, format, r)
	}
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	row := func(item gcItem, outcome string) {
		fmt.Fprintf(table, "%s\t%s\t%s/%s\t%s\t%s\n", item.Kind, text.Line(item.Name, 1000),
			cmp.Or(item.OwnerNamespace, "?"), cmp.Or(item.Owner, "?"), item.Age, outcome)
	}
	if len(r.Items)+len(r.Ambiguous) == 0 {
		say(out, "No orphans.")
		return nil
	}
	fmt.Fprintln(table, "KIND\tNAME\tOWNER\tAGE\tSTATE")
	for _, item := range r.Items {
		switch {
		case item.Deleted:
			row(item, "deleted")
		case deleting:
			row(item, "kept: it changed, or cannot be deleted")
		default:
			row(item, "owner missing")
		}
	}
	for _, item := range r.Ambiguous {
		row(item, "kept: ambiguous, its owner labels are incomplete")
	}
	return table.Flush()
}
