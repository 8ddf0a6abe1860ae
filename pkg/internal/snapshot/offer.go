package snapshot

import (
	"github.com/psm-project/psm/pkg/internal/desired"
	"github.com/psm-project/psm/pkg/internal/rollout"
)

// offerMemory spares each pass the listing of a bundle's objects.
type offerMemory struct {
	revision *desired.Revision
	offer    *rollout.Offer
}

func (m *offerMemory) of(revision *desired.Revision) *rollout.Offer {
	if revision.Bundle == nil {
		return rollout.OfferOf(revision)
	}
	if m.revision != revision {
		m.revision, m.offer = revision, rollout.OfferOf(revision)
	}
	return m.offer
}
