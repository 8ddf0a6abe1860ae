package state

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/psm-project/psm/pkg/internal/desired"
)

// Request is the last `psm rollback` or `psm retry` of a component. It is
// kept apart from the pauses, so that the right to pause does not include it.
type Request struct {
	ID        string `json:"id"`
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	By        string `json:"by"`
	// From is the revision that was in force when the request was made, which keeps an old request from meeting a new record.
	From string `json:"from"`
	// RollBackTo is a revision's number, or 0 for a retry.
	RollBackTo int `json:"rollBackTo,omitempty"`
}

// Key is the component's.
func (r Request) Key() types.NamespacedName {
	return types.NamespacedName{Namespace: r.Namespace, Name: r.Name}
}

const requestsSuffix = ".requests"

// RequestsName is the name of an instance's ConfigMap with requests.
func RequestsName(instance string) string { return "psm-" + instance + requestsSuffix }

// NoRequests returns that ConfigMap with no request in it.
func NoRequests(owner desired.Owner) *corev1.ConfigMap {
	return newInstanceConfigMap(owner, RequestsName(owner.Instance), kindRequests)
}

// RequestsOf leaves out what it cannot read.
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
