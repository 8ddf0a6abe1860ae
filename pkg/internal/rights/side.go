package rights

import (
	"cmp"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/psm-project/psm/pkg/internal/desired"
)

const (
	defaultAccount = "default"
	// unknownTargets stands for target namespaces that are not known. No namespace has such a name.
	unknownTargets = "the target namespaces"
)

// side is an Operator in the form that is compared.
type side struct {
	csv     *v1alpha1.ClusterServiceVersion
	targets []string
	// shipped has the bundle's roles and bindings, but not those that are rendered from the CSV.
	shipped map[desired.Ref]*Object
	// actsAs has the accounts whose tokens the operator gets. own also has the accounts that the revision only brings along.
	actsAs, own sets.Set[string]
	unreadable  []error
	rules       map[desired.Ref]answer[[]rule]
}

func newSide(o Operator) *side {
	s := &side{
		csv: &v1alpha1.ClusterServiceVersion{}, targets: o.Targets, shipped: map[desired.Ref]*Object{}, actsAs: sets.New[string](), own: sets.New[string](),
		rules: map[desired.Ref]answer[[]rule]{},
	}
	if o.Revision == nil {
		return s
	}
	if s.csv = o.Revision.CSV; len(s.targets) == 0 {
		s.targets = []string{unknownTargets}
	}
	strategy := &s.csv.Spec.InstallStrategy.StrategySpec
	for _, permission := range slices.Concat(strategy.Permissions, strategy.ClusterPermissions) {
		s.own.Insert(permission.ServiceAccountName)
	}
	for _, d := range strategy.DeploymentSpecs {
		pod := &d.Spec.Template.Spec
		s.actsAs.Insert(cmp.Or(pod.ServiceAccountName, pod.DeprecatedServiceAccount, defaultAccount))
	}
	for _, object := range o.Revision.Objects() {
		if err := s.add(object); err != nil {
			s.unreadable = append(s.unreadable, err)
		}
	}
	s.own = s.own.Delete(defaultAccount).Union(s.actsAs)
	return s
}

func (s *side) add(object *desired.Object) error {
	if object.Kind == rbacv1.ServiceAccountKind {
		s.own.Insert(object.Name)
	}
	if object.Kind != "Secret" && (object.Group != rbacv1.GroupName || object.Phase == desired.PhasePermissions) {
		return nil
	}
	data, err := object.JSON()
	if err != nil {
		return err
	}
	var manifest Manifest
	if err := json.Unmarshal(data, &manifest); err != nil {
		return err
	}
	if object.Group == rbacv1.GroupName {
		shipped := manifest.Object(object.Kind)
		s.shipped[shipped.Ref] = shipped
	} else if account := manifest.Metadata.Annotations[corev1.ServiceAccountNameKey]; account != "" {
		s.actsAs.Insert(account) // Kubernetes writes the account's token into the Secret
	}
	return nil
}

// Manifest decodes a role or a binding.
type Manifest struct {
	Metadata        metav1.ObjectMeta       `json:"metadata"`
	Rules           []rbacv1.PolicyRule     `json:"rules"`
	AggregationRule *rbacv1.AggregationRule `json:"aggregationRule"`
	RoleRef         rbacv1.RoleRef          `json:"roleRef"`
	Subjects        []rbacv1.Subject        `json:"subjects"`
}

// Object keeps what a comparison needs.
func (m Manifest) Object(kind string) *Object {
	return &Object{
		Ref: Ref(kind, m.Metadata.Namespace, m.Metadata.Name), Labels: m.Metadata.Labels,
		Rules: m.Rules, AggregationRule: m.AggregationRule, RoleRef: m.RoleRef, Subjects: m.Subjects,
	}
}

// addLiveObjects takes the live form of what the other side ships. An object that cannot be read is left out, and so counts as new.
func (s *side) addLiveObjects(other *side, cluster Cluster) {
	for _, object := range other.objects() {
		if live, _ := cluster.Get(object.Ref); live != nil {
			s.shipped[object.Ref] = live
		}
	}
}

// objects returns the shipped objects of the given kinds, or else all, in a fixed order.
func (s *side) objects(kinds ...string) []*Object {
	objects := slices.SortedFunc(maps.Values(s.shipped), func(a, b *Object) int { return cmp.Or(cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Name, b.Name)) })
	return slices.DeleteFunc(objects, func(o *Object) bool { return len(kinds) > 0 && !slices.Contains(kinds, o.Kind) })
}

// changedRoles returns the shipped roles that an earlier side lacks, or has with other content.
func (s *side) changedRoles(before *side) []*Object {
	return slices.DeleteFunc(s.objects(kindRole, kindClusterRole), func(role *Object) bool { return reflect.DeepEqual(role, before.shipped[role.Ref]) })
}

func (s *side) servedAPIs() sets.Set[string] {
	apis := sets.New[string]()
	for _, api := range s.csv.Spec.APIServiceDefinitions.Owned {
		apis.Insert(api.Group + "/" + api.Version)
	}
	return apis
}

// holder is whoever has a right.
type holder struct {
	kind holderKind
	// name is set for a subject and for an aggregated role.
	name string
}

type holderKind int

const (
	// operator stands for all of a revision's own accounts, since whoever publishes the revision decides what runs as each.
	operator holderKind = iota
	subject
	aggregatedRole
	validatingWebhook
	mutatingWebhook
)

// holderOf names a binding's subject, and gives the account's name if the subject is an account in the operator's namespace.
func (s *side) holderOf(of rbacv1.Subject, bindingNamespace string) (_ holder, account string) {
	if qualified, isAccount := strings.CutPrefix(of.Name, "system:serviceaccount:"); isAccount && of.Kind == rbacv1.UserKind {
		of.Kind = rbacv1.ServiceAccountKind
		of.Namespace, of.Name, _ = strings.Cut(qualified, ":")
	}
	if of.Kind != rbacv1.ServiceAccountKind {
		return holder{subject, of.Kind + " " + of.Name}, ""
	}
	namespace := cmp.Or(of.Namespace, bindingNamespace)
	if namespace == s.csv.Namespace {
		account = of.Name
	}
	return holder{subject, of.Kind + " " + namespace + "/" + of.Name}, account
}
