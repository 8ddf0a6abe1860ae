package kube

import (
	"context"

	configv1 "github.com/openshift/api/config/v1"
	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	appsv1 "k8s.io/api/apps/v1"
	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/client-go/dynamic"
	"sigs.k8s.io/controller-runtime/pkg/client"

	api "github.com/psm-project/psm/pkg/api/v1alpha1"
	"github.com/psm-project/psm/pkg/internal/desired"
)

// The kinds that psm reads as metadata or unstructured, and so must name.
var (
	CSVKind               = v1alpha1.SchemeGroupVersion.WithKind(v1alpha1.ClusterServiceVersionKind)
	CatalogSourceKind     = v1alpha1.SchemeGroupVersion.WithKind(v1alpha1.CatalogSourceKind)
	SubscriptionKind      = v1alpha1.SchemeGroupVersion.WithKind(v1alpha1.SubscriptionKind)
	OperatorGroupKind     = schema.GroupVersionKind{Group: v1alpha1.GroupName, Version: "v1", Kind: "OperatorGroup"}
	OperatorConditionKind = schema.GroupVersionKind{Group: v1alpha1.GroupName, Version: "v2", Kind: "OperatorCondition"}

	ConfigMapKind          = corev1.SchemeGroupVersion.WithKind("ConfigMap")
	SecretKind             = corev1.SchemeGroupVersion.WithKind("Secret")
	ServiceKind            = corev1.SchemeGroupVersion.WithKind("Service")
	ServiceAccountKind     = corev1.SchemeGroupVersion.WithKind("ServiceAccount")
	DeploymentKind         = appsv1.SchemeGroupVersion.WithKind("Deployment")
	ClusterRoleKind        = rbacv1.SchemeGroupVersion.WithKind("ClusterRole")
	ClusterRoleBindingKind = rbacv1.SchemeGroupVersion.WithKind("ClusterRoleBinding")
	ManagedOperatorKind    = api.GroupVersion.WithKind(api.ManagedOperatorKind)
	CRDKind                = apiextensionsv1.SchemeGroupVersion.WithKind("CustomResourceDefinition")
	APIServiceKind         = schema.GroupVersionKind{Group: "apiregistration.k8s.io", Version: "v1", Kind: "APIService"}
	MutatingWebhookKind    = schema.GroupVersionKind{Group: "admissionregistration.k8s.io", Version: "v1", Kind: "MutatingWebhookConfiguration"}
	ValidatingWebhookKind  = MutatingWebhookKind.GroupVersion().WithKind("ValidatingWebhookConfiguration")
)

func newScheme() *runtime.Scheme {
	scheme := runtime.NewScheme()
	builder := runtime.NewSchemeBuilder(
		corev1.AddToScheme, appsv1.AddToScheme, coordinationv1.AddToScheme, authenticationv1.AddToScheme, authorizationv1.AddToScheme,
		apiextensionsv1.AddToScheme)
	utilruntime.Must(builder.AddToScheme(scheme))
	scheme.AddKnownTypes(configv1.GroupVersion, &configv1.Infrastructure{}, &configv1.InfrastructureList{},
		&configv1.APIServer{}, &configv1.APIServerList{}, &configv1.ClusterOperator{}, &configv1.ClusterOperatorList{})
	scheme.AddKnownTypeWithName(CSVKind, &CSV{})
	scheme.AddKnownTypeWithName(listKind(CSVKind), &CSVList{})
	for _, gv := range []schema.GroupVersion{configv1.GroupVersion, v1alpha1.SchemeGroupVersion} {
		metav1.AddToGroupVersion(scheme, gv)
	}
	return scheme
}

