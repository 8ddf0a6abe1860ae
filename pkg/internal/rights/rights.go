// Package rights finds what a revision may do that the running revision may not. It compares rules, and never the names of roles.
// It does no I/O of its own.
package rights

import (
	"fmt"
	"slices"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/psm-project/psm/pkg/internal/desired"
	"github.com/psm-project/psm/pkg/internal/text"
)

// Operator is one side of a comparison. The zero value has no rights.
type Operator struct {
	Revision *desired.Revision
	// Targets has one empty name for all namespaces. It is nil if the target namespaces are not known.
	Targets []string
	// CSVOnly is set if Revision is only a live CSV. The cluster then stands in for the roles and bindings that came with the CSV.
	CSVOnly bool
	// Err says why Revision is missing, or only stands in for the revision that runs.
	Err error
}

// Object is a role or a binding, with or without a namespace.
type Object struct {
	desired.Ref
	Labels          map[string]string
	Rules           []rbacv1.PolicyRule
	AggregationRule *rbacv1.AggregationRule
	RoleRef         rbacv1.RoleRef
	Subjects        []rbacv1.Subject
}

// Cluster has the roles and bindings that exist. Gained asks only for what a change depends on.
type Cluster interface {
	// Get returns nil for an object that does not exist.
	Get(desired.Ref) (*Object, error)
	// List returns the objects of a kind in all namespaces.
	List(kind string) ([]*Object, error)
}

// The kinds of an Object.
const (
	kindRole               = "Role"
	kindClusterRole        = "ClusterRole"
	kindRoleBinding        = "RoleBinding"
	kindClusterRoleBinding = "ClusterRoleBinding"
)

// Gained describes what next may do and running may not, with the most dangerous line first.
// Whatever cannot be read or compared gives a line that starts with "possibly".
func Gained(running, next Operator, cluster Cluster) []string {
	c := &comparison{cluster: &cachedCluster{Cluster: cluster}, gains: map[right]string{}, notes: map[string]danger{}, steps: maxSteps}
	if running.Err != nil {
		c.possibly("any right, since psm cannot read the revision that runs: %v", running.Err)
	}
	before, after := newSide(running), newSide(next)
	if running.CSVOnly {
		before.addLiveObjects(after, c.cluster)
	}
	for _, err := range after.unreadable {
		c.possibly("any right, since psm cannot read the new revision: %v", err)
	}
	c.compareGrants(before, after)
	c.compareTargets(running, next)
	for api := range after.servedAPIs().Difference(before.servedAPIs()) {
		c.notes["answer every request for the API "+word(api)] = intercepts
	}
	return c.lines()
}

func (c *comparison) compareTargets(running, next Operator) {
	if len(running.Targets) == 0 || slices.Contains(running.Targets, metav1.NamespaceAll) {
		return
	}
	if added := sets.New(next.Targets...).Delete(running.Targets...); added.Len() > 0 {
		c.notes[fmt.Sprintf("target %s, and so far only %s", describeNamespaces(sets.List(sets.New(next.Targets...))),
			describeNamespaces(sets.List(sets.New(running.Targets...))))] = unknown
	}
}

func (c *comparison) possibly(format string, args ...any) {
	c.notes[text.Line("possibly "+fmt.Sprintf(format, args...), 400)] = unknown
}

// Ref refers to a role or a binding. The namespace is ignored for a kind that has none.
func Ref(kind, namespace, name string) desired.Ref {
	if kind == kindClusterRole || kind == kindClusterRoleBinding {
		namespace = ""
	}
	return desired.Ref{Group: rbacv1.GroupName, Version: "v1", Kind: kind, Namespace: namespace, Name: name}
}

// cachedCluster asks each question once, so that both sides get the same answer.
type cachedCluster struct {
	Cluster
	objects map[desired.Ref]answer[*Object]
	lists   map[string]answer[[]*Object]
}

type answer[T any] struct {
	value T
	err   error
}

func (c *cachedCluster) Get(ref desired.Ref) (*Object, error) {
	return remember(&c.objects, ref, c.Cluster.Get)
}

func (c *cachedCluster) List(kind string) ([]*Object, error) {
	return remember(&c.lists, kind, c.Cluster.List)
}

func remember[K comparable, V any](answers *map[K]answer[V], key K, ask func(K) (V, error)) (V, error) {
	known, asked := (*answers)[key]
	switch {
	case asked:
		return known.value, known.err
	case len(*answers) == maxReads:
		return known.value, fmt.Errorf("psm reads at most %d roles and bindings for one comparison", maxReads)
	case *answers == nil:
		*answers = map[K]answer[V]{}
	}
	known.value, known.err = ask(key)
	(*answers)[key] = known
	return known.value, known.err
}
