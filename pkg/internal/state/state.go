// Package state defines what psm stores in a cluster, and its form as
// ConfigMaps. What one release writes, every later one must read: add fields,
// and never rename one or change its meaning without a new Format and a migration.
package state

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

const (
	// Format is the version of everything in this package.
	Format    = "1"
	formatKey = "format"

	// Label marks psm's ConfigMaps. Its value says what one holds.
	Label          = "psm.state"
	kindController = "controller"
	kindStatus     = "status"
	kindPauses     = "pauses"
)

// entryKey stands for a component in a ConfigMap, whose keys are too short for a namespace and the longest CSV name.
func entryKey(key types.NamespacedName) string {
	sum := sha256.Sum256([]byte(key.String()))
	return hex.EncodeToString(sum[:10])
}

func newConfigMap(namespace, name, kind string) *corev1.ConfigMap {
	return &corev1.ConfigMap{
		TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "ConfigMap"},
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name, Labels: map[string]string{Label: kind}},
		Data:       map[string]string{formatKey: Format},
	}
}

func checkFormat(cm *corev1.ConfigMap) error {
	if format := cm.Data[formatKey]; format != Format {
		return fmt.Errorf("ConfigMap %s/%s has format %q and this psm reads %q; use the psm that wrote it, or a later one",
			cm.Namespace, cm.Name, format, Format)
	}
	return nil
}

func encode[T Controller | Component | Pause](value T) (string, error) {
	var b strings.Builder
	encoder := json.NewEncoder(&b)
	encoder.SetEscapeHTML(false) // escapes would be six times the size that the limits allow for
	if err := encoder.Encode(value); err != nil {
		return "", fmt.Errorf("encode psm's state: %w", err)
	}
	return strings.TrimSuffix(b.String(), "\n"), nil
}
