package cli

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/psm-project/psm/pkg/internal/cluster"
	"github.com/psm-project/psm/pkg/internal/desired"
	"github.com/psm-project/psm/pkg/internal/state"
)

// selection is the manifests that a one-shot command works on.
type selection struct {
	set        *desired.Set
	components []*desired.Revision
	// failures are reported at the end, so that one bad manifest costs the others nothing.
	failures []error
}

// load reads the manifests once, and picks the named ones, or all.
func (s *shape) load(cmd *cobra.Command, names []string) (*selection, error) {
	loader, err := s.loader(cmd.InOrStdin())
	if err != nil {
		return nil, err
	}
	result := loader.Load()
	for _, warning := range result.Warnings {
		warn(cmd, "%s", warning)
	}
	if err := requireUsable(result.Set); err != nil {
		return nil, err
	}
	picked := &selection{set: result.Set, components: result.Set.Usable()}
	for _, problem := range result.Set.Problems() {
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

func requireUsable(set *desired.Set) error {
	switch problems := set.Problems(); {
	case len(set.Usable()) > 0:
		return nil
	case len(problems) > 0:
		return fmt.Errorf("no manifest is usable:\n%s", strings.Join(problems, "\n"))
	}
	return errors.New("--manifests holds no ClusterServiceVersion; in a folder, psm reads the files that end in .yaml, .yml or .json")
}

// adoptController takes the settings of the controller that these flags would start, and returns what it has stored, if anything.
func (s *shape) adoptController(cmd *cobra.Command, c *cluster.Cluster) *state.Instance {
	stored, err := c.ReadState(cmd.Context(), desired.Owner{Namespace: s.namespace})
	if err != nil {
		warn(cmd, "using the flags alone, without the controller's settings: %v", err)
		return &state.Instance{}
	}
	candidates := slices.DeleteFunc(stored.Instances, func(i *state.Instance) bool {
		return cmp.Or(s.instance, i.Instance) != i.Instance || (s.instance == "" && s.embedded() && i.Settings.Embedded == nil)
	})
	at := slices.IndexFunc(candidates, func(i *state.Instance) bool { return i.Instance == s.owner().Instance })
	if len(candidates) == 1 {
		at = 0
	}
	if at < 0 {
		return &state.Instance{}
	}
	s.adopt(candidates[at].Controller)
	return candidates[at]
}

// replacedBy names the successor that a manifest or the controller knows of.
func (s *selection) replacedBy(key desired.Key, controller *state.Instance) string {
	for _, record := range controller.Components {
		if record.Key() == key && record.ReplacedBy != "" {
			return record.ReplacedBy
		}
	}
	return s.set.Successor(key)
}
