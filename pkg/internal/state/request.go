package state

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/psm-project/psm/pkg/internal/desired"
)

// Request is the last `psm rollback` or `psm retry` of a component. Requests have their own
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
