package snapshot

import (
	"context"
	"fmt"
	"maps"
	"time"

	"github.com/psm-project/psm/pkg/component"
	"github.com/psm-project/psm/pkg/internal/desired"
	"github.com/psm-project/psm/pkg/internal/health"
	"github.com/psm-project/psm/pkg/internal/rollout"
	"github.com/psm-project/psm/pkg/internal/store"
)

// claim is another instance's labels on a CSV.
type claim struct {
	by            desired.Owner
	since, readAt time.Time
	// standing is set while psm gives way. It outlasts the labels and the CSV, so that removing either hands nothing over.
	standing bool
	// consulted is set once psm has read the other instance's record, and continued if its own record goes on from there.
	consulted, continued bool
}

// readClaims finds out which of the CSVs another running instance enforces.
func (r *Reader) readClaims(ctx context.Context, s *Snapshot, m *Memory) *rollout.Obstacle {
	if r.Options.Prune.Observe || r.Options.AnyInstance {
		return nil
	}
	m.updateClaims(s)
	s.Contested = len(m.claims) > 0
	now := s.Facts.Now
	for csv, c := range m.claims {
		if !now.Before(c.readAt.Add(UnwatchedRecheck)) {
			answer, err := store.ReadClaim(ctx, r.Client, c.by, s.Key(csv))
			if err != nil {
				return &rollout.Obstacle{Err: err, Condition: health.Unknown(health.ClusterUnreadable, fmt.Sprintf(
					"cannot tell whether psm instance %s, which the labels of %s name, is running; if it is not, remove the label %s: %v",
					c.by, csv, component.LabelInstance, err))}
			}
			c.readAt, c.standing = now, answer == store.Claimed || (answer == store.Unreported && now.Sub(c.since) < 2*UnwatchedRecheck)
		}
		if c.standing {
			c.consulted, c.continued = false, false
			s.RecheckAt = rollout.Earliest(s.RecheckAt, c.readAt.Add(UnwatchedRecheck))
		} else if !c.consulted && !s.Facts.WritesSuspended && s.Offer.Revision != nil && !s.Offer.Revision.Permanent {
			s.Takeover = &c.by
		}
	}
	return nil
}

func (m *Memory) updateClaims(s *Snapshot) {
	maps.DeleteFunc(m.claims, func(name string, c *claim) bool {
		live := s.Live(name)
		return s.IsLabelled(live) || (live == nil && !s.Names(name)) || (!c.standing && (live == nil || !c.by.Marks(live.Labels)))
	})
	for _, csv := range s.CSVs {
		if owner, other := s.OtherOwner(csv); other && (m.claims[csv.Name] == nil || m.claims[csv.Name].by != owner) {
			if m.claims == nil {
				m.claims = map[string]*claim{}
			}
			m.claims[csv.Name] = &claim{by: owner, since: s.Facts.Now}
		}
	}
}

// claimant names the other instance that enforces a CSV, if any.
func (m *Memory) claimant(csv string) string {
	if c := m.claims[csv]; c != nil && c.standing {
		return c.by.String()
	}
	return ""
}

// Consulted notes that psm has read the record of a Snapshot's Takeover, and whether its own record continues that one.
func (m *Memory) Consulted(owner desired.Owner, continued bool) {
	for _, c := range m.claims {
		if c.by == owner {
			c.consulted, c.continued = true, continued
		}
	}
}
