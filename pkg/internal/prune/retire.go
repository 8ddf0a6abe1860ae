package prune

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// Retiree is a live CSV that this instance enforced, and whose manifest is gone.
type Retiree struct {
	Namespace string
	// Doubt says why the manifest's absence may be an accident.
	Doubt string
	// Permanent is set for the embedded CSV.
	Permanent                          bool
	Paused, BeingReplaced, Terminating bool
}

// Policy is what the instance was told about deleting.
type Policy struct{ Prune, Observe bool }

// Reprieve says why the CSV is kept. It is empty if the CSV is to be deleted once the grace period is over.
func (r Retiree) Reprieve(p Policy) string {
	switch {
	case r.Terminating:
		return "it is being deleted"
	case r.Permanent:
		return "the embedded CSV is never deleted"
	case r.BeingReplaced:
		return "OLM deletes it once its successor has succeeded"
	case r.Namespace == metav1.NamespaceSystem:
		return "psm deletes nothing in " + metav1.NamespaceSystem
	case !p.Prune:
		return "delete it yourself, or run psm with --prune"
	case p.Observe:
		return "it is kept because of --observe"
	case r.Paused:
		return "it is kept while it is paused"
	case r.Doubt != "":
		return "it is kept because " + r.Doubt
	}
	return ""
}
