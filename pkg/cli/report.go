package cli

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/psm-project/psm/pkg/internal/desired"
	"github.com/psm-project/psm/pkg/internal/kube"
	"github.com/psm-project/psm/pkg/internal/state"
	"github.com/psm-project/psm/pkg/internal/store"
	"github.com/psm-project/psm/pkg/internal/watch"
)

// report is what the controllers of a namespace have stored. status, pause and resume work from it alone.
type report struct {
	namespace string
	entries   []entry
	// stopped has the instances that are not running.
	stopped  []string
	problems []error
}

type entry struct {
	state.Status
	instance string
	stale    bool
}

func readReport(ctx context.Context, c *kube.Client, namespace string) (*report, error) {
	instances, problems, err := store.ReadInstances(ctx, c, desired.Owner{Namespace: namespace})
	if err != nil {
		return nil, err
	}
	r := &report{namespace: namespace, problems: problems}
	for _, instance := range instances {
		if !instance.Running {
			r.stopped = append(r.stopped, instance.Controller.Instance)
		}
		for _, status := range instance.Statuses {
			r.entries = append(r.entries, entry{status, instance.Controller.Instance, !instance.Covers(status.ComponentKey())})
		}
	}
	// What a stopped instance says of a CSV is history once a running one speaks of it.
	current := map[desired.Key]bool{}
	for _, e := range r.entries {
		current[e.Key()] = current[e.Key()] || !e.stale
	}
	r.entries = slices.DeleteFunc(r.entries, func(e entry) bool { return e.stale && current[e.Key()] })
	slices.SortStableFunc(r.entries, func(a, b entry) int { return desired.CompareKeys(a.Key(), b.Key()) })
	return r, nil
}

// only narrows the report to the component that name means.
func (r *report) only(name string) error {
	if len(r.entries) == 0 {
		return fmt.Errorf("no component is named %q: %s", name, r.nothingHere())
	}
	if ofComponent := slices.DeleteFunc(slices.Clone(r.entries), func(e entry) bool { return !desired.Named(e.ComponentKey(), name) }); len(ofComponent) == 1 {
		name = ofComponent[0].Key().String()
	}
	key, err := desired.Find(name, r.keys())
	if err != nil {
		return err
	}
	r.entries = slices.DeleteFunc(r.entries, func(e entry) bool { return e.Key() != key })
	return nil
}

func (r *report) keys() []desired.Key {
	keys := make([]desired.Key, len(r.entries))
	for i, e := range r.entries {
		keys[i] = e.Key()
	}
	return slices.Compact(keys)
}

func (r *report) nothingHere() string {
	return fmt.Sprintf("no psm is running in namespace %s, or it has not reported yet; pass the controller's namespace with --namespace", r.namespace)
}

// followReport calls done with the report, now and whenever it may have changed, until done returns true or ctx ends.
func followReport(ctx context.Context, c *kube.Client, namespace string, done func(*report, error) bool) bool {
	// A Lease expires without an event.
	const recheck = 2 * time.Second
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	changed := make(chan struct{}, 1)
	watch.New(watch.NewCache(ctx, c), watch.Kind[*metav1.PartialObjectMetadata, string]{
		Name: "ConfigMap", List: kube.MetadataList(kube.ConfigMapKind), Labels: watch.Selector(state.WithoutRevisions),
		Keep: func(cm *metav1.PartialObjectMetadata, _ *string) *string { return new(cm.ResourceVersion) },
	}, watch.OnAnyChange[string](func() { signal(changed) })).Use(namespace)
	for {
		r, err := readReport(ctx, c, namespace)
		if ctx.Err() != nil {
			return false
		}
		if done(r, err) {
			return true
		}
		select {
		case <-changed:
		case <-time.After(recheck):
		case <-ctx.Done():
		}
	}
}

// completeName offers the components' names to the shell.
func (g *globals) completeName(cmd *cobra.Command, args []string, _ string) ([]string, cobra.ShellCompDirective) {
	ctx, cancel := context.WithTimeout(cmd.Context(), 3*time.Second)
	defer cancel()
	var names []string
	if c, err := g.connect(); err == nil && len(args) == 0 {
		if r, err := readReport(ctx, c, g.namespace); err == nil {
			for _, key := range r.keys() {
				names = append(names, shortName(key, g.namespace))
			}
		}
	}
	return names, cobra.ShellCompDirectiveNoFileComp
}

// shortName leaves out the controller's own namespace.
func shortName(key desired.Key, namespace string) string {
	if key.Namespace == namespace {
		return key.Name
	}
	return key.String()
}
