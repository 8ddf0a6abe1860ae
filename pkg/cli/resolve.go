package cli

import (
	"context"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/psm-project/psm/pkg/internal/dependency"
	"github.com/psm-project/psm/pkg/internal/kube"
	"github.com/psm-project/psm/pkg/internal/resolve"
	"github.com/psm-project/psm/pkg/internal/state"
	"github.com/psm-project/psm/pkg/internal/text"
)

type catalogOptions struct {
	timeout   time.Duration
	addresses []string
}

func (o *catalogOptions) bind(cmd *cobra.Command) {
	periodFlag(cmd, &o.timeout, "catalog-timeout", dependency.DefaultTimeout, "how long a catalog has for one question")
	cmd.Flags().StringArrayVar(&o.addresses, "catalog-address", nil,
		"reach a catalog at another address, as NAMESPACE/NAME=HOST:PORT; repeatable")
}

// resolver returns a Resolver. The caller sets its Cluster.
func (o *catalogOptions) resolver(globalNamespace string) (*dependency.Resolver, error) {
	r := &dependency.Resolver{GlobalNamespace: globalNamespace, Timeout: o.timeout, Addresses: map[resolve.CatalogKey]string{}}
	for _, override := range o.addresses {
		catalog, address, _ := strings.Cut(override, "=")
		namespace, name, _ := strings.Cut(catalog, "/")
		if _, port, err := net.SplitHostPort(address); err != nil || port == "" || namespace == "" || name == "" {
			return r, fmt.Errorf("--catalog-address is %q; write NAMESPACE/NAME=HOST:PORT", override)
		}
		r.Addresses[resolve.CatalogKey{Namespace: namespace, Name: name}] = address
	}
	return r, nil
}

type resolveOptions struct {
	manifestFlags
	catalogs catalogOptions
	format   string
}

// resolveItem is one component in the JSON output.
type resolveItem struct {
	Namespace    string               `json:"namespace"`
	Name         string               `json:"name"`
	Dependencies []resolve.Dependency `json:"dependencies"`
	Warnings     []string             `json:"warnings"`
}

func newResolve(g *globals) *cobra.Command {
	o := &resolveOptions{}
	cmd := &cobra.Command{
		Use:   "resolve [NAME...]",
		Short: "Find a provider for each API that the manifests require",
		Long: `Find a provider for each API that the manifests require: among the namespace's
CSVs, the APIs that the cluster serves, and the live catalogs.

Nothing is changed. Exits 0 when all is resolved, 1 when not and 2 on an error.`,
		Example:           "  psm resolve --namespace operators --manifests ./csvs --catalog-address olm/community=127.0.0.1:50051",
		Annotations:       map[string]string{asksQuestion: "true"},
		RunE:              o.run,
		ValidArgsFunction: g.completeName,
	}
	o.bind(cmd, g)
	o.catalogs.bind(cmd)
	outputFlag(cmd, &o.format, formatText, formatJSON)
	return cmd
}

func (o *resolveOptions) run(cmd *cobra.Command, names []string) error {
	c, r, err := o.findController(cmd, names)
	if err != nil {
		return err
	}
	controller := o.adoptController(r)
	if o.packageServerImage() == "" {
		o.image = "unused" // the image does not affect a CSV's requirements
	}
	resolver, err := o.catalogs.resolver(o.globalNamespace)
	if err != nil {
		return err
	}
	resolver.Cluster = dependency.NewCluster(c)
	picked, err := o.load(cmd.Context(), cmd, c, names)
	if err != nil {
		return err
	}
	var items []resolveItem
	resolved, neighbours := true, map[string][]resolve.Neighbour{}
	for _, component := range picked.components {
		var result resolve.Result
		var err error
		if namespace := component.CSV.Namespace; resolve.NeedsAny(component) {
			if neighbours[namespace] == nil {
				neighbours[namespace], err = picked.neighbours(cmd.Context(), c, namespace, controller)
			}
			if err == nil {
				result, err = resolver.Resolve(cmd.Context(), component, neighbours[namespace])
			}
		}
		if err != nil {
			picked.fail(fmt.Errorf("%s: %w", component.Key(), err))
			if kube.IsUnreachable(err) {
				break
			}
			continue
		}
		resolved = resolved && result.Resolved()
		items = append(items, resolveItem{component.CSV.Namespace, component.CSV.Name, orEmpty(result.Dependencies), orEmpty(result.Warnings)})
	}
	if err := printResolutions(cmd.OutOrStdout(), o.format, items); err != nil {
		return err
	}
	if err := picked.err(); err != nil || resolved {
		return err
	}
	return errAnswerIsNo
}

// neighbours are a namespace's live CSVs, and the manifests that psm would create there.
func (s *selection) neighbours(ctx context.Context, c *kube.Client, namespace string, controller *state.Instance) ([]resolve.Neighbour, error) {
	live, err := dependency.ListCSVs(ctx, c, namespace)
	if err != nil {
		return nil, err
	}
	var neighbours []resolve.Neighbour
	replaced := map[string]bool{}
	for _, csv := range live {
		neighbours = append(neighbours, csv.Neighbour)
		replaced[csv.Version.Replaces] = replaced[csv.Version.Replaces] || !csv.Copied
	}
	for _, m := range s.set.In(namespace) {
		if s.replacedBy(m.Key(), controller) == "" && !replaced[m.CSV.Name] {
			neighbours = append(neighbours, resolve.NeighbourOf(m.CSV))
		}
	}
	return neighbours, nil
}

func printResolutions(out io.Writer, format string, items []resolveItem) error {
	if format == formatJSON {
		return printData(out, format, listOf(items))
	}
	for _, item := range items {
		if len(item.Dependencies) == 0 {
			say(out, "%s/%s requires nothing", item.Namespace, item.Name)
		} else {
			say(out, "%s/%s", item.Namespace, item.Name)
			item.printBranches(out, item.Name, "", map[string]bool{item.Name: true})
		}
		for _, warning := range item.Warnings {
			say(out, "warning: %s", text.Line(warning, 2000))
		}
	}
	return nil
}

// printBranches shows a bundle's own requirements under its first mention only, which also ends cycles.
func (item resolveItem) printBranches(out io.Writer, parent, indent string, expanded map[string]bool) {
	children := slices.DeleteFunc(slices.Clone(item.Dependencies), func(d resolve.Dependency) bool { return d.RequiredBy != parent })
	for i, d := range children {
		branch, below := "├─ ", indent+"│  "
		if i == len(children)-1 {
			branch, below = "└─ ", indent+"   "
		}
		provider := d.Bundle
		if d.Catalog != "" {
			provider += fmt.Sprintf(" (package %s, channel %s, catalog %s)", d.Package, d.Channel, d.Catalog)
		}
		if !d.Reason.Resolved() {
			provider += " UNRESOLVED"
		}
		say(out, "%s%s%s", indent, branch, text.Line(strings.TrimSuffix(d.Subject()+": "+strings.TrimSpace(provider), ": "), 2000))
		say(out, "%s%s: %s", below, d.Reason, text.Line(d.Message, 2000))
		if d.Catalog != "" && !expanded[d.Bundle] {
			expanded[d.Bundle] = true
			item.printBranches(out, d.Bundle, below, expanded)
		}
	}
}
