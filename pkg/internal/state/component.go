package state

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/psm-project/psm/pkg/component"
	"github.com/psm-project/psm/pkg/internal/text"
)

// These limits keep a record under 16 kB. A thousand of them over 32 shards
// are then about half of the 1 MiB that a ConfigMap holds.
const (
	Shards       = 32
	MaxMessage   = 800
	maxRepairs   = 5
	maxPaths     = 4
	maxPathBytes = 200
	maxWriter    = 200
)

// Component is an instance's record of one CSV.
type Component struct {
	Namespace  string             `json:"namespace"`
	Name       string             `json:"name"`
	Source     string             `json:"source,omitempty"`
	Conditions []metav1.Condition `json:"conditions,omitempty"`
	// Repairs has the last few, the newest first.
	Repairs []Repair `json:"repairs,omitempty"`
	// UID is that of the CSV that psm last enforced. No other object is ever retired.
	UID types.UID `json:"uid,omitempty"`
	// Applied is a digest of what was last enforced. It tells a repair from an update across a restart.
	Applied string `json:"applied,omitempty"`
	// Permanent is set once the embedded manifest has been the CSV's source.
	Permanent bool `json:"permanent,omitempty"`
	// ReplacedBy outlives both CSVs, so that the old one is not created again.
	ReplacedBy string `json:"replacedBy,omitempty"`
	// PauseID is the pause that the leader has acknowledged.
	PauseID string `json:"pauseID,omitempty"`
	// ServiceUID is the Service that the LoadBalancerReady condition speaks of.
	ServiceUID types.UID `json:"serviceUID,omitempty"`
}

// Repair is one undoing of drift.
type Repair struct {
	Time   metav1.Time `json:"time"`
	Writer string      `json:"writer"`
	Paths  []string    `json:"paths"`
}

// Key is where the CSV lives.
func (c Component) Key() types.NamespacedName {
	return types.NamespacedName{Namespace: c.Namespace, Name: c.Name}
}

// AddRepair puts a repair first, cut to the limits.
func (c *Component) AddRepair(at metav1.Time, writer string, paths []string) {
	repair := Repair{Time: at, Writer: text.Line(writer, maxWriter)}
	for _, path := range paths[:min(len(paths), maxPaths)] {
		repair.Paths = append(repair.Paths, text.Line(path, maxPathBytes))
	}
	if len(paths) > maxPaths {
		repair.Paths = append(repair.Paths, fmt.Sprintf("and %d more", len(paths)-maxPaths))
	}
	c.Repairs = append([]Repair{repair}, c.Repairs[:min(len(c.Repairs), maxRepairs-1)]...)
}

// ShardOf says which of an instance's status ConfigMaps holds a component.
func ShardOf(key types.NamespacedName) int {
	return int(sha256.Sum256([]byte(key.String()))[0]) % Shards
}

// ShardName is the name of a status ConfigMap.
func ShardName(instance string, shard int) string {
	return fmt.Sprintf("psm-%s.status-%02d", instance, shard)
}

// Shard returns the stored form of the records in one shard.
func Shard(namespace, instance string, shard int, records []Component) (*corev1.ConfigMap, error) {
	cm := newConfigMap(namespace, ShardName(instance, shard), kindStatus)
	cm.Labels[component.LabelInstance] = instance
	for _, record := range records {
		var err error
		if cm.Data[entryKey(record.Key())], err = encode(record); err != nil {
			return nil, err
		}
	}
	return cm, nil
}

func componentsOf(cm *corev1.ConfigMap) (records []Component, problems []error) {
	for _, key := range slices.Sorted(maps.Keys(cm.Data)) {
		if key == formatKey {
			continue
		}
		var record Component
		if err := json.Unmarshal([]byte(cm.Data[key]), &record); err != nil || entryKey(record.Key()) != key {
			problems = append(problems, fmt.Errorf(
				"entry %s of ConfigMap %s/%s is damaged; restart psm to write it again", key, cm.Namespace, cm.Name))
			continue
		}
		records = append(records, record)
	}
	return records, problems
}
