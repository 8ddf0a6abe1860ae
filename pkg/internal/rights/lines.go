package rights

import (
	"cmp"
	"slices"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/psm-project/psm/pkg/internal/text"
)

// danger orders the lines. The most dangerous is the least.
type danger int

const (
	everything danger = iota
	unknown
	// escalates is for a right that leads to the rights of others.
	escalates
	intercepts
	writes
	reads
)

const (
	wildcard = "*"
	// lineWidth is where a list of resources goes on in another line, so that a stored line is seldom cut.
	lineWidth = 150
)

func (r right) isWebhook() bool {
	return r.holder.kind == validatingWebhook || r.holder.kind == mutatingWebhook
}

func (r right) danger() danger {
	isRead := r.verb == "get" || r.verb == "list" || r.verb == "watch"
	among := func(group string, resources ...string) bool {
		return (r.group == group || r.group == wildcard) && (r.resource == wildcard || slices.Contains(resources, r.resource))
	}
	switch {
	case r.group == wildcard && r.resource == wildcard && r.name == "":
		return everything
	case among("", "secrets") || (r.holder.kind == mutatingWebhook && among("", "pods")):
		return escalates
	case r.isWebhook():
		return intercepts
	case slices.Contains([]string{"escalate", "bind", "impersonate", "approve", "sign", "use"}, r.verb),
		among("", "nodes/proxy", "pods/exec", "pods/attach", "serviceaccounts/token"):
		return escalates
	case isRead:
		return reads
	case among("", "pods", "pods/ephemeralcontainers", "replicationcontrollers", "serviceaccounts", "nodes", "persistentvolumes"),
		among("apps", "deployments", "daemonsets", "statefulsets", "replicasets"), among("batch", "jobs", "cronjobs"),
		among(rbacv1.GroupName, "roles", "rolebindings", "clusterroles", "clusterrolebindings"),
		among("admissionregistration.k8s.io", "mutatingwebhookconfigurations", "validatingwebhookconfigurations"),
		among("security.openshift.io", "securitycontextconstraints"), among("operators.coreos.com", "clusterserviceversions", "subscriptions", "installplans"):
		return escalates
	}
	return writes
}

// isImplied reports whether a wider right is gained as well.
func (c *comparison) isImplied(r right) bool {
	wider := []right{r}
	for _, widen := range []func(*right){
		func(r *right) { r.namespaces = "" }, func(r *right) { r.verb = wildcard }, func(r *right) { r.name = "" },
		func(r *right) { r.group = wildcard }, func(r *right) { r.resource = wildcard },
		func(r *right) {
			if r.isWebhook() {
				r.holder.kind = mutatingWebhook
			}
		},
	} {
		for _, narrow := range wider {
			wide := narrow
			if widen(&wide); wide == narrow {
				continue
			}
			if _, isGained := c.gains[wide]; isGained {
				return true
			}
			wider = append(wider, wide)
		}
	}
	return false
}

// heading is what the resources in one line have in common.
type heading struct {
	place
	verbs, role string
	isPath      bool
	danger      danger
}

type line struct {
	danger danger
	// isLocal is set if the line is about some namespaces only.
	isLocal bool
	text    string
}

// lines joins the verbs of each resource, and then the resources that have the same verbs.
func (c *comparison) lines() (texts []string) {
	type target struct {
		place
		object
		role string
	}
	verbs, dangers := map[target][]string{}, map[target]danger{}
	for r, role := range c.gains {
		if c.isImplied(r) {
			continue
		}
		t := target{r.place, r.object, role}
		if verbs[t] = append(verbs[t], r.verb); len(verbs[t]) == 1 || r.danger() < dangers[t] {
			dangers[t] = r.danger()
		}
	}
	objects := map[heading][]string{}
	for t, each := range verbs {
		h := heading{t.place, describeVerbs(each), t.role, t.path != "", dangers[t]}
		objects[h] = append(objects[h], right{place: t.place, object: t.object}.describeObject())
	}
	var lines []line
	for note, danger := range c.notes {
		lines = append(lines, line{danger: danger, text: note})
	}
	for h, each := range objects {
		lines = append(lines, h.lines(each)...)
	}
	rank := func(l line) int {
		if l.isLocal && l.danger != everything {
			return 2*int(l.danger) + 1
		}
		return 2 * int(l.danger)
	}
	slices.SortFunc(lines, func(a, b line) int {
		// Secrets come first among equals, since they are what a reader looks for.
		return cmp.Or(cmp.Compare(rank(a), rank(b)), cmp.Compare(strings.Count(b.text, " secrets"), strings.Count(a.text, " secrets")), cmp.Compare(a.text, b.text))
	})
	for _, l := range lines {
		texts = append(texts, l.text)
	}
	return slices.Compact(texts)
}

