package cli

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/psm-project/psm/pkg/internal/health"
	"github.com/psm-project/psm/pkg/internal/kube"
	"github.com/psm-project/psm/pkg/internal/state"
)

type statusOptions struct {
	*globals
	format string
	watch  bool
	wait   time.Duration
	// shown is the last output, so that --watch prints only changes.
	shown string
}

func newStatus(g *globals) *cobra.Command {
	o := &statusOptions{globals: g}
	cmd := &cobra.Command{
		Use:   "status [NAME]",
		Short: "Show whether each component is in sync and works, and why not",
		Long: `Show what the controllers in a namespace enforce: whether each component is in
sync and works, why not, and its last repairs. It needs only a kubeconfig.`,
		Example:           "  psm status\n  psm status packageserver --wait 5m",
		Args:              cobra.MaximumNArgs(1),
		ValidArgsFunction: g.completeName,
		RunE:              o.run,
	}
	outputFlag(cmd, &o.format, formatText, formatJSON, formatYAML)
	cmd.Flags().BoolVarP(&o.watch, "watch", "w", false, "print again whenever something changes")
	periodFlag(cmd, &o.wait, "wait", 0, "exit 0 once everything is in sync and available, or 1 after this long")
	return cmd
}

func (o *statusOptions) run(cmd *cobra.Command, names []string) error {
	c, err := o.connect()
	if err != nil {
		return err
	}
	if o.watch || o.wait > 0 {
		return o.follow(cmd, c, names)
	}
	r, err := readReport(cmd.Context(), c, o.namespace)
	if err == nil && len(names) > 0 {
		err = r.only(names[0])
	}
	if err != nil {
		return err
	}
	return o.show(cmd, r)
}

func (o *statusOptions) follow(cmd *cobra.Command, c *kube.Client, names []string) error {
	ctx := cmd.Context()
	if o.wait > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, o.wait)
		defer cancel()
	}
	var last *report
	var failure error
	ended := followReport(ctx, c, o.namespace, func(r *report, err error) bool {
		if err == nil && len(names) > 0 {
			err = r.only(names[0])
		}
		if err == nil && o.watch {
			err = o.show(cmd, r)
		}
		// The API server may come back and the component may appear, but rights do not come by waiting.
		if err != nil && o.watch && (failure == nil || failure.Error() != err.Error()) {
			warn(cmd, "%v", err)
		}
		if failure = err; err != nil {
			return apierrors.IsForbidden(err) || apierrors.IsUnauthorized(err)
		}
		last = r
		return o.wait > 0 && r.ready()
	})
	switch {
	case failure != nil && (ended || o.wait > 0):
		return failure
	case o.wait == 0:
		return nil
	case last != nil:
		if err := o.show(cmd, last); err != nil || ended {
			return err
		}
	}
	return fmt.Errorf("not in sync and available within %s", o.wait)
}

// ready leaves out what is no longer enforced. A stale report shows nothing.
func (r *report) ready() bool {
	enforced := slices.DeleteFunc(slices.Clone(r.entries), func(e entry) bool { return !health.Enforces(e.Status) })
	return len(enforced) > 0 && !slices.ContainsFunc(enforced, func(e entry) bool { return e.stale || health.Awaited(e.Status) != "" })
}

// statusItem is one component in the JSON output.
type statusItem struct {
	Namespace  string             `json:"namespace"`
	Name       string             `json:"name"`
	Instance   string             `json:"instance"`
	Source     string             `json:"source"`
	Stale      bool               `json:"stale"`
	ReplacedBy string             `json:"replacedBy,omitempty"`
	Conditions []metav1.Condition `json:"conditions"`
	Repairs    []state.Repair     `json:"repairs"`
	Component  string             `json:"component"`
	Version    string             `json:"version"`
	Revision   string             `json:"revision"`
	Phase      string             `json:"phase"`
}

func (o *statusOptions) show(cmd *cobra.Command, r *report) error {
	var out bytes.Buffer
	if o.format == formatText {
		printStatus(&out, r, terminalWidth(cmd.OutOrStdout()))
	} else {
		var items []statusItem
		for _, e := range r.entries {
			items = append(items, statusItem{
				e.Namespace, e.Name, e.instance, e.Source, e.stale, e.ReplacedBy, orEmpty(e.Conditions), orEmpty(e.Repairs),
				e.ComponentKey().Name, e.Version, e.Revision, e.Phase,
			})
		}
		if err := printData(&out, o.format, listOf(items)); err != nil {
			return err
		}
	}
	if out.String() == o.shown {
		return nil
	}
	if o.shown != "" {
		fmt.Fprint(cmd.OutOrStdout(), map[string]string{formatText: "\n", formatYAML: "---\n"}[o.format])
	}
	o.shown = out.String()
	for _, problem := range r.problems {
		warn(cmd, "%v", problem)
	}
	if o.format != formatText {
		for _, notice := range r.notices() {
			warn(cmd, "%s", notice)
		}
	}
	_, err := out.WriteTo(cmd.OutOrStdout())
	return err
}

// notices say what the report is worth.
func (r *report) notices() []string {
	if len(r.entries) == 0 {
		return []string{r.nothingHere()}
	}
	var notices []string
	for _, instance := range r.stopped {
		if slices.ContainsFunc(r.entries, func(e entry) bool { return e.instance == instance }) {
			notices = append(notices, fmt.Sprintf("psm instance %s is not running, so its report is stale and nothing is enforced", instance))
		}
	}
	return notices
}
