package gate

import (
	"context"
	"fmt"
	"slices"
	"strings"

	authorizationv1 "k8s.io/api/authorization/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/psm-project/psm/pkg/internal/desired"
	"github.com/psm-project/psm/pkg/internal/kube"
	"github.com/psm-project/psm/pkg/internal/rollout"
	"github.com/psm-project/psm/pkg/internal/text"
)

var _ = register(gate{stage: stageReads, check: scoped})

// scoped holds a revision that the OperatorGroup's serviceAccountName could not install.
// OLM creates a CSV's Deployments as that account, and an InstallPlan creates all of a bundle but its CRDs so. psm writes with its own rights.
func scoped(ctx context.Context, c *Checker, candidate *Candidate) (rollout.Check, error) {
	groups := c.Cluster.Workloads.Groups.In(candidate.CSV.Namespace)
	if !candidate.needsRequests() || len(groups) != 1 || groups[0].ServiceAccount == "" {
		return pass()
	}
	group := groups[0]
	a := &account{client: c.Client, Key: candidate.Snapshot.Key(group.ServiceAccount), allowed: map[access]bool{}}
	exists, err := c.Client.Find(ctx, a.Key, kube.Metadata(kube.ServiceAccountKind, a.Key))
	if !exists && err == nil {
		return refuse("OperatorGroup %s installs operators as ServiceAccount %s, which does not exist; create the account", group.Name, a.Name)
	}
	var lack string
	if exists || apierrors.IsForbidden(err) {
		lack, err = a.lackFor(ctx, candidate)
	}
	switch {
	case err == nil && lack == "":
		return pass()
	case err != nil && candidate.isBundle():
		// Nobody checks a bundle's objects after psm, so a check that psm cannot make does not pass.
		return rollout.Check{Result: rollout.Unknown, Err: err, Message: fmt.Sprintf(
			"cannot check the rights of ServiceAccount %s, which limit the operators of OperatorGroup %s: %v", a.Name, group.Name, err)}, nil
	case lack != "":
		return refuse("OperatorGroup %s installs operators as ServiceAccount %s, which may not %s; grant the account that right, or use another namespace",
			group.Name, a.Name, lack)
	}
	return passUnlessFailed(err)
}

// access is one right, on a resource or else on a path.
type access struct {
	authorizationv1.ResourceAttributes
	path string
}

func accessTo(verb string, kind schema.GroupVersionKind, namespace, name string) access {
	resource, _ := meta.UnsafeGuessKindToResource(kind)
	return access{ResourceAttributes: authorizationv1.ResourceAttributes{
		Verb: verb, Group: kind.Group, Resource: resource.Resource, Namespace: namespace, Name: name,
	}}
}

func (a access) String() string {
	resource := schema.GroupResource{Group: a.Group, Resource: strings.TrimSuffix(a.Resource+"/"+a.Subresource, "/")}
	switch {
	case a.path != "":
		return a.Verb + " " + a.path
	case a.Namespace == "":
		return text.Join(" ", a.Verb, resource.String(), a.Name, "in the whole cluster")
	}
	return text.Join(" ", a.Verb, resource.String(), a.Name, "in", a.Namespace)
}

// account asks the server what a ServiceAccount may do, once for each right.
type account struct {
	desired.Key
	client  *kube.Client
	allowed map[access]bool
}

// lackFor describes the first right that the account lacks to install a candidate, or is empty.
func (a *account) lackFor(ctx context.Context, candidate *Candidate) (string, error) {
	needed, revision := accessOfOLM(candidate), candidate.Target.Revision
	ofOLM, err := rbacOfOLM(candidate.CSV)
	if err != nil {
		return "", err
	}
	var rbac []*desired.Object
	for _, object := range revision.Objects() {
		if object.Phase == desired.PhaseNamespace || object.Phase == desired.PhaseCRDs || object.Phase == desired.PhaseOperatorGroup {
			continue
		}
		if needed = append(needed, accessTo("create", object.GroupVersionKind(), object.Namespace, "")); object.Group == rbacv1.GroupName {
			rbac = append(rbac, object)
		}
	}
	rbac = append(rbac, ofOLM...)
	lack, err := a.lack(ctx, needed...)
	for i := 0; lack == "" && err == nil && i < len(rbac); i++ {
		if lack, err = a.lackToGrant(ctx, rbac, rbac[i]); lack != "" {
			lack += ", which " + rbac[i].String() + " grants"
		}
	}
	return lack, err
}

