package cli

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/psm-project/psm/pkg/internal/kube"
	"github.com/psm-project/psm/pkg/internal/observe"
	"github.com/psm-project/psm/pkg/internal/subscription"
)

type importOptions struct {
	*globals
	everywhere bool
}

func newImport(g *globals) *cobra.Command {
	o := &importOptions{globals: g}
	cmd := &cobra.Command{
		Use:   "import [NAME]",
		Short: "Print a ManagedOperator for each Subscription",
		Long: `Print a ManagedOperator for each Subscription, or for the Subscription NAME, with its
catalog, channel, approval, config and target namespaces. Nothing is changed.
Apply the output, and delete a Subscription once the ManagedOperator's status says
that it can be deleted. No pod restarts. Warnings name what has no counterpart.`,
		Example: "  psm import -n operators widget | kubectl apply -f -\n  psm import -A >operators.yaml",
		Args:    cobra.MaximumNArgs(1), ValidArgsFunction: cobra.NoFileCompletions,
		RunE: o.run,
	}
	cmd.Flags().BoolVarP(&o.everywhere, "all-namespaces", "A", false, "import the Subscriptions of every namespace")
	return cmd
}

func (o *importOptions) run(cmd *cobra.Command, names []string) error {
	namespace := cmp.Or(o.contextNamespace(), metav1.NamespaceDefault)
	if o.everywhere {
		namespace = metav1.NamespaceAll
	} else if o.namespaceGiven() {
		namespace = o.namespace
	}
	c, err := o.connect()
	if err != nil {
		return err
	}
	chosen, cluster, err := readForImport(cmd, c, namespace)
	if err != nil {
		return err
	}
	chosen = slices.DeleteFunc(chosen, func(u unstructured.Unstructured) bool { return len(names) > 0 && u.GetName() != names[0] })
	if len(chosen) == 0 {
		return noSubscription(namespace, names)
	}
	failures := 0
	for _, u := range chosen {
		object, warnings, err := cluster.Import(&u)
		if err != nil {
			failures++
			say(cmd.ErrOrStderr(), "error: Subscription %s/%s: %v", u.GetNamespace(), u.GetName(), err)
			continue
		}
		for _, warning := range warnings {
			warn(cmd, "Subscription %s/%s: %s", u.GetNamespace(), u.GetName(), warning)
		}
		say(cmd.OutOrStdout(), "---")
		if err := printData(cmd.OutOrStdout(), formatYAML, object.Object); err != nil {
			return err
		}
	}
	if failures > 0 {
		return fmt.Errorf("the output lacks %d of %d Subscriptions", failures, len(chosen))
	}
	return nil
}

func noSubscription(namespace string, names []string) error {
	what := "no Subscription"
	if len(names) > 0 {
		what += " " + names[0]
	}
	if namespace == metav1.NamespaceAll {
		return fmt.Errorf("the cluster has %s", what)
	}
	return fmt.Errorf("namespace %s has %s; name another namespace with -n, or all with -A", namespace, what)
}

// readForImport returns a namespace's Subscriptions. The caller may lack the right to the rest, which costs only a warning.
func readForImport(cmd *cobra.Command, c *kube.Client, namespace string) (chosen []unstructured.Unstructured, cluster subscription.Cluster, err error) {
	ctx := cmd.Context()
	if chosen, err = listKind(ctx, c, kube.SubscriptionKind, namespace); apierrors.IsNotFound(err) {
		return nil, cluster, fmt.Errorf("the cluster does not serve Subscriptions, so there is nothing to import: %w", err)
	} else if err != nil {
		return nil, cluster, err
	}
	all := chosen
	if namespace != metav1.NamespaceAll {
		if everywhere, err := listKind(ctx, c, kube.SubscriptionKind, metav1.NamespaceAll); err == nil {
			all = everywhere
		} // otherwise the ManagedOperators that exist still keep the names apart
	}
	for _, u := range all {
		cluster.Subscriptions = append(cluster.Subscriptions, subscription.Of(&u))
	}
	declared, err := listKind(ctx, c, kube.ManagedOperatorKind, metav1.NamespaceNone)
	if client.IgnoreNotFound(err) != nil {
		warn(cmd, "check that no ManagedOperator has one of these names already: %v", err)
	}
	for _, u := range declared {
		d := subscription.Declared{Name: u.GetName()}
		d.Namespace, _, _ = unstructured.NestedString(u.Object, "spec", "namespace")
		d.Package, _, _ = unstructured.NestedString(u.Object, "spec", "catalog", "package")
		cluster.Declared = append(cluster.Declared, d)
	}
	groups, err := listKind(ctx, c, kube.OperatorGroupKind, namespace)
	if err != nil {
		warn(cmd, "%v", err)
	}
	cluster.Groups = map[string][]subscription.Group{}
	for _, u := range groups {
		unstructured.RemoveNestedField(u.Object, "status") // what a selector picks today is no list to pin
		group := observe.OperatorGroupOf(&u)
		cluster.Groups[group.Namespace] = append(cluster.Groups[group.Namespace], subscription.Group{Name: group.Name, Targets: group.Targets})
	}
	return chosen, cluster, nil
}

func listKind(ctx context.Context, c *kube.Client, kind schema.GroupVersionKind, namespace string) ([]unstructured.Unstructured, error) {
	list := kube.UnstructuredList(kind)
	if err := c.List(ctx, list, client.InNamespace(namespace)); err != nil {
		return nil, fmt.Errorf("list the %ss: %w", kind.Kind, err)
	}
	return list.Items, nil
}
