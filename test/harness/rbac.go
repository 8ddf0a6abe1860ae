package harness

import (
	"slices"
	"strings"

	"github.com/stretchr/testify/require"
	authorizationv1 "k8s.io/api/authorization/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/rand"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// Grant gives a ServiceAccount a rule for the whole cluster, and returns once that holds.
func (w *World) Grant(account string, rule rbacv1.PolicyRule) {
	w.Helper()
	name := metav1.ObjectMeta{Name: w.Namespace + "-" + rand.String(8)}
	w.Create(&rbacv1.ClusterRole{ObjectMeta: name, Rules: []rbacv1.PolicyRule{rule}}, &rbacv1.ClusterRoleBinding{
		ObjectMeta: name, RoleRef: rbacv1.RoleRef{Kind: "ClusterRole", Name: name.Name},
		Subjects: []rbacv1.Subject{{Kind: "ServiceAccount", Namespace: w.Namespace, Name: account}},
	})
	w.AwaitRule(account, w.Namespace, rule)
}

// AwaitRule waits until the API server's authorizer, which reads from a cache, allows the first thing in a rule.
func (w *World) AwaitRule(account, namespace string, rule rbacv1.PolicyRule) {
	w.Helper()
	spec := authorizationv1.SubjectAccessReviewSpec{User: "system:serviceaccount:" + w.Namespace + ":" + account}
	if len(rule.NonResourceURLs) > 0 {
		spec.NonResourceAttributes = &authorizationv1.NonResourceAttributes{Verb: rule.Verbs[0], Path: rule.NonResourceURLs[0]}
	} else {
		resource, subresource, _ := strings.Cut(rule.Resources[0], "/")
		spec.ResourceAttributes = &authorizationv1.ResourceAttributes{
			Namespace: namespace, Verb: rule.Verbs[0], Group: rule.APIGroups[0], Resource: resource, Subresource: subresource,
		}
		if len(rule.ResourceNames) > 0 {
			spec.ResourceAttributes.Name = rule.ResourceNames[0]
		}
	}
	Until(w, func() bool {
		review := &authorizationv1.SubjectAccessReview{Spec: spec}
		require.NoError(w, w.Cluster.Create(w.Context(), review))
		return review.Status.Allowed
	}, "%s does not get %v", account, rule)
}

// AwaitRights waits until the authorizer has caught up with every binding of an account.
func (w *World) AwaitRights(account string) {
	var bindings rbacv1.RoleBindingList
	var clusterBindings rbacv1.ClusterRoleBindingList
	require.NoError(w, w.Cluster.List(w.Context(), &bindings))
	require.NoError(w, w.Cluster.List(w.Context(), &clusterBindings))
	for _, b := range clusterBindings.Items {
		bindings.Items = append(bindings.Items, rbacv1.RoleBinding{Subjects: b.Subjects, RoleRef: b.RoleRef})
	}
	for _, b := range bindings.Items {
		if len(b.Subjects) == 0 || b.Subjects[0].Namespace != w.Namespace || b.Subjects[0].Name != account {
			continue
		}
		role, clusterRole := &rbacv1.Role{}, &rbacv1.ClusterRole{}
		if b.RoleRef.Kind == "Role" {
			require.NoError(w, w.Cluster.Get(w.Context(), client.ObjectKey{Namespace: b.Namespace, Name: b.RoleRef.Name}, role))
		} else {
			require.NoError(w, w.Cluster.Get(w.Context(), client.ObjectKey{Name: b.RoleRef.Name}, clusterRole))
		}
		rules := slices.Concat(role.Rules, clusterRole.Rules)
		w.AwaitRule(account, b.Namespace, rules[len(rules)-1])
	}
}
