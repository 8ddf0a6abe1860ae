package cli

import (
	"context"
	"errors"
	"fmt"
	"path"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/psm-project/psm/pkg/internal/desired"
	"github.com/psm-project/psm/pkg/internal/kube"
	"github.com/psm-project/psm/pkg/internal/prune"
	"github.com/psm-project/psm/pkg/internal/report"
	"github.com/psm-project/psm/pkg/internal/uninstall"
)

type deleteOptions struct {
	*globals
	dryRun, crds bool
	timeout      time.Duration
}

func newDelete(g *globals) *cobra.Command {
	o := &deleteOptions{globals: g}
	cmd := &cobra.Command{
		Use:   "delete NAME",
		Short: "Remove what apply, or a stopped controller, installed",
		Long: `Remove a component that no running psm enforces: its CSV, and once that is gone,
the objects that psm created or adopted for it and that nothing else needs.

CRDs and their custom resources stay without --crds, and from then on only kubectl
deletes them. The namespace always stays.`,
		Example:           "  psm delete -n operators widget --dry-run\n  psm delete -n operators widget --crds",
		Args:              oneName,
		ValidArgsFunction: g.completeName,
		RunE:              o.run,
	}
	cmd.Flags().BoolVar(&o.dryRun, "dry-run", false, "list what would be deleted and kept, and change nothing")
	cmd.Flags().BoolVar(&o.crds, "crds", false, "delete its CRDs too, and with them all their custom resources")
	periodFlag(cmd, &o.timeout, "timeout", 5*time.Minute, "how long to wait for the finalizers of the CRDs, and again for those of the CSVs")
	return cmd
}

func (o *deleteOptions) run(cmd *cobra.Command, names []string) error {
	ctx := cmd.Context()
	c, r, err := o.read(ctx, names...)
	if err != nil {
		return err
	}
	if len(r.Problems) > 0 {
		return fmt.Errorf("nothing is deleted while psm's state cannot be read: %w", r.Problems[0])
	}
	records, err := r.Records(names[0])
	if err != nil {
		// The lookup only improves the error message, so ignore its failure.
		if advice, _ := retainedAdvice(ctx, c, path.Base(names[0])); advice != "" {
			return errors.Join(err, errors.New(advice))
		}
		return err
	}
	if err := o.refuseEnforced(ctx, c, records); err != nil {
		return err
	}
	u := &uninstall.Uninstaller{Client: c, CRDs: prune.CRDPolicy(o.crds), DryRun: o.dryRun, Timeout: o.timeout}
	for _, stored := range records {
		u.Include(stored.Instance.Owner(), stored.Record)
	}
	for _, i := range r.Instances {
		if i.Observe && !i.Running {
			u.Owners = append(u.Owners, i.Owner()) // it has a status of the component, and no record
		}
	}
	u.Report = func(object desired.Ref, why string) { say(cmd.OutOrStdout(), "%s", o.lineFor(object, why)) }
	if err := u.Run(ctx); err != nil || o.dryRun {
		return err
	}
	say(cmd.OutOrStdout(), "%s is removed", u.Record.Key())
	if advice, err := retainedAdvice(ctx, c, u.Record.Name); err != nil {
		warn(cmd, "cannot tell which CRDs stay: %v", err)
	} else if advice != "" {
		say(cmd.OutOrStdout(), "%s", advice)
	}
	return nil
}

// retainedAdvice says how to delete the CRDs that an uninstalled component left behind, or returns "" if there are none.
func retainedAdvice(ctx context.Context, c *kube.Client, name string) (string, error) {
	crds, err := uninstall.RetainedCRDs(ctx, c, name)
	if len(crds) == 0 {
		return "", err
	}
	return fmt.Sprintf("CRDs of %s stay, and psm no longer tracks them; to delete them and their custom resources, run on this cluster: kubectl delete crd %s",
		name, strings.Join(crds, " ")), nil
}

// refuseEnforced fails if any running controller enforces the component, even from another namespace or without a record yet.
func (o *deleteOptions) refuseEnforced(ctx context.Context, c *kube.Client, records []report.Stored) error {
	key := records[0].Key()
	if records[0].Enforced() {
		return enforcedError(key, records[0].Instance.Owner())
	}
	r, err := o.readAround(ctx, c, key.Namespace)
	if err != nil {
		return err
	}
	for _, e := range r.Entries {
		if e.Enforced() && e.ComponentKey() == key {
			return enforcedError(key, e.Owner)
		}
	}
	return nil
}

func enforcedError(component desired.Key, by desired.Owner) error {
	return fmt.Errorf("%s is enforced by the running psm instance %s; delete its ManagedOperator or its manifest instead, or stop that instance first",
		component, by)
}

func (o *deleteOptions) lineFor(object desired.Ref, why string) string {
	deleted, kept := "Deleted", "Kept"
	if o.dryRun {
		deleted, kept = "Would delete", "Would keep"
	}
	if why == "" {
		return deleted + " " + object.String()
	}
	return kept + " " + object.String() + ": " + why
}