func (h heading) lines(objects []string) (lines []line) {
	write := func(objects []string) string {
		sentence := h.sentence(h.verbs+" "+join(objects), !h.isPath)
		if h.role != "" {
			sentence += ", through " + h.role
		}
		return sentence
	}
	for slices.Sort(objects); len(objects) > 0; {
		count := 1
		for count < len(objects) && len(write(objects[:count+1])) <= lineWidth {
			count++
		}
		lines, objects = append(lines, line{h.danger, h.namespaces != "", write(objects[:count])}), objects[count:]
	}
	return lines
}

// sentence completes an action, such as "get secrets".
func (p place) sentence(action string, inNamespaces bool) string {
	if inNamespaces && p.holder.kind != aggregatedRole {
		action += " in " + cmp.Or(p.namespaces, "all namespaces")
	}
	if p.conditions != "" {
		action += ", for objects with " + word(p.conditions)
	}
	switch p.holder.kind {
	case subject:
		return "let " + word(p.holder.name) + " " + action
	case aggregatedRole:
		return "let whoever has ClusterRole " + word(p.holder.name) + " " + action
	case validatingWebhook:
		return "see and refuse requests to " + action
	case mutatingWebhook:
		return "see and change requests to " + action
	default:
		return action
	}
}

func describeVerbs(verbs []string) string {
	if slices.Contains(verbs, wildcard) {
		return "do anything with"
	}
	usual := []string{"get", "list", "watch", "create", "update", "patch", "delete", "deletecollection"}
	slices.SortFunc(verbs, func(a, b string) int {
		return cmp.Or(cmp.Compare(slices.Index(usual, a), slices.Index(usual, b)), cmp.Compare(a, b))
	})
	return words(verbs)
}

// describeObject names a resource as kubectl does, such as deployments.apps/scale.
func (r right) describeObject() string {
	if r.path != "" {
		return "the path " + word(r.path)
	}
	resource, subresource, _ := strings.Cut(r.resource, "/")
	var suffix string
	switch {
	case r.isWebhook() && r.name == "":
		suffix = " with its subresources"
	case r.isWebhook():
		subresource = strings.TrimPrefix(r.name, noSubresource)
	case r.name != "":
		suffix = " named " + word(r.name)
	}
	switch {
	case resource != wildcard && r.group == wildcard:
		return word(text.Join("/", resource, subresource)) + " of any API group" + suffix
	case resource != wildcard:
		return word(text.Join("/", text.Join(".", resource, r.group), subresource)) + suffix
	case r.group != wildcard:
		suffix = " of " + word(cmp.Or(r.group, "the core API group")) + suffix
	}
	if subresource != "" {
		return word(subresource) + " of every resource" + suffix
	}
	return "every resource" + suffix
}

func describeNamespaces(namespaces []string) string {
	switch {
	case slices.Contains(namespaces, metav1.NamespaceAll):
		return "all namespaces"
	case slices.Contains(namespaces, unknownTargets):
		return join(namespaces)
	case len(namespaces) == 1:
		return "namespace " + word(namespaces[0])
	}
	return "namespaces " + words(namespaces)
}

// word makes a name from a bundle safe to print.
func word(name string) string { return text.Line(name, 120) }

// words lists the first names, and counts the rest.
func words(names []string) string {
	const listed = 10
	if len(names) > listed {
		return text.Line(text.List(names, listed), 400)
	}
	return text.Line(join(names), 400)
}

func join(items []string) string {
	last := len(items) - 1
	return text.Join(" and ", strings.Join(items[:last], ", "), items[last])
}
