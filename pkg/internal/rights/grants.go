package rights

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/psm-project/psm/pkg/internal/desired"
)

// grant gives rules to one holder.
type grant struct {
	holder holder
	// own is set if the holder is one of the revision's accounts. shared is set if that is the account that all pods have by default.
	own, shared bool
	// namespaces has one empty name for the whole cluster.
	namespaces sets.Set[string]
	// conditions must all be met for a webhook to be called.
	conditions []string
	rules      []rule
	// role has the rules, unless they are the CSV's. shipped is set if the revision has the role, and err if not all of its rules are known.
	role    desired.Ref
	shipped bool
	err     error
	// found is set if the binding is in the cluster, and not in the revision.
	found bool
}

// rule has a key that is the same for any order of its lists.
type rule struct {
	rbacv1.PolicyRule
	key string
}

func rulesOf(rules ...rbacv1.PolicyRule) (keyed []rule) {
	for _, r := range rules {
		var lists [][]string
		for _, list := range [][]string{r.Verbs, r.APIGroups, r.Resources, r.ResourceNames, r.NonResourceURLs} {
			lists = append(lists, slices.Sorted(slices.Values(list)))
		}
		keyed = append(keyed, rule{r, desired.DigestOf(lists)})
	}
	return keyed
}

func (c *comparison) compareGrants(before, after *side) {
	found := c.foundBindings(before, after)
	held, wanted := c.grants(before, found), c.grants(after, found)
	if aggregators := c.aggregators(before, after); len(aggregators) > 0 {
		held, wanted = append(held, c.aggregated(before, aggregators, true)...), append(wanted, c.aggregated(after, aggregators, false)...)
	}
	c.compare(held, wanted)
}

func (c *comparison) grants(s *side, found []*Object) []grant {
	grants := slices.Concat(s.permissions(), s.webhooks())
	for _, binding := range slices.Concat(s.objects(kindRoleBinding, kindClusterRoleBinding), found) {
		role := Ref(binding.RoleRef.Kind, binding.Namespace, binding.RoleRef.Name)
		g := grant{namespaces: sets.New(binding.Namespace), role: role, shipped: s.shipped[role] != nil, found: s.shipped[binding.Ref] != binding}
		g.rules, g.err = c.rulesIn(s, role)
		for _, subject := range binding.Subjects {
			grants = append(grants, s.to(subject, binding.Namespace, g))
		}
	}
	return grants
}

func (s *side) to(subject rbacv1.Subject, bindingNamespace string, g grant) grant {
	var account string
	g.holder, account = s.holderOf(subject, bindingNamespace)
	// What the cluster has given an account is the operator's only if the operator can act as that account.
	g.own = s.actsAs.Has(account) || (s.own.Has(account) && !g.found)
	g.shared = account == defaultAccount && !g.found
	return g
}

// permissions returns the CSV's. OLM extends those that are not cluster permissions to the target namespaces.
func (s *side) permissions() (grants []grant) {
	strategy, everywhere := &s.csv.Spec.InstallStrategy.StrategySpec, sets.New(metav1.NamespaceAll)
	add := func(permissions []v1alpha1.StrategyDeploymentPermissions, namespaces sets.Set[string], more ...rbacv1.PolicyRule) {
		for _, p := range permissions {
			account := rbacv1.Subject{Kind: rbacv1.ServiceAccountKind, Name: p.ServiceAccountName}
			grants = append(grants, s.to(account, s.csv.Namespace, grant{namespaces: namespaces, rules: rulesOf(slices.Concat(p.Rules, more)...)}))
		}
	}
	add(strategy.ClusterPermissions, everywhere)
	if slices.Contains(s.targets, metav1.NamespaceAll) {
		// OLM adds this rule to its cluster-wide copy of each Role.
		add(strategy.Permissions, everywhere, rbacv1.PolicyRule{Verbs: []string{"get", "list", "watch"}, APIGroups: []string{""}, Resources: []string{"namespaces"}})
	} else {
		add(strategy.Permissions, sets.New(s.targets...).Insert(s.csv.Namespace))
	}
	return grants
}

// noSubresource stands for a resource itself among the names of a webhook's rule.
const noSubresource = "/"

