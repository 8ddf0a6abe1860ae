package observe

import (
	"cmp"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/psm-project/psm/pkg/internal/desired"
	"github.com/psm-project/psm/pkg/internal/drift"
	"github.com/psm-project/psm/pkg/internal/kube"
	"github.com/psm-project/psm/pkg/internal/watch"
)

// OperatorGroup has the fields of an OperatorGroup that psm reads.
type OperatorGroup struct {
	Namespace, Name string
	// Targets has one empty name for all namespaces. It is nil until OLM has evaluated a selector.
	Targets []string
	// ExcludesGlobal is set when the global catalogs do not count in the namespace.
	ExcludesGlobal bool
	// FailsForward is set for the upgrade strategy TechPreviewUnsafeFailForward.
	FailsForward bool
	// ServiceAccount is the account with whose rights OLM installs operators in the namespace, or empty.
	ServiceAccount string
	// ProvidedAPIs has the APIs that OLM has reserved for the group's operators, each as Kind.version.group.
	ProvidedAPIs []string
	// Managers has the field managers of the components that apply it.
	Managers []string
	// Writer is the last field manager outside Managers to have changed the spec.
	Writer string
}

// OperatorGroupOf extracts the fields that psm reads.
func OperatorGroupOf(u *unstructured.Unstructured) *OperatorGroup {
	fields := kube.Fields[struct {
		Spec struct {
			TargetNamespaces []string              `json:"targetNamespaces"`
			Selector         *metav1.LabelSelector `json:"selector"`
			UpgradeStrategy  string                `json:"upgradeStrategy"`
			ServiceAccount   string                `json:"serviceAccountName"`
		} `json:"spec"`
		Status struct {
			Namespaces []string `json:"namespaces"`
		} `json:"status"`
	}](u)
	group := &OperatorGroup{
		Namespace: u.GetNamespace(), Name: u.GetName(), Targets: []string{metav1.NamespaceAll}, Managers: drift.Components(u.GetManagedFields()),
		FailsForward:   fields.Spec.UpgradeStrategy == "TechPreviewUnsafeFailForward",
		ServiceAccount: fields.Spec.ServiceAccount,
		ProvidedAPIs:   strings.FieldsFunc(u.GetAnnotations()["olm.providedAPIs"], func(r rune) bool { return r == ',' || r == ' ' }),
		ExcludesGlobal: u.GetAnnotations()["olm.operatorframework.io/exclude-global-namespace-resolution"] == "true",
	}
	group.Writer, _ = drift.Writer(slices.DeleteFunc(u.GetManagedFields(), func(entry metav1.ManagedFieldsEntry) bool {
		return slices.Contains(group.Managers, entry.Manager)
	}), "spec")
	switch selector := fields.Spec.Selector; {
	case len(fields.Spec.TargetNamespaces) > 0:
		group.Targets = fields.Spec.TargetNamespaces
	case selector != nil && len(selector.MatchLabels)+len(selector.MatchExpressions) > 0:
		group.Targets = fields.Status.Namespaces
	}
	return group
}

// NewOperatorGroups calls changed with a namespace whose OperatorGroups may have changed.
func NewOperatorGroups(cache *watch.Cache, changed func(namespace string)) *watch.Informer[OperatorGroup] {
	return watch.New(cache, watch.Kind[*unstructured.Unstructured, OperatorGroup]{
		Name: kube.OperatorGroupKind.Kind, List: kube.UnstructuredList(kube.OperatorGroupKind),
		Keep: func(u *unstructured.Unstructured, _ *OperatorGroup) *OperatorGroup { return OperatorGroupOf(u) },
	}, watch.Handlers[OperatorGroup]{Refreshed: changed, Changed: func(before, after *OperatorGroup) { changed(cmp.Or(after, before).Namespace) }})
}

// IsOnlyOf reports whether a component created the group, and so may set its targets.
func (g *OperatorGroup) IsOnlyOf(component desired.Key) bool {
	return slices.Equal(g.Managers, []string{drift.ManagerOf(component.String())})
}

// Has reports whether the group has exactly these targets.
func (g *OperatorGroup) Has(targets []string) bool {
	return slices.Equal(slices.Sorted(slices.Values(g.Targets)), slices.Sorted(slices.Values(targets)))
}
