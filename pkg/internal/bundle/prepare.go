package bundle

import (
	"cmp"
	"encoding/base64"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/psm-project/psm/pkg/internal/crd"
	"github.com/psm-project/psm/pkg/internal/desired"
)

// prepare sets a shipped manifest's namespace and phase. psm owns each field that it applies, so prepare
// removes the fields that others write, and adds the empty lists that must stay empty.
func (m *manifest) prepare(csv *v1alpha1.ClusterServiceVersion) {
	m.phase = desired.PhaseOthers
	m.SetNamespace("")
	if desired.Kinds[desired.KindIndex(m.GetKind())].Namespaced {
		m.SetNamespace(csv.Namespace)
	}
	metadata := mappingAt(m.Object, "metadata")
	deleteKeys(metadata, "labels", isKeyOfOthers)
	deleteKeys(metadata, "annotations", isKeyOfOthers)

	switch m.GetKind() {
	case kindCRD:
		m.phase = desired.PhaseCRDs
		m.prepareCRD(csv)
	case kindAccount:
		m.phase = desired.PhaseAccounts
		m.prepareAccount()
	case kindRole, kindClusterRole:
		m.prepareRole()
	case kindRoleBinding, kindClusterRoleBinding:
		m.prepareBinding(csv.Namespace)
	case kindService:
		m.prepareService(csv)
	case kindSecret:
		m.prepareSecret(csv)
	case kindConfigMap:
		m.prepareConfigMap(csv)
	}
}

// isKeyOfOthers matches the labels and annotations that an object exported from a cluster has.
// With its owner labels, OLM would copy a shipped Role to every target namespace, and delete it with the CSV.
func isKeyOfOthers(key string, _ any) bool {
	if _, own := (desired.Owner{}).Labels()[key]; own {
		return true
	}
	return slices.Contains([]string{
		labelOwner, labelOwnerKind, labelOwnerNamespace, labelManaged, labelHash, corev1.LastAppliedConfigAnnotation, corev1.ServiceAccountUIDKey,
	}, key) || strings.HasPrefix(key, "operators.coreos.com/") || strings.HasPrefix(key, "operatorframework.io/installed-alongside-")
}

func deleteKeys(parent map[string]any, field string, unwanted func(key string, value any) bool) {
	mapping := mappingAt(parent, field)
	maps.DeleteFunc(mapping, unwanted)
	if len(mapping) == 0 {
		delete(parent, field)
	}
}

func (m *manifest) prepareCRD(csv *v1alpha1.ClusterServiceVersion) {
	if slices.ContainsFunc(csv.Spec.WebhookDefinitions, func(w v1alpha1.WebhookDescription) bool {
		return w.Type == v1alpha1.ConversionWebhook && slices.Contains(w.ConversionCRDs, m.GetName())
	}) {
		unstructured.RemoveNestedField(m.Object, "spec", "conversion")
	}
	clientConfig := mappingAt(m.Object, "spec", "conversion", "webhook", "clientConfig")
	encoded, _ := clientConfig["caBundle"].(string)
	certificates, _ := base64.StdEncoding.DecodeString(encoded) // decode has checked it
	if m.asksForInjection() || !strings.Contains(string(certificates), "BEGIN CERTIFICATE") {
		delete(clientConfig, "caBundle")
	}
}

// asksForInjection reports whether cert-manager or OpenShift's service CA writes a CA bundle into the object.
func (m *manifest) asksForInjection() bool {
	for key := range m.GetAnnotations() {
		if strings.HasPrefix(key, "cert-manager.io/inject-") || strings.HasSuffix(key, ".openshift.io/inject-cabundle") {
			return true
		}
	}
	return false
}

func (m *manifest) prepareAccount() {
	// OLM restarts when it finds a CSV's ServiceAccount without this label.
	_ = unstructured.SetNestedField(m.Object, "true", "metadata", "labels", labelManaged) // both parents are mappings
	for _, field := range []string{"secrets", "imagePullSecrets"} {
		if !slices.ContainsFunc(mappingsAt(m.Object, field), func(reference map[string]any) bool { return reference["name"] != nil }) {
			delete(m.Object, field)
		}
	}
}

func (m *manifest) prepareRole() {
	switch {
	case m.Object["aggregationRule"] != nil:
		delete(m.Object, "rules")
	case m.Object["rules"] == nil:
		m.Object["rules"] = []any{}
	}
}

func (m *manifest) prepareBinding(namespace string) {
	if m.Object["subjects"] == nil {
		m.Object["subjects"] = []any{}
	}
	// Both fields are atomic, so a default that the server adds would make them differ from the manifest.
	if role := mappingAt(m.Object, "roleRef"); role != nil && (role["apiGroup"] == nil || role["apiGroup"] == "") {
		role["apiGroup"] = rbacv1.GroupName
	}
	for _, subject := range mappingsAt(m.Object, "subjects") {
		switch isAccount := subject["kind"] == rbacv1.ServiceAccountKind; {
		case !isAccount && subject["apiGroup"] == nil:
			subject["apiGroup"] = rbacv1.GroupName
		case isAccount && subject["namespace"] == nil && m.GetKind() == kindClusterRoleBinding:
			subject["namespace"] = namespace
		}
	}
}

// prepareService leaves the selector and ports of a webhook's or an APIService's Service to OLM.
// A Service cannot be created without a port, so psm writes the same ports as OLM.
func (m *manifest) prepareService(csv *v1alpha1.ClusterServiceVersion) {
	spec, olmPorts := mappingAt(m.Object, "spec"), portsOfOLM(csv, m.GetName())
	if spec == nil || len(olmPorts) == 0 {
		return
	}
	var ports []any
	for _, number := range slices.Sorted(maps.Keys(olmPorts)) {
		port := map[string]any{"name": strconv.FormatInt(number, 10), "port": number, "protocol": "TCP", "targetPort": int64(olmPorts[number].IntVal)}
		if olmPorts[number].Type == intstr.String {
			port["targetPort"] = olmPorts[number].StrVal
		}
		ports = append(ports, port)
	}
	for _, port := range mappingsAt(spec, "ports") {
		number, _ := port["port"].(int64)
		if _, taken := olmPorts[number]; taken {
			continue
		}
		if port["name"] == nil { // required once there are two
			port["name"] = strconv.FormatInt(number, 10)
		}
		ports = append(ports, port)
	}
	spec["ports"] = ports
	delete(spec, "selector")
}

func portsOfOLM(csv *v1alpha1.ClusterServiceVersion, service string) map[int64]intstr.IntOrString {
	ports := map[int64]intstr.IntOrString{}
	add := func(deployment string, port int32, target *intstr.IntOrString) {
		if crd.ServiceOf(deployment) == service {
			port = cmp.Or(port, 443)
			ports[int64(port)] = *cmp.Or(target, new(intstr.FromInt32(port)))
		}
	}
	for _, api := range csv.Spec.APIServiceDefinitions.Owned {
		add(api.DeploymentName, api.ContainerPort, nil)
	}
	for _, webhook := range csv.Spec.WebhookDefinitions {
		add(webhook.DeploymentName, webhook.ContainerPort, webhook.TargetPort)
	}
	return ports
}
