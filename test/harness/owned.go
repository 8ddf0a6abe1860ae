package harness

import (
	"fmt"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"
)

// OwnedKinds are the cluster-scoped kinds that psm collects.
var OwnedKinds = []string{"ClusterRole", "ClusterRoleBinding", "MutatingWebhookConfiguration", "ValidatingWebhookConfiguration", "APIService"}

// OwnerLabels name a CSV of the world's namespace, as OLM does on what it creates.
func (w *World) OwnerLabels(csv string) map[string]string {
	return map[string]string{"olm.owner": csv, "olm.owner.namespace": w.Namespace, "olm.owner.kind": "ClusterServiceVersion"}
}

// Owned returns a harmless object of one of OwnedKinds. Its webhook matches nothing, and its APIService has no Service behind it.
func Owned(kind, name string, labels map[string]string) *unstructured.Unstructured {
	body := `apiVersion: admissionregistration.k8s.io/v1, webhooks: [{name: a.example.com, failurePolicy: Fail, sideEffects: None,
		admissionReviewVersions: [v1], clientConfig: {service: {namespace: default, name: absent}}}]`
	switch kind {
	case "ClusterRole":
		body = "apiVersion: rbac.authorization.k8s.io/v1"
	case "ClusterRoleBinding":
		body = "apiVersion: rbac.authorization.k8s.io/v1, roleRef: {kind: ClusterRole, name: absent}"
	case "APIService":
		body = fmt.Sprintf(`apiVersion: apiregistration.k8s.io/v1, spec: {group: %s.example.com, version: v1,
			groupPriorityMinimum: 1, versionPriority: 1, service: {namespace: default, name: absent}}`, name)
		name = "v1." + name + ".example.com"
	}
	object := &unstructured.Unstructured{}
	if err := yaml.Unmarshal([]byte("{"+body+"}"), &object.Object); err != nil {
		panic(err)
	}
	object.SetKind(kind)
	object.SetName(name)
	object.SetLabels(labels)
	return object
}
