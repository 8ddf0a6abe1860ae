package state

import (
	"cmp"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/psm-project/psm/pkg/internal/desired"
	"github.com/psm-project/psm/pkg/internal/text"
)

// These limits keep a status under 16 kB. A thousand of them over 32 shards
// are then about half of the 1 MiB that a ConfigMap holds.
const (
	MaxMessage   = 800
	maxRepairs   = 5
	maxPaths     = 4
	maxPathBytes = 200
	maxWriter    = 200
)

// Status is what an instance reports of one lone CSV, or of a bundle under the name of its CSV.
type Status struct {
	Namespace  string             `json:"namespace"`
	Name       string             `json:"name"`
	Source     string             `json:"source,omitempty"`
	Conditions []metav1.Condition `json:"conditions,omitempty"`
	// Repairs has the last few, the newest first.
	Repairs []Repair `json:"repairs,omitempty"`
	// UID is that of the lone CSV that psm last enforced. No other object is ever retired.
	UID types.UID `json:"uid,omitempty"`
	// BundleUID is UID for a bundle's CSV. The first release would take one with a UID for a lone CSV that has lost its manifest.
	BundleUID types.UID `json:"bundleUID,omitempty"`
	// Applied is a digest of the CSV as it was last enforced. It tells a repair from an update across a restart.
	Applied string `json:"applied,omitempty"`
	// Permanent is set once the embedded manifest has been the CSV's source.
	Permanent bool `json:"permanent,omitempty"`
	// ReplacedBy is the CSV's successor.
	ReplacedBy string `json:"replacedBy,omitempty"`
	// PauseID is the pause that the leader has acknowledged.
	PauseID string `json:"pauseID,omitempty"`

	// Component is empty in what the first release stored.
	Component string `json:"component,omitempty"`
	Bundle    bool   `json:"bundle,omitempty"`
	Version   string `json:"version,omitempty"`
	Image     string `json:"image,omitempty"`
	// Phase is OLM's.
	Phase string `json:"phase,omitempty"`
	// Revision is the digest of the one that was last enforced whole, and Offered of the one that the manifests ask for.
	Revision string `json:"revision,omitempty"`
	Offered  string `json:"offered,omitempty"`

	HealthMemory
}

// HealthMemory is what one assessment of health leaves for the next, besides the conditions.
type HealthMemory struct {
	// ServiceUID is the Service that the LoadBalancerReady condition speaks of.
	ServiceUID types.UID `json:"serviceUID,omitempty"`
	// Faults has, for each condition at fault, since when it has been.
	Faults map[string]metav1.Time `json:"faults,omitempty"`
	// Spec is a digest of the CSV's deployments. A rollout's faults count from its last change.
	Spec string `json:"spec,omitempty"`
	// Installs has, for each Deployment, the last spec that OLM was seen to have installed.
	Installs map[string]Install `json:"installs,omitempty"`
}

// Install pairs a deployment of a CSV with the Deployment that OLM made of it.
type Install struct {
	// Spec is a digest of the former.
	Spec string `json:"spec"`
	// Deployment identifies the latter. It is empty if psm changed the CSV before it had seen that.
	Deployment string `json:"deployment,omitempty"`
	// Overridden has the variables that OLM gives other values, and that Spec therefore leaves out.
	Overridden []string `json:"overridden,omitempty"`
}

// Repair is one undoing of drift.
type Repair struct {
	Time metav1.Time `json:"time"`
	// Object is empty for the CSV.
	Object string   `json:"object,omitempty"`
	Writer string   `json:"writer"`
	Paths  []string `json:"paths"`
}

// Key is where the CSV lives.
func (s Status) Key() types.NamespacedName {
	return types.NamespacedName{Namespace: s.Namespace, Name: s.Name}
}

// ComponentKey is the component that the CSV is a version of.
func (s Status) ComponentKey() types.NamespacedName {
	return types.NamespacedName{Namespace: s.Namespace, Name: cmp.Or(s.Component, desired.Stem(s.Name))}
}

// EnforcedUID is that of the CSV that psm last enforced, of either sort.
func (s Status) EnforcedUID() types.UID { return cmp.Or(s.UID, s.BundleUID) }

// AddRepair puts a repair first, cut to the limits.
func (s *Status) AddRepair(at metav1.Time, object, writer string, paths []string) {
	repair := Repair{Time: at, Object: text.Line(object, maxPathBytes), Writer: text.Line(writer, maxWriter)}
	for _, path := range paths[:min(len(paths), maxPaths)] {
		repair.Paths = append(repair.Paths, text.Line(path, maxPathBytes))
	}
	if len(paths) > maxPaths {
		repair.Paths = append(repair.Paths, fmt.Sprintf("and %d more", len(paths)-maxPaths))
	}
	s.Repairs = append([]Repair{repair}, s.Repairs[:min(len(s.Repairs), maxRepairs-1)]...)
}

// StatusName is the name of a status ConfigMap.
func StatusName(instance string, shard int) string {
	return fmt.Sprintf("psm-%s.status-%02d", instance, shard)
}

// NewStatusShard returns a status ConfigMap without entries.
func NewStatusShard(owner desired.Owner, shard int) *corev1.ConfigMap {
	return newInstanceConfigMap(owner, StatusName(owner.Instance, shard), kindStatus)
}

// Entry returns the status as a key and a value of its shard.
func (s Status) Entry() (key, value string, err error) {
	value, err = encode(s)
	return s.EntryKey(), value, err
}

// EntryKey is the status's key in its shard.
func (s Status) EntryKey() string { return entryKey(s.Key()) }

// StatusesOf decodes a shard.
func StatusesOf(cm *corev1.ConfigMap) ([]Status, []error) { return entriesOf[Status](cm) }
