package cli

import (
	"io"
	"time"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/psm-project/psm/pkg/internal/printer"
	"github.com/psm-project/psm/pkg/internal/state"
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

// historyItem is one revision in the JSON output.
type historyItem struct {
	Revision int           `json:"revision"`
	Version  string        `json:"version"`
	Digest   string        `json:"digest"`
	Source   string        `json:"source"`
	Image    string        `json:"image,omitempty"`
	Time     metav1.Time   `json:"time"`
	Outcome  state.Outcome `json:"outcome"`
	Cause    string        `json:"cause,omitempty"`
	InForce  bool          `json:"inForce"`

	SignedBy   string   `json:"signedBy,omitempty"`
	ApprovedBy string   `json:"approvedBy,omitempty"`
	NewRights  []string `json:"newRights,omitempty"`
}

func newHistory(g *globals) *cobra.Command {
	var format string
	cmd := &cobra.Command{
		Use:               "history NAME",
		Short:             "List a component's last revisions, and what became of each",
		Example:           "  psm history widget\n  psm history -n operators widget -o json",
		Args:              oneName,
		ValidArgsFunction: g.completeName,
		RunE: func(cmd *cobra.Command, names []string) error {
			_, r, err := g.read(cmd.Context(), names...)
			if err != nil {
				return err
			}
			warnOfProblems(cmd, r)
			records, err := r.Records(names[0])
			if err != nil {
				return err
			}
			return printHistory(cmd.OutOrStdout(), format, records[0].Record)
		},
	}
	outputFlag(cmd, &format, formatText, formatJSON, formatYAML)
	return cmd
}

func printHistory(out io.Writer, format string, record state.Record) error {
	if format == formatText {
		_, err := io.WriteString(out, printer.History(record, terminalWidth(out)))
		return err
	}
	var items []historyItem
	for _, r := range record.History {
		items = append(items, historyItem{
			Revision: r.Number, Version: r.Version, Digest: r.Digest, Source: r.Source, Image: r.Image,
			Time: r.Time, Outcome: r.Outcome, Cause: r.Cause, InForce: r.Number == record.InForce,
			SignedBy: r.SignedBy, ApprovedBy: r.ApprovedBy, NewRights: r.NewRights,
		})
	}
	return printData(out, format, listOf(items))
}
