package prune

import (
	"cmp"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// DeletionCandidate is a live CSV that this instance enforced, or a bundle's objects, whose manifest is gone.
type DeletionCandidate struct {
	Namespace string
	// SourcesIncomplete says why the manifest's absence may be an accident.
	SourcesIncomplete string
	Permanent         bool
	// OnlyVersion is set when the operator still has a manifest, and this CSV is its only installed version.
	OnlyVersion                        bool
	Paused, BeingReplaced, Terminating bool
	// Since is when the last reason to keep the candidate ended. Zero means now.
	Since time.Time
}

// DefaultGrace is how long a manifest or an owner must be gone before anything is deleted.
const DefaultGrace = time.Minute

// Policy has the instance's flags about deleting.
type Policy struct {
	Prune, Observe bool
	Grace          time.Duration
}

// Retirement is the decision on a DeletionCandidate.
type Retirement struct {
	// KeepReason says why the candidate is kept. If KeepReason is empty, the candidate may be deleted at Due.
	KeepReason string
	Due        time.Time
}

// Decide returns when the candidate may be deleted, or the reason to keep it.
func (r DeletionCandidate) Decide(p Policy, now time.Time) Retirement {
	if keepReason := r.keepReason(p); keepReason != "" {
		return Retirement{KeepReason: keepReason}
	}
	return Retirement{Due: cmp.Or(r.Since, now).Add(p.Grace)}
}

func (r DeletionCandidate) keepReason(p Policy) string {
	switch {
	case r.Terminating:
		return "it is being deleted"
	case r.Permanent:
		return "the embedded CSV is never deleted"
	case r.BeingReplaced:
		return "OLM deletes it once its successor has succeeded"
	case r.OnlyVersion:
		return "it is kept until the version in the manifests has taken its place"
	case r.Namespace == metav1.NamespaceSystem:
		return "psm deletes nothing in " + metav1.NamespaceSystem
	case !p.Prune:
		return "delete it yourself, or run psm with --prune"
	case p.Observe:
		return "it is kept because of --observe"
	case r.Paused:
		return "it is kept while it is paused"
	case r.SourcesIncomplete != "":
		return "it is kept because " + r.SourcesIncomplete
	}
	return ""
}
