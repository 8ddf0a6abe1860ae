package subscription

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/validation"

	api "github.com/psm-project/psm/pkg/api/v1alpha1"
)

// ownNamespace is psm's, which the ManagedOperator CRD refuses.
const ownNamespace = "psm-system"

// Cluster is what a ManagedOperator for a Subscription depends on, besides that Subscription.
type Cluster struct {
	// Subscriptions has all that can be read, since names must differ across namespaces.
	Subscriptions []Subscription
	Declared      []Declared
	// Groups has the OperatorGroups by namespace.
	Groups map[string][]Group
}

// Declared is a ManagedOperator that exists. Package is empty unless it follows a catalog.
type Declared struct{ Name, Namespace, Package string }

// Group is an OperatorGroup. Targets has one empty name for all namespaces, and is nil if a selector picks the namespaces.
type Group struct {
	Name    string
	Targets []string
}

// Import returns the ManagedOperator for a Subscription, and a warning for each thing that the ManagedOperator does not carry over.
func (c Cluster) Import(u *unstructured.Unstructured) (_ *unstructured.Unstructured, warnings []string, _ error) {
	s := Of(u)
	if err := c.check(s); err != nil {
		return nil, nil, err
	}
	catalog := map[string]any{"source": "catalogsource://" + s.CatalogNamespace + "/" + s.Catalog, "package": s.Package}
	if s.Channel != "" {
		catalog["channel"] = s.Channel
	}
	spec := map[string]any{"namespace": s.Namespace, "catalog": catalog, "rollout": map[string]any{"approval": string(api.ApprovalAutomatic)}}
	if s.Manual {
		spec["rollout"] = map[string]any{"approval": string(api.ApprovalManual)}
	}
	// The Go type would drop nodeSelector: {}, which removes the CSV's selector.
	config, _, _ := unstructured.NestedMap(u.Object, "spec", "config")
	if delete(config, "selector"); len(config) > 0 {
		spec["config"] = config
	}
	switch groups := c.Groups[s.Namespace]; {
	case len(groups) != 1:
		warnings = append(warnings, fmt.Sprintf("targetNamespaces is left out: psm found %d OperatorGroups in the namespace, and OLM needs one", len(groups)))
	case groups[0].Targets == nil:
		warnings = append(warnings, "targetNamespaces is left out, because OperatorGroup "+groups[0].Name+" has a selector; psm goes on using that group")
	default:
		_ = unstructured.SetNestedStringSlice(spec, groups[0].Targets, "targetNamespaces") // only a parent that is no mapping fails
	}
	name := c.nameFor(s)
	if slices.ContainsFunc(c.Declared, func(d Declared) bool { return d.Name == name }) {
		warnings = append(warnings, "ManagedOperator "+name+" exists already; compare the two with kubectl diff before you apply")
	}
	return &unstructured.Unstructured{Object: map[string]any{
		"apiVersion": api.GroupVersion.String(), "kind": api.ManagedOperatorKind, "metadata": map[string]any{"name": name}, "spec": spec,
	}}, slices.Concat(warnings, c.stateWarnings(s), configWarnings(s.Config)), nil
}

func (c Cluster) check(s Subscription) error {
	switch {
	case s.ConfigErr != nil:
		return fmt.Errorf("spec.config: %w; correct the Subscription", s.ConfigErr)
	case s.Package == "" || max(len(s.Package), len(s.Channel)) > validation.DNS1123SubdomainMaxLength:
		return errors.New("spec.name is empty, or spec.name or spec.channel has more than 253 characters; correct the Subscription")
	case len(validation.IsDNS1123Label(s.CatalogNamespace))+len(validation.IsDNS1123Subdomain(s.Catalog)) > 0:
		return fmt.Errorf("spec.sourceNamespace %.70q and spec.source %.70q name no CatalogSource; correct the Subscription", s.CatalogNamespace, s.Catalog)
	case s.Namespace == ownNamespace:
		return errors.New("psm manages no operator in " + ownNamespace + ", because uninstalling psm deletes that namespace")
	}
	for _, other := range c.Subscriptions {
		if other.Namespace == s.Namespace && other.Package == s.Package && other.Name != s.Name {
			return fmt.Errorf("the Subscription %s is for the package %s too; delete one of the two", other.Name, s.Package)
		}
	}
	return nil
}

// nameFor gives the same name whichever Subscriptions are imported together.
func (c Cluster) nameFor(s Subscription) string {
	for _, d := range c.Declared {
		if d.Namespace == s.Namespace && d.Package == s.Package {
			return d.Name
		}
	}
	names := s.names()
	for _, name := range names[:len(names)-1] {
		isDeclared := slices.ContainsFunc(c.Declared, func(d Declared) bool { return d.Name == name })
		isWanted := slices.ContainsFunc(c.Subscriptions, func(other Subscription) bool {
			return (other.Namespace != s.Namespace || other.Name != s.Name) && slices.Contains(other.names(), name)
		})
		if !isDeclared && !isWanted && len(name) <= validation.DNS1123LabelMaxLength {
			return name
		}
	}
	return names[len(names)-1]
}

// names lists the possible names of a Subscription's ManagedOperator, the best first. The last is always valid and unique.
func (s Subscription) names() []string {
	name, hash := strings.ReplaceAll(s.Name, ".", "-"), sha256.Sum256([]byte(s.Namespace+"/"+s.Name))
	return []string{name, name + "-" + s.Namespace, fmt.Sprintf("%.54s-%x", name, hash[:4])}
}

func (c Cluster) stateWarnings(s Subscription) (warnings []string) {
	if s.InstalledCSV == "" {
		warnings = append(warnings, "the Subscription has installed nothing, so psm waits until the Subscription is deleted")
		if s.StartingCSV != "" {
			warnings = append(warnings, "startingCSV has no counterpart; to start at "+s.StartingCSV+", set spec.catalog.version to that version")
		}
	}
	at := slices.IndexFunc(c.Subscriptions, func(other Subscription) bool { return other.Namespace == s.Namespace && other.Manual })
	if at >= 0 && !s.Manual {
		warnings = append(warnings, "OLM holds every upgrade in the namespace for approval, because Subscription "+c.Subscriptions[at].Name+
			" is Manual; psm does not, unless you set spec.rollout.approval to Manual")
	}
	return warnings
}

func configWarnings(config *v1alpha1.SubscriptionConfig) (warnings []string) {
	if config == nil {
		return nil
	}
	if config.Selector != nil {
		warnings = append(warnings, "config.selector is left out; OLM ignores the field too")
	}
	if setsProxy(config) {
		warnings = append(warnings, "config.env sets a proxy variable; on OpenShift "+proxyOverride)
	}
	if a := config.Affinity; a != nil && (isEmpty(a.NodeAffinity) || isEmpty(a.PodAffinity) || isEmpty(a.PodAntiAffinity)) {
		warnings = append(warnings, "config.affinity has an empty part, with which psm only removes that part of the CSV's affinity; the pods may restart once")
	}
	if repeats(config.Env, envName) || repeats(config.Volumes, volumeName) || repeats(config.VolumeMounts, mountName) {
		warnings = append(warnings, "config has one name twice in env, volumes or volumeMounts, which OLM cannot apply on top of psm's CSV; "+
			"psm waits until the Subscription is deleted, and the pods restart then")
	}
	return warnings
}

func repeats[T any](items []T, name func(T) string) bool {
	seen := map[string]bool{}
	for _, item := range items {
		seen[name(item)] = true
	}
	return len(seen) < len(items)
}
