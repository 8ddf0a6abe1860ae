package state

import (
	"encoding/json"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/psm-project/psm/pkg/internal/desired"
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

// Request is the last `psm rollback`, `psm retry` or `psm approve` of a component. Requests have their own
// ConfigMap, so that the right to pause does not include the right to roll back.
type Request struct {
	ID        string `json:"id"`
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	By        string `json:"by"`
	// From is the digest of the revision in force when the request was made. It keeps an old request from applying to a later revision.
	From string `json:"from"`
	// RollBackTo is a revision's number, or 0 for a retry.
	RollBackTo int `json:"rollBackTo,omitempty"`
	// Approve is zero unless the request is a psm approve.
	Approve Approval `json:"approve,omitzero"`
}

// Key names the component.
func (r Request) Key() types.NamespacedName {
	return types.NamespacedName{Namespace: r.Namespace, Name: r.Name}
}

const requestsSuffix = ".requests"

// RequestsName is the name of an instance's ConfigMap with requests.
func RequestsName(instance string) string { return "psm-" + instance + requestsSuffix }

// NoRequests returns an instance's ConfigMap of requests, empty.
func NoRequests(owner desired.Owner) *corev1.ConfigMap {
	return newInstanceConfigMap(owner, RequestsName(owner.Instance), kindRequests)
}

// RequestsOf decodes the requests, and skips damaged entries.
func RequestsOf(cm *corev1.ConfigMap) []Request {
	requests, _ := entriesOf[Request](cm)
	return requests
}

// SetRequest stores a request in the ConfigMap.
func SetRequest(cm *corev1.ConfigMap, request Request) error {
	if err := checkFormat(cm); err != nil {
		return err
	}
	return put(cm, request)
}

// DropRequest removes a component's request from the ConfigMap.
func DropRequest(cm *corev1.ConfigMap, key types.NamespacedName) { delete(cm.Data, entryKey(key)) }
