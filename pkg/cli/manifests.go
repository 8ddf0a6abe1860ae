package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"

	"github.com/psm-project/psm/pkg/internal/desired"
	"github.com/psm-project/psm/pkg/internal/kube"
	"github.com/psm-project/psm/pkg/internal/state"
	"github.com/psm-project/psm/pkg/internal/store"
)

// selection is the manifests that a one-shot command works on.
type selection struct {
	set        *desired.Set
	components []*desired.Revision
	// failures are reported at the end, so that one bad manifest costs the others nothing.
	failures []error
}

// load reads the manifests once, and picks the named ones, or all. c is nil for a command that asks no cluster.
func (s *shape) load(cmd *cobra.Command, c *kube.Client, names []string) (*selection, error) {
	loader, err := s.loader(cmd.InOrStdin())
	if err != nil {
		return nil, err
	}
	if c != nil {
		loader.PullSecret = pullSecrets(c)
	}
	result := loader.LoadAll(cmd.Context())
	for _, warning := range result.Warnings {
		warn(cmd, "%s", warning)
	}
	if err := requireUsable(result.Set); err != nil {
		return nil, err
	}
	picked := &selection{set: result.Set, components: result.Set.Usable()}
	for _, problem := range problemsOf(result.Set) {
		picked.failures = append(picked.failures, errors.New(problem))
	}
	if len(names) == 0 {
		return picked, nil
	}
	var known, wanted []desired.Key
	for _, c := range picked.components {
		known = append(known, c.Key())
	}
	for _, name := range names {
		key, err := desired.Find(name, known)
		if err != nil {
			return nil, picked.err(err)
		}
		wanted = append(wanted, key)
	}
	picked.components = slices.DeleteFunc(picked.components, func(c *desired.Revision) bool { return !slices.Contains(wanted, c.Key()) })
	return picked, nil
}

func (s *selection) fail(err error) { s.failures = append(s.failures, err) }

func (s *selection) err(more ...error) error { return errors.Join(append(s.failures, more...)...) }

// answer ends a command that asks a question. A failure outweighs either answer.
func (s *selection) answer(yes bool) error {
	if err := s.err(); err != nil || yes {
		return err
	}
	return errAnswerIsNo
}

func pullSecrets(c *kube.Client) func(context.Context, string, string) (*corev1.Secret, error) {
	return func(ctx context.Context, namespace, name string) (*corev1.Secret, error) {
		secret := &corev1.Secret{}
		return secret, c.Get(ctx, desired.Key{Namespace: namespace, Name: name}, secret)
	}
}

// problemsOf is bounded, since a folder can hold thousands of broken files.
func problemsOf(set *desired.Set) []string {
	const most = 20
	problems := set.Problems()
	if len(problems) <= most {
		return problems
	}
	return append(problems[:most], fmt.Sprintf("%d more sources cannot be used", len(problems)-most))
}

func requireUsable(set *desired.Set) error {
	switch problems := problemsOf(set); {
	case len(set.Usable()) > 0:
		return nil
	case len(problems) > 0:
		return fmt.Errorf("no manifest is usable:\n%s", strings.Join(problems, "\n"))
	}
	return errors.New("--manifests holds no ClusterServiceVersion; in a folder, psm reads the files that end in .yaml, .yml or .json")
}

// adoptController takes the settings of the controller that these flags would start, and returns what it has stored, if anything.
func (s *shape) adoptController(cmd *cobra.Command, c *kube.Client) *state.Instance {
	instances, _, err := store.ReadInstances(cmd.Context(), c, desired.Owner{Namespace: s.namespace})
	if err != nil {
		warn(cmd, "using the flags alone, without the controller's settings: %v", err)
		return &state.Instance{}
	}
	candidates := slices.DeleteFunc(instances, func(i store.Instance) bool {
		return cmp.Or(s.instance, i.Controller.Instance) != i.Controller.Instance || (s.instance == "" && s.embedded() && i.Settings.Embedded == nil)
	})
	at := slices.IndexFunc(candidates, func(i store.Instance) bool { return i.Controller.Instance == s.owner().Instance })
	if len(candidates) == 1 {
		at = 0
	}
	if at < 0 {
		return &state.Instance{}
	}
	s.adopt(candidates[at].Controller)
	return candidates[at].Instance
}

// replacedBy names the successor that a manifest or the controller knows of.
func (s *selection) replacedBy(key desired.Key, controller *state.Instance) string {
	for _, record := range controller.Statuses {
		if record.Key() == key && record.ReplacedBy != "" {
			return record.ReplacedBy
		}
	}
	return s.set.Successor(key)
}

// componentOf is the name that a revision's component has, unless a record gives it another.
func componentOf(r *desired.Revision) desired.Key {
	if r.Bundle != nil {
		return desired.Key{Namespace: r.CSV.Namespace, Name: r.Bundle.Name}
	}
	return desired.Key{Namespace: r.CSV.Namespace, Name: desired.Stem(r.CSV.Name)}
}

func isNamed(r *desired.Revision, name string) bool {
	return desired.Named(r.Key(), name) || desired.Named(componentOf(r), name)
}
