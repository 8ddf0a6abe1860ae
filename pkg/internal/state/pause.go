package state

import (
	"encoding/json"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
)

// PausesName is the ConfigMap with the pauses of every instance in a namespace.
// Its name is fixed, so that the right to pause can be granted on it alone.
const PausesName = "psm-pauses"

// Pause keeps psm from writing one component. Name is the CSV's name for a lone CSV, and the component's name for a bundle.
type Pause struct {
	ID        string    `json:"id"`
	Namespace string    `json:"namespace"`
	Name      string    `json:"name"`
	By        string    `json:"by"`
	Reason    string    `json:"reason,omitempty"`
	Until     time.Time `json:"until"`
	// Unreadable marks an entry that this psm cannot decode. Someone meant to pause, so the pause holds until it is removed.
	Unreadable bool `json:"-"`
}

// Pauses is the content of the ConfigMap. The zero value has none.
type Pauses map[string]Pause

// NoPauses returns the ConfigMap with no pause in it.
func NoPauses(namespace string) *corev1.ConfigMap {
	return newConfigMap(namespace, PausesName, kindPauses)
}

// PausesOf reads the ConfigMap.
func PausesOf(cm *corev1.ConfigMap) Pauses {
	p := Pauses{}
	for key, value := range cm.Data {
		if key == FormatKey {
			continue
		}
		var pause Pause
		if checkFormat(cm) != nil || json.Unmarshal([]byte(value), &pause) != nil || pause.Until.IsZero() {
			pause = Pause{ID: "unreadable", Unreadable: true}
		}
		p[key] = pause
	}
	return p
}

func (p Pause) endedBy(now time.Time) bool { return !p.Unreadable && !now.Before(p.Until) }

// Of returns the pause that holds for key at that time, or nil.
func (p Pauses) Of(key types.NamespacedName, now time.Time) *Pause {
	if len(p) == 0 {
		return nil
	}
	pause, found := p[entryKey(key)]
	if !found || pause.endedBy(now) {
		return nil
	}
	return &pause
}

// SetPause stores a pause for key in the ConfigMap, or removes it if pause is nil. It also drops pauses that have ended.
func SetPause(cm *corev1.ConfigMap, key types.NamespacedName, pause *Pause, now time.Time) error {
	if len(cm.Data) == 0 {
		cm.Data = map[string]string{FormatKey: Format1}
	}
	if err := checkFormat(cm); err != nil && pause != nil {
		return err
	}
	// The margin keeps a laptop whose clock is ahead from ending other people's pauses.
	DropEndedPauses(cm, now.Add(-24*time.Hour))
	if pause == nil {
		delete(cm.Data, entryKey(key))
		return nil
	}
	var err error
	cm.Data[entryKey(key)], err = encode(*pause)
	return err
}

// DropEndedPauses removes the pauses that have ended by now. It returns when the next pause ends, or zero.
func DropEndedPauses(cm *corev1.ConfigMap, now time.Time) (next time.Time) {
	for entry, pause := range PausesOf(cm) {
		switch {
		case pause.endedBy(now):
			delete(cm.Data, entry)
		case !pause.Unreadable && (next.IsZero() || pause.Until.Before(next)):
			next = pause.Until
		}
	}
	return next
}
