package cli

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/psm-project/psm/pkg/internal/text"
)

// completionTimeout keeps a shell from hanging on a cluster that does not answer.
const completionTimeout = 3 * time.Second

// completeName offers the names of the components and of their CSVs.
func (g *globals) completeName(cmd *cobra.Command, args []string, _ string) ([]string, cobra.ShellCompDirective) {
	if cmd.ValidateArgs(append(args, "")) != nil {
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	ctx, cancel := context.WithTimeout(cmd.Context(), completionTimeout)
	defer cancel()
	names := sets.New[string]()
	if _, r, err := g.read(ctx); err == nil {
		for _, e := range r.Entries {
			names.Insert(text.Printable(r.Name(e.Key())), text.Printable(r.Name(e.ComponentKey())))
		}
	}
	return sets.List(names), cobra.ShellCompDirectiveNoFileComp
}

func (g *globals) completeFlags(root *cobra.Command) {
	kubeconfig := func() clientcmdapi.Config {
		config, _ := g.clientConfig().RawConfig() // an unreadable kubeconfig gives no completions
		return config
	}
	for flag, values := range map[string]func(context.Context) []string{
		"namespace": g.namespaces,
		"context":   func(context.Context) []string { return slices.Sorted(maps.Keys(kubeconfig().Contexts)) },
		"cluster":   func(context.Context) []string { return slices.Sorted(maps.Keys(kubeconfig().Clusters)) },
		"user":      func(context.Context) []string { return slices.Sorted(maps.Keys(kubeconfig().AuthInfos)) },
	} {
		_ = root.RegisterFlagCompletionFunc(flag, func(cmd *cobra.Command, _ []string, _ string) ([]string, cobra.ShellCompDirective) {
			return values(cmd.Context()), cobra.ShellCompDirectiveNoFileComp
		}) // the flag exists
	}
}

func (g *globals) namespaces(ctx context.Context) []string {
	ctx, cancel := context.WithTimeout(ctx, completionTimeout)
	defer cancel()
	var list corev1.NamespaceList
	if c, err := g.connect(); err != nil || c.List(ctx, &list) != nil {
		return nil
	}
	var names []string
	for _, namespace := range list.Items {
		names = append(names, namespace.Name)
	}
	return names
}
