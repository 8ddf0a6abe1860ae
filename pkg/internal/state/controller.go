package state

import (
	"encoding/json"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/psm-project/psm/pkg/internal/desired"
)

const controllerKey = "controller"

// Controller describes one instance.
type Controller struct {
	Namespace string `json:"namespace"`
	Instance  string `json:"instance"`
	// Lease shows whether the instance is running. Without a Lease, Stopped and Renewed show it.
	Lease   string      `json:"lease,omitempty"`
	Stopped bool        `json:"stopped,omitempty"`
	Renewed metav1.Time `json:"renewed,omitzero"`
	// Holder is the replica that wrote this. If another replica holds the Lease, the statuses are still the previous leader's.
	Holder string `json:"holder,omitempty"`
	// Starting is set until Holder has assessed every component.
	Starting bool `json:"starting,omitempty"`
	// Only, if not empty, lists the components that the instance enforces. The status of any other component is stale.
	Only []string `json:"only,omitempty"`
	// Problems has the first few sources that the instance cannot read.
	Problems []string `json:"problems,omitempty"`
	// OpenShift is set once psm has seen OpenShift's APIs, so that a later 404 is not mistaken for plain Kubernetes.
	OpenShift bool     `json:"openShift,omitempty"`
	Observe   bool     `json:"observe,omitempty"`
	Settings  Settings `json:"settings"`
}

// An instance without a Lease sets Renewed every RenewPeriod, and counts as crashed after four.
const (
	RenewPeriod = 10 * time.Second
	RenewExpiry = 4 * RenewPeriod
)

// Owner is the instance's identity.
func (c Controller) Owner() desired.Owner {
	return desired.Owner{Namespace: c.Namespace, Instance: c.Instance}
}

// Settings are the flags that affect the instance's CSVs. They are stored so that `psm diff` uses the same values.
type Settings struct {
	Topology        string   `json:"topology,omitempty"`
	Ignore          []string `json:"ignore,omitempty"`
	GlobalNamespace string   `json:"globalNamespace,omitempty"`
	Prune           bool     `json:"prune,omitempty"`
	Adopt           bool     `json:"adopt,omitempty"`
	AllowDowntime   bool     `json:"allowDowntime,omitempty"`
	// AllowDataLoss has the digests of the revisions that may erase values of custom resources.
	AllowDataLoss []string `json:"allowDataLoss,omitempty"`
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
	// PriorityClass is nil when the manifest's own applies.
	PriorityClass *string  `json:"priorityClass,omitempty"`
	Tolerate      []string `json:"tolerate,omitempty"`
	KeepVersion   bool     `json:"keepVersion,omitempty"`
}

// ControllerName is the name of an instance's ConfigMap. An instance name has no dot, so names of different instances cannot collide.
func ControllerName(instance string) string { return "psm-" + instance + ".controller" }

// ConfigMap returns the stored form.
func (c Controller) ConfigMap() (*corev1.ConfigMap, error) {
	cm := newInstanceConfigMap(c.Owner(), ControllerName(c.Instance), kindController)
	var err error
	cm.Data[controllerKey], err = encode(c)
	return cm, err
}

// ControllerOf reads the stored form.
func ControllerOf(cm *corev1.ConfigMap) (Controller, error) {
	var c Controller
	if err := checkFormat(cm); err != nil {
		return c, err
	}
	if err := json.Unmarshal([]byte(cm.Data[controllerKey]), &c); err != nil {
		return c, fmt.Errorf("ConfigMap %s/%s is damaged; a running psm writes it again: %w", cm.Namespace, cm.Name, err)
	}
	return c, nil
}