// webhooks writes what admission webhooks are called for as RBAC rules. A subresource becomes a resource name,
// because a webhook's "*" has no subresources and its "pods/*" has all those of pods, unlike in RBAC.
// Versions are left out, since each version shows the same objects.
func (s *side) webhooks() (grants []grant) {
	targets := sets.New(s.targets...)
	for _, webhook := range s.csv.Spec.WebhookDefinitions {
		g := grant{holder: holder{kind: validatingWebhook}, namespaces: targets}
		if webhook.Type == v1alpha1.ConversionWebhook {
			continue
		} else if webhook.Type == v1alpha1.MutatingAdmissionWebhook {
			g.holder.kind = mutatingWebhook
		}
		selected := conditionsOf(webhook.ObjectSelector)
		for _, r := range webhook.Rules {
			if g.conditions, g.rules = selected, rulesOfWebhook(r); r.Scope != nil && *r.Scope != admissionv1.AllScopes {
				g.conditions = append(slices.Clip(selected), "scope "+string(*r.Scope))
			}
			grants = append(grants, g)
		}
	}
	return grants
}

func rulesOfWebhook(r admissionv1.RuleWithOperations) []rule {
	var verbs []string
	for _, operation := range r.Operations {
		verbs = append(verbs, strings.ToLower(string(operation)))
	}
	bySubresource := map[string][]string{}
	for _, path := range r.Resources {
		resource, subresource, _ := strings.Cut(path, "/")
		bySubresource[subresource] = append(bySubresource[subresource], resource)
	}
	// Hashing each rule anew would take the square of the time for long lists.
	var rules []rule
	shared := rulesOf(rbacv1.PolicyRule{Verbs: verbs, APIGroups: r.APIGroups})[0]
	for _, subresource := range sets.List(sets.KeySet(bySubresource)) {
		each := shared
		each.Resources, each.key = bySubresource[subresource], desired.DigestOf([]any{shared.key, subresource, bySubresource[subresource]})
		if subresource != "*" {
			each.ResourceNames = []string{noSubresource + subresource}
		}
		rules = append(rules, each)
	}
	return rules
}

// conditionsOf returns no condition for a selector that is not valid, which errs on the side of a gain.
func conditionsOf(selector *metav1.LabelSelector) (conditions []string) {
	if parsed, err := metav1.LabelSelectorAsSelector(selector); err == nil {
		requirements, _ := parsed.Requirements()
		for _, requirement := range requirements {
			conditions = append(conditions, "label "+requirement.String())
		}
	}
	return conditions
}

// foundBindings returns the cluster's bindings that would grant something else: those to an account that the operator begins to act as,
// and those of a role that the revision changes. The bindings of the accounts that the operator acts as so far come along, to compare with.
func (c *comparison) foundBindings(before, after *side) (found []*Object) {
	accounts, roles := after.actsAs.Difference(before.actsAs), sets.New[desired.Ref]()
	for _, role := range after.changedRoles(before) {
		if old := before.shipped[role.Ref]; old == nil || role.AggregationRule != nil || !isSubset(role.Rules, old.Rules) {
			roles.Insert(role.Ref)
		}
	}
	if accounts.Len()+roles.Len() == 0 {
		return nil
	}
	clusterWide, clusterErr := c.cluster.List(kindClusterRoleBinding)
	namespaced, namespacedErr := c.cluster.List(kindRoleBinding)
	if err := cmp.Or(clusterErr, namespacedErr); err != nil && accounts.Len() > 0 {
		c.possibly("all that ServiceAccount %s may do, since psm cannot list the bindings: %v", words(sets.List(accounts)), err)
	} else if err != nil {
		c.possibly("more for whoever is bound to the bundle's changed roles, since psm cannot list the bindings: %v", err)
	}
	for _, binding := range slices.Concat(clusterWide, namespaced) {
		namesAccount := accounts.Len() > 0 && slices.ContainsFunc(binding.Subjects, func(subject rbacv1.Subject) bool {
			_, account := after.holderOf(subject, binding.Namespace)
			return accounts.Has(account) || before.actsAs.Has(account)
		})
		if after.shipped[binding.Ref] == nil && (namesAccount || roles.Has(Ref(binding.RoleRef.Kind, binding.Namespace, binding.RoleRef.Name))) {
			found = append(found, binding)
		}
	}
	return found
}

