package cli

import (
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/psm-project/psm/pkg/internal/printer"
)

func newDescribe(g *globals) *cobra.Command {
	return &cobra.Command{
		Use:   "describe NAME",
		Short: "Show all about one component, and what to do",
		Long: `Show one component's source, revision, conditions with what to do about them,
objects, pods, pause, last repairs and rollouts, and recent Events.

NAME is the component's or its CSV's, and may be NAMESPACE/NAME.`,
		Example:           "  psm describe packageserver\n  psm describe -n operators widget",
		Args:              oneName,
		ValidArgsFunction: g.completeName,
		RunE: func(cmd *cobra.Command, names []string) error {
			c, r, err := g.read(cmd.Context(), names...)
			if err != nil {
				return err
			}
			warnOfProblems(cmd, r)
			e, err := r.One(names[0])
			if err != nil {
				return err
			}
			out := cmd.OutOrStdout()
			_, err = io.WriteString(out, printer.Description(r.Describe(cmd.Context(), c, e), time.Now(), terminalWidth(out)))
			return err
		},
	}
}
