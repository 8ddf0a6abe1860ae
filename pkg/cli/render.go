package cli

import (
	"cmp"
	"fmt"
	"io"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/psm-project/psm/pkg/component"
	"github.com/psm-project/psm/pkg/internal/platform"
)

func newRender(g *globals) *cobra.Command {
	var s shape
	var format string
	cmd := &cobra.Command{
		Use:   "render [NAME...]",
		Short: "Print the desired CSVs, without a cluster",
		Long: `Print the CSVs that start would enforce with the same flags.

No cluster is asked, so --topology auto means HighlyAvailable and the embedded
CSV gets no TLS flags. As JSON, several CSVs come as a List.`,
		Example: "  psm render --manifests ./bundle --topology SingleReplica",
		RunE: func(cmd *cobra.Command, names []string) error {
			picked, err := s.load(cmd, nil, names)
			if err != nil {
				return err
			}
			if _, err := s.ignoreRules(); err != nil {
				return err
			}
			facts := platform.Platform{Topology: cmp.Or(s.fixedTopology(), component.HighlyAvailable), TLS: &platform.TLS{}}
			var rendered []manifest
			for _, c := range picked.components {
				csv, err := c.Build(facts, s.owner().Labels())
				if err != nil {
					picked.fail(err)
					continue
				}
				rendered = append(rendered, manifestOf(csv))
			}
			return picked.err(printManifests(cmd.OutOrStdout(), format, rendered))
		},
	}
	s.bind(cmd, g)
	outputFlag(cmd, &format, formatYAML, formatJSON)
	return cmd
}

// manifest is a CSV without the empty status that its Go type prints.
type manifest struct {
	metav1.TypeMeta
	Metadata metav1.ObjectMeta                  `json:"metadata"`
	Spec     v1alpha1.ClusterServiceVersionSpec `json:"spec"`
}

func manifestOf(csv *v1alpha1.ClusterServiceVersion) manifest {
	return manifest{csv.TypeMeta, csv.ObjectMeta, csv.Spec}
}

func printManifests(out io.Writer, format string, manifests []manifest) error {
	if format == formatJSON && len(manifests) != 1 {
		return printData(out, format, struct {
			metav1.TypeMeta
			itemList[manifest]
		}{metav1.TypeMeta{APIVersion: "v1", Kind: "List"}, listOf(manifests)})
	}
	for i, m := range manifests {
		if i > 0 {
			fmt.Fprintln(out, "---")
		}
		if err := printData(out, format, m); err != nil {
			return err
		}
	}
	return nil
}