func isSubset(rules, of []rbacv1.PolicyRule) bool {
	held := newPool(rulesOf(of...))
	return !slices.ContainsFunc(rulesOf(rules...), func(r rule) bool { return !held.keys.Has(r.key) })
}

var errNoRole = errors.New("the role does not exist yet")

// rulesIn returns the rules that a role has while a side is in force.
func (c *comparison) rulesIn(s *side, ref desired.Ref) ([]rule, error) {
	known, isKnown := s.rules[ref]
	if !isKnown {
		known.value, known.err = c.readRules(s, ref)
		s.rules[ref] = known
	}
	return known.value, known.err
}

func (c *comparison) readRules(s *side, ref desired.Ref) (rules []rule, err error) {
	role := s.shipped[ref]
	if role == nil {
		if role, err = c.cluster.Get(ref); err != nil {
			return nil, fmt.Errorf("psm cannot read the role: %w", err)
		} else if role == nil {
			return nil, errNoRole
		}
	}
	if role.AggregationRule == nil || s.shipped[ref] == nil {
		return rulesOf(role.Rules...), nil
	}
	existing, err := c.cluster.List(kindClusterRole)
	if err != nil {
		err = fmt.Errorf("psm cannot list the roles that it aggregates: %w", err)
	}
	for _, member := range c.members(role, s.among(existing), true) {
		rules = append(rules, rulesOf(member.Rules...)...)
	}
	return rules, err
}

// among returns the ClusterRoles that exist while a side is in force.
func (s *side) among(existing []*Object) []*Object {
	return append(slices.DeleteFunc(slices.Clone(existing), func(role *Object) bool { return s.shipped[role.Ref] != nil }), s.objects(kindClusterRole)...)
}

// members returns the roles whose rules Kubernetes copies into an aggregated role, directly or else also through other roles.
func (c *comparison) members(aggregator *Object, roles []*Object, transitive bool) (members []*Object) {
	seen := sets.New(aggregator.Ref)
	for queue := []*Object{aggregator}; len(queue) > 0; queue = queue[1:] {
		for _, spec := range queue[0].AggregationRule.ClusterRoleSelectors {
			selector, err := metav1.LabelSelectorAsSelector(&spec)
			if err != nil || !c.spend(len(roles)*(1+len(spec.MatchLabels)+len(spec.MatchExpressions))) {
				continue // the server refuses a role with a selector that is not valid
			}
			for _, role := range roles {
				if seen.Has(role.Ref) || !selector.Matches(labels.Set(role.Labels)) {
					continue
				}
				seen.Insert(role.Ref)
				if members = append(members, role); transitive && role.AggregationRule != nil {
					queue = append(queue, role)
				}
			}
		}
	}
	return members
}

// aggregators returns the cluster's aggregated roles, such as view, if the revision changes a role that they could select.
func (c *comparison) aggregators(before, after *side) []*Object {
	if !slices.ContainsFunc(after.changedRoles(before), func(role *Object) bool { return role.Kind == kindClusterRole && len(role.Labels) > 0 }) {
		return nil
	}
	existing, err := c.cluster.List(kindClusterRole)
	if err != nil {
		c.possibly("more for whoever has a role that aggregates the bundle's ClusterRoles, since psm cannot list the roles: %v", err)
	}
	return slices.DeleteFunc(after.among(existing), func(role *Object) bool {
		// The revision's own aggregated roles count through their bindings, unless they were there before to be bound by others.
		return role.AggregationRule == nil || (after.shipped[role.Ref] != nil && before.shipped[role.Ref] == nil)
	})
}

// aggregated returns what a side's roles add to the aggregated roles. Only the side that runs counts what arrives through another role,
// so that a new right for view is not repeated for edit and admin.
func (c *comparison) aggregated(s *side, aggregators []*Object, transitive bool) (grants []grant) {
	roles, everywhere := s.among(aggregators), sets.New(metav1.NamespaceAll)
	for _, aggregator := range aggregators {
		for _, member := range c.members(aggregator, roles, transitive) {
			if s.shipped[member.Ref] == nil {
				continue
			}
			g := grant{holder: holder{aggregatedRole, aggregator.Name}, namespaces: everywhere, role: member.Ref, shipped: true}
			g.rules, g.err = c.rulesIn(s, member.Ref)
			grants = append(grants, g)
		}
	}
	return grants
}
