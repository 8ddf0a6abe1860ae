package reconciler

import (
	"context"
	"fmt"
	"time"

	"github.com/psm-project/psm/pkg/component"
	"github.com/psm-project/psm/pkg/internal/desired"
	"github.com/psm-project/psm/pkg/internal/health"
	"github.com/psm-project/psm/pkg/internal/observe"
	"github.com/psm-project/psm/pkg/internal/store"
)

// claim is another instance's mark on a CSV.
type claim struct {
	by            desired.Owner
	since, readAt time.Time
	// standing is set while psm gives way. It outlasts the labels and the CSV, so that removing either hands nothing over.
	standing bool
	// consulted is set once that instance's record has been read, and continued if this one's goes on from it.
	consulted, continued bool
}

// observeClaims finds out which of the CSVs a running instance other than this one enforces.
func (r *Reconciler) observeClaims(ctx context.Context, s *scope) error {
	if r.Prune.Observe {
		return nil
	}
	for name, c := range s.memory.claims {
		if live := s.live(name); (live == nil && !s.names(name)) || (!c.standing && !isLabelledBy(live, c.by)) {
			delete(s.memory.claims, name)
		}
	}
	for _, csv := range s.csvs {
		switch owner, other := r.otherOwner(csv); {
		case other && entryOf(&s.memory.claims, csv.Name).by != owner:
			*s.memory.claims[csv.Name] = claim{by: owner, since: s.now}
		case !csv.Copied && isLabelledBy(csv, r.Owner):
			delete(s.memory.claims, csv.Name)
		}
	}
	for name, c := range s.memory.claims {
		if err := r.readClaim(ctx, s, name, c); err != nil {
			return err
		}
	}
	return nil
}

func (r *Reconciler) readClaim(ctx context.Context, s *scope, csv string, c *claim) error {
	if !s.now.Before(c.readAt.Add(unwatchedRecheck)) {
		answer, err := store.ReadClaim(ctx, r.Cluster.Client, c.by, s.csvKey(csv))
		if err != nil {
			return &outOfSyncError{health.Unknown(health.ClusterUnreadable, fmt.Sprintf(
				"cannot tell whether psm instance %s, which the labels of %s name, is running; if it is not, remove the label %s: %v",
				c.by, csv, component.LabelInstance, err)), err}
		}
		c.readAt = s.now
		c.standing = answer == store.Claimed || (answer == store.Unreported && s.now.Sub(c.since) < 2*unwatchedRecheck)
	}
	if c.standing {
		c.consulted, c.continued = false, false
		s.recheckAt(c.readAt.Add(unwatchedRecheck))
	}
	return nil
}

// claimant names the other instance that enforces a CSV, if any.
func (s *scope) claimant(csv string) string {
	if c := s.memory.claims[csv]; c != nil && c.standing {
		return c.by.String()
	}
	return ""
}

// otherOwner returns the instance that a CSV's labels name, unless that is this one or the CSV is a copy.
func (r *Reconciler) otherOwner(csv *observe.CSV) (desired.Owner, bool) {
	if csv.Copied || isLabelledBy(csv, r.Owner) {
		return desired.Owner{}, false
	}
	return desired.OwnerOf(csv.Labels)
}

func isLabelledBy(csv *observe.CSV, owner desired.Owner) bool {
	return csv != nil && owner.Marks(csv.Labels)
}