// newMapper lists every kind that psm uses. So psm needs no discovery, and a missing API gives a plain 404.
func newMapper() meta.RESTMapper {
	mapper := meta.NewDefaultRESTMapper(nil)
	for _, kind := range []schema.GroupVersionKind{
		CSVKind, CatalogSourceKind, SubscriptionKind, OperatorGroupKind, OperatorConditionKind, ConfigMapKind, SecretKind, ServiceKind,
		ServiceAccountKind, DeploymentKind, appsv1.SchemeGroupVersion.WithKind("ReplicaSet"), coordinationv1.SchemeGroupVersion.WithKind("Lease"),
		corev1.SchemeGroupVersion.WithKind("Pod"), corev1.SchemeGroupVersion.WithKind("Event"),
	} {
		mapper.Add(kind, meta.RESTScopeNamespace)
	}
	for _, kind := range []schema.GroupVersionKind{
		ClusterRoleKind, ClusterRoleBindingKind, CRDKind, ManagedOperatorKind, APIServiceKind, MutatingWebhookKind, ValidatingWebhookKind,
		configv1.GroupVersion.WithKind("Infrastructure"), configv1.GroupVersion.WithKind("APIServer"), configv1.GroupVersion.WithKind("ClusterOperator"),
		authenticationv1.SchemeGroupVersion.WithKind("TokenReview"), authenticationv1.SchemeGroupVersion.WithKind("SelfSubjectReview"),
		authorizationv1.SchemeGroupVersion.WithKind("SubjectAccessReview"),
	} {
		mapper.Add(kind, meta.RESTScopeRoot)
	}
	return bundleMapper{mapper}
}

// bundleMapper adds the kinds that a bundle may hold, at any version.
type bundleMapper struct{ meta.RESTMapper }

func (m bundleMapper) RESTMapping(groupKind schema.GroupKind, versions ...string) (*meta.RESTMapping, error) {
	for _, kind := range desired.Kinds {
		if kind.GroupKind != groupKind || len(versions) != 1 {
			continue
		}
		mapping := &meta.RESTMapping{GroupVersionKind: groupKind.WithVersion(versions[0]), Scope: meta.RESTScopeRoot}
		mapping.Resource, _ = meta.UnsafeGuessKindToResource(mapping.GroupVersionKind)
		if kind.Namespaced {
			mapping.Scope = meta.RESTScopeNamespace
		}
		return mapping, nil
	}
	return m.RESTMapper.RESTMapping(groupKind, versions...)
}

func listKind(kind schema.GroupVersionKind) schema.GroupVersionKind {
	return kind.GroupVersion().WithKind(kind.Kind + "List")
}

// Metadata names an object, to be read or written without its body.
func Metadata(kind schema.GroupVersionKind, key client.ObjectKey) *metav1.PartialObjectMetadata {
	object := &metav1.PartialObjectMetadata{ObjectMeta: metav1.ObjectMeta{Namespace: key.Namespace, Name: key.Name}}
	object.SetGroupVersionKind(kind)
	return object
}

// MetadataList is an empty list of a kind's metadata.
func MetadataList(kind schema.GroupVersionKind) *metav1.PartialObjectMetadataList {
	list := &metav1.PartialObjectMetadataList{}
	list.SetGroupVersionKind(listKind(kind))
	return list
}

// Unstructured names an object whose Go type psm does not link, or cannot trust to decode it.
func Unstructured(kind schema.GroupVersionKind, key client.ObjectKey) *unstructured.Unstructured {
	object := &unstructured.Unstructured{}
	object.SetGroupVersionKind(kind)
	object.SetNamespace(key.Namespace)
	object.SetName(key.Name)
	return object
}

// UnstructuredList is an empty unstructured list of a kind.
func UnstructuredList(kind schema.GroupVersionKind) *unstructured.UnstructuredList {
	list := &unstructured.UnstructuredList{}
	list.SetGroupVersionKind(listKind(kind))
	return list
}

// Fields returns the parts of an object that T declares. The object's CRD guarantees their types.
func Fields[T any](object *unstructured.Unstructured) T {
	var fields T
	_ = runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, &fields)
	return fields
}

// EachCustomResource visits the objects of a CRD in all namespaces, a page at a time.
func (c *Client) EachCustomResource(ctx context.Context, resource schema.GroupVersionResource, visit func(*unstructured.Unstructured) error) error {
	resources, err := dynamic.NewForConfigAndClient(c.config, c.http)
	if err != nil {
		return err
	}
	list := func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
		return resources.Resource(resource).List(ctx, options)
	}
	_, err = Each(ctx, list, visit)
	return err
}

// ListOne reads one custom resource at most, to see whether a version can be read at all.
func (c *Client) ListOne(ctx context.Context, resource schema.GroupVersionResource) error {
	return c.discovery.RESTClient().Get().AbsPath("/apis", resource.Group, resource.Version, resource.Resource).Param("limit", "1").Do(ctx).Error()
}
