package rights

import (
	"encoding/binary"
	"slices"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/component-helpers/auth/rbac/validation"
)

// These limits keep a comparison within about a second. A rule with a thousand entries in each list stands for a billion rights.
const (
	// maxSteps counts the strings that are looked at.
	maxSteps = 10_000_000
	// maxRights is for one rule, and for all the gains together.
	maxRights = 20_000
	maxReads  = 200
)

// comparison collects the gains.
type comparison struct {
	cluster Cluster
	// gains has, for each right, the cluster's role that the right comes with, or nothing.
	gains map[right]string
	// notes has the lines that are not about one rule.
	notes map[string]danger
	steps int
	// held has the running side's grants, and pools the rules of each combination of them that was needed.
	held  map[holder][]grant
	pools map[poolKey]*pool
}

// right is one verb on one resource or path.
type right struct {
	place
	verb string
	object
}

// place says who has a right, and where.
type place struct {
	holder holder
	// namespaces is a description. It is empty for the whole cluster.
	namespaces, conditions string
}

type object struct{ group, resource, name, path string }

func (c *comparison) spend(steps int) bool {
	if steps > c.steps {
		c.giveUp()
		return false
	}
	c.steps -= steps
	return true
}

func (c *comparison) giveUp() {
	c.notes["possibly any right, since the revision has more new rules than psm compares"] = unknown
}

func (c *comparison) compare(held, wanted []grant) {
	c.held, c.pools = map[holder][]grant{}, map[poolKey]*pool{}
	for _, g := range held {
		holders := []holder{g.holder}
		if g.own {
			holders = append(holders, holder{kind: operator})
		} else if g.holder.kind == mutatingWebhook {
			holders = append(holders, holder{kind: validatingWebhook})
		}
		for _, h := range holders {
			c.held[h] = append(c.held[h], g)
		}
	}
	for _, g := range wanted {
		if g.own && !g.shared {
			g.holder = holder{kind: operator}
		}
		if c.spend(g.namespaces.Len() * (1 + len(c.held[g.holder])*(1+len(g.conditions)*len(g.conditions)))) {
			c.compareGrant(g)
		}
	}
}

// compareGrant compares once for all the namespaces in which the holder has the same grants so far.
func (c *comparison) compareGrant(g grant) {
	var order []poolKey
	namespaces := map[poolKey][]string{}
	for _, namespace := range sets.List(g.namespaces) {
		if key, isHeld := c.poolFor(g, namespace); !isHeld {
			if namespaces[key] == nil {
				order = append(order, key)
			}
			namespaces[key] = append(namespaces[key], namespace)
		}
	}
	for _, key := range order {
		at := place{holder: g.holder, conditions: strings.Join(g.conditions, " and ")}
		if !g.namespaces.Has(metav1.NamespaceAll) {
			at.namespaces = describeNamespaces(namespaces[key])
		}
		if g.err != nil {
			c.possibly("%s: %v", at.sentence("do all that "+g.role.Kind+" "+word(g.role.Name)+" allows", true), g.err)
		}
		if held := c.pool(key); held != nil && c.spend(len(g.rules)) {
			for _, r := range g.rules {
				c.addGains(at, g, c.uncovered(held, r))
			}
		}
	}
}

func (c *comparison) addGains(at place, g grant, uncovered []rbacv1.PolicyRule) {
	first := func(list []string) string { return strings.Join(list, "") } // each list has at most one entry
	for _, r := range uncovered {
		gain := right{at, first(r.Verbs), object{first(r.APIGroups), first(r.Resources), first(r.ResourceNames), first(r.NonResourceURLs)}}
		switch _, isKnown := c.gains[gain]; {
		case isKnown, gain.path != "" && at.namespaces != "": // a path is granted only in the whole cluster
		case len(c.gains) == maxRights:
			c.giveUp()
		case g.role.Name != "" && !g.shipped:
			c.gains[gain] = g.role.Kind + " " + word(g.role.Name)
		default:
			c.gains[gain] = ""
		}
	}
}

// poolKey has the positions of some of a holder's grants.
type poolKey struct {
	holder holder
	grants string
}

// poolFor finds the grants that count against a new grant in a namespace. isHeld is set if one of them binds the same role of the cluster.
// A binding that no revision has does not count against the revision's own grants, because it may be about to be revoked.
func (c *comparison) poolFor(g grant, namespace string) (_ poolKey, isHeld bool) {
	var positions []byte
	for i, held := range c.held[g.holder] {
		isNarrower := len(held.conditions) > len(g.conditions) ||
			slices.ContainsFunc(held.conditions, func(condition string) bool { return !slices.Contains(g.conditions, condition) })
		if isNarrower || (held.found && !g.found) || !held.namespaces.HasAny(metav1.NamespaceAll, namespace) {
			continue
		}
		if g.role.Name != "" && g.role == held.role && !g.shipped && !held.shipped {
			return poolKey{}, true
		}
		positions = binary.AppendUvarint(positions, uint64(i))
	}
	return poolKey{g.holder, string(positions)}, false
}

// pool is a set of rules that are held together.
type pool struct {
	rules []rule
	keys  sets.Set[string]
}

func newPool(rules []rule) *pool {
	p := &pool{keys: sets.New[string]()}
	p.add(rules)
	return p
}

func (p *pool) add(rules []rule) {
	for _, r := range rules {
		if !p.keys.Has(r.key) {
			p.keys.Insert(r.key)
			p.rules = append(p.rules, r)
		}
	}
}

// pool returns nil if the steps have run out.
func (c *comparison) pool(key poolKey) *pool {
	if known := c.pools[key]; known != nil {
		return known
	}
	const stepsPerRule = 20 // for the memory that a rule takes
	p := newPool(nil)
	for rest := []byte(key.grants); len(rest) > 0; {
		position, length := binary.Uvarint(rest)
		rules := c.held[key.holder][position].rules
		if !c.spend(stepsPerRule * len(rules)) {
			return nil
		}
		p.add(rules)
		rest = rest[length:]
	}
	c.pools[key] = p
	return p
}

// uncovered returns the parts of a rule that are not held, each with one verb on one resource or path.
func (c *comparison) uncovered(held *pool, r rule) []rbacv1.PolicyRule {
	if held.keys.Has(r.key) {
		return nil
	}
	// The product of four lengths can overflow an int.
	rights := float64(len(r.Verbs)) * (float64(len(r.APIGroups))*float64(len(r.Resources))*float64(max(len(r.ResourceNames), 1)) + float64(len(r.NonResourceURLs)))
	if rights == 0 {
		return nil
	} else if rights > maxRights {
		c.giveUp()
		return nil
	}
	const stepsPerRight = 20
	groups, size := sets.New(r.APIGroups...), stepsPerRight
	var related []rbacv1.PolicyRule
	for _, h := range held.rules {
		if !c.spend(1 + len(h.APIGroups)) {
			return nil
		}
		if len(h.NonResourceURLs) > 0 || slices.Contains(h.APIGroups, rbacv1.APIGroupAll) || groups.HasAny(h.APIGroups...) {
			related = append(related, h.PolicyRule)
			size += len(h.Verbs) + len(h.APIGroups) + len(h.Resources) + len(h.ResourceNames) + len(h.NonResourceURLs)
		}
	}
	if !c.spend(int(rights) * size) {
		return nil
	}
	_, uncovered := validation.Covers(related, []rbacv1.PolicyRule{r.PolicyRule})
	return uncovered
}
