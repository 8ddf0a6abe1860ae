// Package v1alpha1 has the API of the ManagedOperator, with which a team declares an operator for psm.
//
// +kubebuilder:object:generate=true
// +groupName=psm-project.github.io
package v1alpha1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

//go:generate go run sigs.k8s.io/controller-tools/cmd/controller-gen@v0.23.0 object crd paths=. output:crd:dir=../../../manifests/operators

// GroupVersion is that of this package's types.
var GroupVersion = schema.GroupVersion{Group: "psm-project.github.io", Version: "v1alpha1"}

// The names of the ManagedOperator's kind and of its CustomResourceDefinition.
const (
	ManagedOperatorKind = "ManagedOperator"
	ManagedOperatorCRD  = "managedoperators.psm-project.github.io"
)

// AddToScheme registers this package's types.
func AddToScheme(scheme *runtime.Scheme) error {
	scheme.AddKnownTypes(GroupVersion, &ManagedOperator{}, &ManagedOperatorList{})
	metav1.AddToGroupVersion(scheme, GroupVersion)
	return nil
}
