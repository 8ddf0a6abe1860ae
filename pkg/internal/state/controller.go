package state

import (
	"encoding/json"
	"fmt"

	corev1 "k8s.io/api/core/v1"

	"github.com/psm-project/psm/pkg/component"
)

const controllerKey = "controller"

// Controller describes one instance.
type Controller struct {
	Namespace string `json:"namespace"`
	Instance  string `json:"instance"`
	// Lease shows whether the instance is running. Without one, only Stopped does.
	Lease    string   `json:"lease,omitempty"`
	Stopped  bool     `json:"stopped,omitempty"`
	Observe  bool     `json:"observe,omitempty"`
	Settings Settings `json:"settings"`
}

// Settings are the flags that shape the instance's CSVs, kept so that `psm diff` can agree with it.
type Settings struct {
	Topology        string   `json:"topology,omitempty"`
	Ignore          []string `json:"ignore,omitempty"`
	GlobalNamespace string   `json:"globalNamespace,omitempty"`
	// Embedded is nil unless the instance enforces the embedded CSV.
	Embedded *Embedded `json:"embedded,omitempty"`
}

// Embedded has the flags that only the embedded CSV uses.
type Embedded struct {
	Name     string `json:"name"`
	Image    string `json:"image"`
	Interval string `json:"interval,omitempty"`
	// NodeSelector is nil when the manifest's own applies.
	NodeSelector *string `json:"nodeSelector,omitempty"`
}

// ControllerName is the name of an instance's ConfigMap. An instance name has no dot, so no two names meet.
func ControllerName(instance string) string { return "psm-" + instance + ".controller" }

// ConfigMap returns the stored form.
func (c Controller) ConfigMap() (*corev1.ConfigMap, error) {
	cm := newConfigMap(c.Namespace, ControllerName(c.Instance), kindController)
	cm.Labels[component.LabelInstance] = c.Instance
	var err error
	cm.Data[controllerKey], err = encode(c)
	return cm, err
}

func controllerOf(cm *corev1.ConfigMap) (Controller, error) {
	var c Controller
	if err := json.Unmarshal([]byte(cm.Data[controllerKey]), &c); err != nil {
		return c, fmt.Errorf("ConfigMap %s/%s is damaged; restart psm to write it again: %w", cm.Namespace, cm.Name, err)
	}
	return c, nil
}
