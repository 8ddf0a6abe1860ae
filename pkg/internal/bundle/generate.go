package bundle

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"math/big"
	"slices"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/psm-project/psm/pkg/internal/desired"
)

// The labels by which OLM finds a CSV's roles, to extend them to the target namespaces.
const (
	labelManaged        = "olm.managed"
	labelOwner          = "olm.owner"
	labelOwnerKind      = "olm.owner.kind"
	labelOwnerNamespace = "olm.owner.namespace"
	labelHash           = "olm.permissions.hash"
)

const defaultAccount = "default"

// grant is one entry of a CSV's permissions. Its JSON is what OLM hashes for the names of the role and the binding.
type grant struct {
	CSV string `json:"name"`
	// Namespace is set only for cluster permissions, so that installs in two namespaces get different names.
	Namespace  string                                 `json:"namespace,omitempty"`
	Permission v1alpha1.StrategyDeploymentPermissions `json:"permission"`
}

// permissionsOf renders the ServiceAccounts, roles and bindings that an InstallPlan would create, under the same names.
func permissionsOf(csv *v1alpha1.ClusterServiceVersion) ([]*manifest, error) {
	var grants []grant
	for _, permission := range csv.Spec.InstallStrategy.StrategySpec.Permissions {
		grants = append(grants, grant{CSV: csv.Name, Permission: permission})
	}
	for _, permission := range csv.Spec.InstallStrategy.StrategySpec.ClusterPermissions {
		grants = append(grants, grant{CSV: csv.Name, Namespace: csv.Namespace, Permission: permission})
	}
	var manifests []*manifest
	for _, g := range grants {
		account := g.Permission.ServiceAccountName
		if reasons := validation.IsDNS1123Subdomain(account); len(reasons) > 0 {
			return nil, fmt.Errorf("the CSV's permissions name the ServiceAccount %.70q: %s", account, reasons[0])
		}
		if account != defaultAccount {
			m := generate(desired.PhaseAccounts, kindAccount, csv.Namespace, account)
			m.SetLabels(map[string]string{labelManaged: "true"})
			manifests = append(manifests, m)
		}
		manifests = append(manifests, g.render(csv.Namespace)...)
	}
	return manifests, nil
}

func (g grant) render(namespace string) []*manifest {
	roleKind, bindingKind, prefix := kindRole, kindRoleBinding, g.CSV+"-"+g.Permission.ServiceAccountName
	if g.Namespace != "" {
		roleKind, bindingKind, prefix = kindClusterRole, kindClusterRoleBinding, g.CSV
	}
	suffix := hashOf(append(mustMarshal(g), '\n'))
	if longest := validation.DNS1123LabelMaxLength - len(suffix); len(prefix) > longest {
		prefix = prefix[:longest-1]
	}
	name := prefix + "-" + suffix
	labelsFor := func(hashed []byte) map[string]string {
		return map[string]string{
			labelManaged: "true", labelOwner: g.CSV, labelOwnerNamespace: namespace, labelOwnerKind: v1alpha1.ClusterServiceVersionKind, labelHash: hashOf(hashed),
		}
	}

	role := generate(desired.PhasePermissions, roleKind, namespace, name)
	role.SetLabels(labelsFor(mustMarshal(g.Permission.Rules)))
	role.Object["rules"] = append([]rbacv1.PolicyRule{}, g.Permission.Rules...)

	content := struct {
		RoleRef  rbacv1.RoleRef
		Subjects []rbacv1.Subject
	}{
		rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: roleKind, Name: name},
		[]rbacv1.Subject{{Kind: rbacv1.ServiceAccountKind, Name: g.Permission.ServiceAccountName, Namespace: namespace}},
	}
	binding := generate(desired.PhasePermissions, bindingKind, namespace, name)
	binding.SetLabels(labelsFor(mustMarshal(content)))
	binding.Object["roleRef"], binding.Object["subjects"] = content.RoleRef, content.Subjects
	return []*manifest{role, binding}
}

func hashOf(data []byte) string {
	sum := sha256.Sum224(data)
	return new(big.Int).SetBytes(sum[:]).Text(62)
}

func mustMarshal(value any) []byte {
	data, err := json.Marshal(value)
	if err != nil {
		panic(err)
	}
	return data
}

// generate starts a manifest at v1. The namespace is ignored for a cluster-scoped kind.
func generate(phase desired.Phase, kindName, namespace, name string) *manifest {
	kind := desired.Kinds[desired.KindIndex(kindName)]
	m := &manifest{phase: phase}
	m.SetGroupVersionKind(kind.WithVersion("v1"))
	m.SetName(name)
	if kind.Namespaced {
		m.SetNamespace(namespace)
	}
	return m
}

// OperatorGroupName names the OperatorGroup that psm creates in a namespace without one.
const OperatorGroupName = "psm"

// operatorGroup targets the namespaces that were asked for, or else all, or else its own.
func operatorGroup(revision *desired.Revision) (*manifest, error) {
	all, own := []string{metav1.NamespaceAll}, []string{revision.CSV.Namespace}
	targets := revision.Bundle.TargetNamespaces
	switch {
	case targets != nil:
	case revision.Supports(all) == nil:
		targets = all
	default:
		targets = own
	}
	if err := revision.Supports(targets); err != nil {
		return nil, fmt.Errorf("%w; set spec.targetNamespaces in a Bundle document to fit", err)
	}
	group := generate(desired.PhaseOperatorGroup, kindOperatorGroup, revision.CSV.Namespace, OperatorGroupName)
	if !slices.Equal(targets, all) {
		group.Object["spec"] = map[string]any{"targetNamespaces": targets}
	}
	return group, nil
}
