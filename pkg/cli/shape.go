package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/psm-project/psm/embed"
	"github.com/psm-project/psm/pkg/component"
	"github.com/psm-project/psm/pkg/internal/desired"
	"github.com/psm-project/psm/pkg/internal/source"
	"github.com/psm-project/psm/pkg/internal/state"
)

const (
	imageVariable = "PACKAGESERVER_IMAGE"
	autoTopology  = "auto"
	stdinPath     = "-"
)

// shape is the flags that decide what the desired CSVs are. start, render, diff and resolve share them.
type shape struct {
	*globals
	flags *pflag.FlagSet

	manifests, ignore                 []string
	instance, topology                string
	name, image, interval             string
	globalNamespace, nodeSelectorText string
	// storedNodeSelector comes from the controller's settings.
	storedNodeSelector *string
}

func (s *shape) bind(cmd *cobra.Command, g *globals) {
	s.globals, s.flags = g, cmd.Flags()
	s.flags.StringArrayVar(&s.manifests, "manifests", nil,
		"file, folder or bundle with CSVs, 'embedded' for the package server, or '-' for standard input; repeatable (default embedded)")
	s.flags.StringVar(&s.instance, "instance", "",
		"name of this psm among several (default 'packageserver' with the embedded CSV, else 'default')")
	choiceFlag(cmd, &s.topology, "topology", "", "control plane topology",
		autoTopology, string(component.HighlyAvailable), string(component.SingleReplica))
	s.flags.StringArrayVar(&s.ignore, "ignore", nil, "keep the live value at NAME:POINTER; repeatable")
	s.flags.StringVar(&s.globalNamespace, "global-namespace", "openshift-marketplace", "namespace of the catalogs that every namespace sees")
	s.flags.StringVar(&s.name, "name", "packageserver", "embedded CSV: its name")
	s.flags.StringVar(&s.image, "image", "", "embedded CSV: the package server's image (default $"+imageVariable+")")
	s.flags.StringVar(&s.interval, "interval", "", "embedded CSV: how often the package server rereads catalogs, such as 5m")
	s.flags.StringVar(&s.nodeSelectorText, "node-selector", "",
		"embedded CSV: KEY=VALUE,... in place of Linux master nodes; empty for any node")
}

func (s *shape) embedded() bool {
	return len(s.manifests) == 0 || slices.Contains(s.manifests, desired.EmbeddedSource)
}

func (s *shape) owner() desired.Owner {
	instance := desired.DefaultInstance
	if s.embedded() {
		instance = desired.StockInstance
	}
	return desired.Owner{Namespace: s.namespace, Instance: cmp.Or(s.instance, instance)}
}

// fixedTopology is empty if the cluster decides.
func (s *shape) fixedTopology() component.Topology {
	if s.topology == autoTopology {
		return ""
	}
	return component.Topology(s.topology)
}

func (s *shape) packageServerImage() string {
	// A value that was piped into a Secret or a variable often ends in a line break.
	return strings.TrimSpace(cmp.Or(s.image, os.Getenv(imageVariable)))
}

// nodeSelector is nil when the manifest's own applies.
func (s *shape) nodeSelector() *string {
	if s.flags.Changed("node-selector") {
		return &s.nodeSelectorText
	}
	return s.storedNodeSelector
}

// settings is what a controller stores, and adopt takes back for each flag that was not given.
func (s *shape) settings() state.Settings {
	settings := state.Settings{Topology: string(s.fixedTopology()), Ignore: s.ignore, GlobalNamespace: s.globalNamespace}
	if s.embedded() {
		settings.Embedded = &state.Embedded{Name: s.name, Image: s.packageServerImage(), Interval: s.interval, NodeSelector: s.nodeSelector()}
	}
	return settings
}

func (s *shape) adopt(controller state.Controller) {
	unlessGiven := func(flag string, value *string, stored string) {
		if !s.flags.Changed(flag) && stored != "" {
			*value = stored
		}
	}
	unlessGiven("instance", &s.instance, controller.Instance)
	unlessGiven("topology", &s.topology, controller.Settings.Topology)
	unlessGiven("global-namespace", &s.globalNamespace, controller.Settings.GlobalNamespace)
	if !s.flags.Changed("ignore") {
		s.ignore = controller.Settings.Ignore
	}
	if embedded := controller.Settings.Embedded; embedded != nil {
		unlessGiven("name", &s.name, embedded.Name)
		unlessGiven("interval", &s.interval, embedded.Interval)
		s.image, s.storedNodeSelector = cmp.Or(s.packageServerImage(), embedded.Image), embedded.NodeSelector
	}
}

// loader checks the flags and prepares to read the manifests. stdin is nil for a command that must be able to read again.
func (s *shape) loader(stdin io.Reader) (*source.Loader, error) {
	if err := s.owner().Validate(); err != nil {
		return nil, err
	}
	if reasons := validation.IsDNS1123Label(s.globalNamespace); len(reasons) > 0 {
		return nil, fmt.Errorf("--global-namespace is %q: %s", s.globalNamespace, reasons[0])
	}
	if slices.Contains(s.manifests, "") {
		return nil, errors.New("--manifests is empty; give a file or a folder")
	}
	paths := slices.DeleteFunc(slices.Clone(s.manifests), func(path string) bool { return path == stdinPath || path == desired.EmbeddedSource })
	loader := source.NewLoader(s.namespace, paths)
	if slices.Contains(s.manifests, stdinPath) {
		if stdin == nil {
			return nil, errors.New("the controller cannot reload standard input; give --manifests a file or a folder")
		}
		loader.AddStdin(stdin)
	}
	if s.embedded() {
		c, err := s.packageServer()
		if err != nil {
			return nil, err
		}
		loader.Add(c)
	}
	return loader, nil
}

func (s *shape) packageServer() (*desired.Revision, error) {
	settings := desired.PackageServer{
		Name: s.name, Namespace: s.namespace, Image: s.packageServerImage(), Interval: s.interval, GlobalNamespace: s.globalNamespace,
	}
	if settings.Image == "" {
		return nil, fmt.Errorf("the embedded CSV needs the package server's image: set %s or pass --image, or name your own CSVs with --manifests", imageVariable)
	}
	if selector := s.nodeSelector(); selector != nil {
		var err error
		if settings.NodeSelector, err = labels.ConvertSelectorToLabelsMap(*selector); err != nil {
			return nil, fmt.Errorf("--node-selector is not KEY=VALUE,...: %w", err)
		}
	}
	return settings.Component(embed.PackageServer)
}

func (s *shape) ignoreRules() (desired.IgnoreRules, error) {
	rules, err := desired.ParseIgnoreRules(s.ignore)
	if err != nil {
		return nil, fmt.Errorf("--ignore: %w", err)
	}
	return rules, nil
}
