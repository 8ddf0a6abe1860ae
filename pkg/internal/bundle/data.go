package bundle

import (
	"encoding/base64"
	"slices"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

var requiredKeys = map[corev1.SecretType][]string{
	corev1.SecretTypeTLS:       {corev1.TLSCertKey, corev1.TLSPrivateKeyKey},
	corev1.SecretTypeBasicAuth: {corev1.BasicAuthUsernameKey, corev1.BasicAuthPasswordKey},
}

// prepareSecret drops empty keys, so that others can fill them. It keeps those that a pod or the Secret's type requires.
func (m *manifest) prepareSecret(csv *v1alpha1.ClusterServiceVersion) {
	// The server never stores stringData, so an apply could not own it.
	for key, value := range mappingAt(m.Object, "stringData") {
		plain, _ := value.(string)
		_ = unstructured.SetNestedField(m.Object, base64.StdEncoding.EncodeToString([]byte(plain)), "data", key) // data is a mapping
	}
	delete(m.Object, "stringData")

	secretType, _ := m.Object["type"].(string)
	needed := slices.Concat(usesOf(csv)[dataRef{kindSecret, m.GetName()}], requiredKeys[corev1.SecretType(secretType)])
	isToken := secretType == string(corev1.SecretTypeServiceAccountToken)
	deleteKeys(m.Object, "data", func(key string, value any) bool {
		issued := isToken && slices.Contains([]string{corev1.ServiceAccountTokenKey, corev1.ServiceAccountRootCAKey, corev1.ServiceAccountNamespaceKey}, key)
		return issued || (value == "" && !slices.Contains(needed, key))
	})
}

// prepareConfigMap drops empty keys, so that others can fill them. It keeps them if a pod uses the ConfigMap.
func (m *manifest) prepareConfigMap(csv *v1alpha1.ClusterServiceVersion) {
	_, used := usesOf(csv)[dataRef{kindConfigMap, m.GetName()}]
	for _, field := range []string{"data", "binaryData"} {
		deleteKeys(m.Object, field, func(key string, value any) bool {
			injected := (key == "service-ca.crt" && m.asksForInjection()) ||
				(key == "ca-bundle.crt" && m.GetLabels()["config.openshift.io/inject-trusted-cabundle"] == "true")
			return injected || (value == "" && !used)
		})
	}
}

type dataRef struct{ kind, name string }

// uses has the ConfigMaps and Secrets that pods read, each with the keys that they name.
type uses map[dataRef][]string

func usesOf(csv *v1alpha1.ClusterServiceVersion) uses {
	u := uses{}
	for _, d := range csv.Spec.InstallStrategy.StrategySpec.DeploymentSpecs {
		pod := d.Spec.Template.Spec
		for _, container := range slices.Concat(pod.InitContainers, pod.Containers) {
			u.addContainer(container)
		}
		for _, volume := range pod.Volumes {
			u.addVolume(volume)
		}
	}
	return u
}

func (u uses) add(kind, name string, items ...corev1.KeyToPath) {
	keys := u[dataRef{kind, name}]
	for _, item := range items {
		keys = append(keys, item.Key)
	}
	u[dataRef{kind, name}] = keys
}

func (u uses) addContainer(container corev1.Container) {
	for _, env := range container.Env {
		if from := env.ValueFrom; from != nil && from.ConfigMapKeyRef != nil {
			u.add(kindConfigMap, from.ConfigMapKeyRef.Name, corev1.KeyToPath{Key: from.ConfigMapKeyRef.Key})
		}
		if from := env.ValueFrom; from != nil && from.SecretKeyRef != nil {
			u.add(kindSecret, from.SecretKeyRef.Name, corev1.KeyToPath{Key: from.SecretKeyRef.Key})
		}
	}
	for _, from := range container.EnvFrom {
		if from.ConfigMapRef != nil {
			u.add(kindConfigMap, from.ConfigMapRef.Name)
		}
	}
}

func (u uses) addVolume(volume corev1.Volume) {
	if volume.ConfigMap != nil {
		u.add(kindConfigMap, volume.ConfigMap.Name, volume.ConfigMap.Items...)
	}
	if volume.Secret != nil {
		u.add(kindSecret, volume.Secret.SecretName, volume.Secret.Items...)
	}
	if volume.Projected == nil {
		return
	}
	for _, source := range volume.Projected.Sources {
		if source.ConfigMap != nil {
			u.add(kindConfigMap, source.ConfigMap.Name, source.ConfigMap.Items...)
		}
		if source.Secret != nil {
			u.add(kindSecret, source.Secret.Name, source.Secret.Items...)
		}
	}
}
