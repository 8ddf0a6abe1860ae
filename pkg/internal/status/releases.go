package status

import (
	"cmp"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/psm-project/psm/pkg/internal/desired"
	"github.com/psm-project/psm/pkg/internal/health"
	"github.com/psm-project/psm/pkg/internal/rollout"
	"github.com/psm-project/psm/pkg/internal/snapshot"
	"github.com/psm-project/psm/pkg/internal/state"
	"github.com/psm-project/psm/pkg/internal/text"
)

// WaitingRevision returns the content of the release that waits, or nil.
func WaitingRevision(s *snapshot.Snapshot, d rollout.Decision) *desired.Revision {
	switch following := s.Offer.Following; {
	case d.Check.Result == rollout.Deferred:
		return s.Offer.Revision
	case following != nil && following.Next != nil && following.Reason != "":
		return following.Next.Revision
	}
	return nil
}

// waitingOf returns the release that a gate has deferred, or that psm does not offer yet, or nil.
func waitingOf(s *snapshot.Snapshot, d rollout.Decision) *state.Waiting {
	var w state.Waiting
	switch following := s.Offer.Following; {
	case d.Check.Result == rollout.Deferred && d.Check.Reason == "":
		return nil
	case d.Check.Result == rollout.Deferred:
		w = state.Waiting{
			Name: s.Facts.Offer.Entry.ReleaseName(), Version: s.Facts.Offer.Number, Reason: string(d.Check.Reason), Message: d.Check.Message,
			NewRights: text.FirstLines(d.Check.NewRights, state.MaxRights, state.MaxRightBytes), Declared: s.Facts.OfferIsDeclared(),
		}
		if !d.Check.Until.IsZero() {
			w.Until = metav1.Unix(d.Check.Until.Unix(), 0)
		}
	case following != nil && following.Next != nil && following.Reason != "":
		w = state.Waiting{Name: following.Next.Name, Version: following.Next.Version, Reason: following.Reason, Message: following.Message}
	default:
		return nil
	}
	if revision := WaitingRevision(s, d); revision != nil {
		entry := rollout.OfferOf(revision).Entry
		w.Digest, w.Revision, w.Secret = entry.BundleDigest(), entry.Digest, entry.Secret
	}
	w.Message = text.Line(w.Message, state.MaxMessage)
	return &w
}

// releaseConditions returns UpToDate and Deprecated. Both are zero for a component that follows no catalog and has no waiting release.
func releaseConditions(s *snapshot.Snapshot, check rollout.Check, waiting *state.Waiting, last state.CSVStatus) (upToDate, deprecated health.Condition) {
	following := s.Offer.Following
	if following == nil || !s.Offer.Spec.Catalog {
		if waiting != nil {
			upToDate = health.No(health.Reason(waiting.Reason), waiting.Message)
		}
		return upToDate, deprecated
	}
	switch reason := health.Reason(following.Reason); {
	case waiting != nil:
		upToDate = health.No(health.Reason(waiting.Reason), waiting.Message)
	case following.Next != nil && check.Result == rollout.Refuse && s.Facts.Offer != nil && s.Facts.Offer.Entry.Release.Name == following.Next.Name:
		upToDate = health.No(cmp.Or(check.Reason, health.RolloutHeld), following.Next.Version+" is held: "+check.Message)
	case following.Next != nil:
		upToDate = health.No(health.Upgrading, following.Next.Version+" is next")
	case following.Channel == "":
		upToDate = health.Unknown(cmp.Or(reason, health.ReadingCatalog), following.Message)
	case reason != "":
		upToDate = health.No(reason, following.Message)
	default:
		upToDate = health.Yes(health.AsExpected, following.Message)
	}
	switch {
	case following.Channel == "":
		deprecated = health.ConditionOf(last.Conditions, health.Deprecated)
	case len(following.Deprecations) > 0:
		deprecated = health.Yes(health.DeprecatedByPublisher, strings.Join(following.Deprecations, "; "))
	default:
		deprecated = health.No(health.AsExpected, "")
	}
	return upToDate, deprecated
}