// rbacFields has the fields of a role and those of a binding.
type rbacFields struct {
	Rules           []rbacv1.PolicyRule     `json:"rules"`
	AggregationRule *rbacv1.AggregationRule `json:"aggregationRule"`
	RoleRef         rbacv1.RoleRef          `json:"roleRef"`
}

// lackToGrant follows the server's rule against escalation: whoever creates a role or a binding
// must hold every right that the role has, or else the verb escalate or bind.
func (a *account) lackToGrant(ctx context.Context, created []*desired.Object, object *desired.Object) (string, error) {
	manifest, err := object.Manifest()
	if err != nil {
		return "", err
	}
	// The request that creates a role has no name, so a right to escalate that lists names does not count.
	ref, exemption := kube.Fields[rbacFields](manifest).RoleRef, accessTo("escalate", object.GroupVersionKind(), object.Namespace, "")
	role := desired.Ref{Group: rbacv1.GroupName, Version: "v1", Kind: ref.Kind, Name: ref.Name}
	if ref.Name != "" {
		exemption = accessTo("bind", role.GroupVersionKind(), object.Namespace, ref.Name)
	}
	lack, err := a.lack(ctx, exemption)
	if lack == "" || err != nil {
		return "", err
	}
	if ref.Kind == "Role" {
		role.Namespace = object.Namespace
	}
	if ref.Name != "" {
		if manifest, err = a.role(ctx, created, role); manifest == nil || err != nil {
			return lack, err
		}
	}
	fields := kube.Fields[rbacFields](manifest)
	if fields.AggregationRule != nil && ref.Name == "" {
		fields.Rules = []rbacv1.PolicyRule{{Verbs: []string{"*"}, APIGroups: []string{"*"}, Resources: []string{"*"}, NonResourceURLs: []string{"*"}}}
	}
	return a.lack(ctx, accessIn(fields.Rules, object.Namespace)...)
}

// role returns a role that the install creates, or else a role of the cluster, or nil.
func (a *account) role(ctx context.Context, created []*desired.Object, ref desired.Ref) (*unstructured.Unstructured, error) {
	if at := slices.IndexFunc(created, func(object *desired.Object) bool { return object.Same(ref) }); at >= 0 {
		return created[at].Manifest()
	}
	live := kube.Unstructured(ref.GroupVersionKind(), ref.Key())
	if found, err := a.client.Find(ctx, ref.Key(), live); !found {
		return nil, err
	}
	return live, nil
}

// accessIn lists every right in the rules.
func accessIn(rules []rbacv1.PolicyRule, namespace string) (all []access) {
	for _, rule := range rules {
		for i := range max(len(rule.ResourceNames), 1) {
			rest := rule
			rest.ResourceNames = rule.ResourceNames[i:]
			for _, attributes := range attributesOf([]rbacv1.PolicyRule{rest}, namespace) {
				all = append(all, access{ResourceAttributes: *attributes})
			}
		}
		for _, path := range rule.NonResourceURLs {
			for _, verb := range rule.Verbs {
				all = append(all, access{authorizationv1.ResourceAttributes{Verb: verb}, path})
			}
		}
	}
	return all
}

// lack describes the first of the rights that the account does not have, or is empty.
func (a *account) lack(ctx context.Context, needed ...access) (string, error) {
	for _, right := range needed {
		if _, known := a.allowed[right]; !known {
			review := &authorizationv1.SubjectAccessReview{Spec: authorizationv1.SubjectAccessReviewSpec{
				User:   "system:serviceaccount:" + a.Namespace + ":" + a.Name,
				Groups: []string{"system:serviceaccounts", "system:serviceaccounts:" + a.Namespace, "system:authenticated"},
			}}
			if right.path == "" {
				review.Spec.ResourceAttributes = new(right.ResourceAttributes)
			} else {
				review.Spec.NonResourceAttributes = &authorizationv1.NonResourceAttributes{Verb: right.Verb, Path: right.path}
			}
			if err := a.client.Create(ctx, review); err != nil {
				return "", err
			}
			a.allowed[right] = review.Status.Allowed
		}
		if !a.allowed[right] {
			return right.String(), nil
		}
	}
	return "", nil
}
