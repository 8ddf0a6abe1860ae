package snapshot

import (
	"time"

	"github.com/psm-project/psm/pkg/internal/rollout"
	"github.com/psm-project/psm/pkg/internal/state"
)

// readUptime finds out how a revision that is not good yet has fared since a psm last saw it healthy.
// The pass waits for the first lists, because the revision would otherwise become good for lack of evidence.
func (r *Reader) readUptime(s *Snapshot) *rollout.Obstacle {
	const recheck = 50 * time.Millisecond // the first list of pods wakes only a component that is known to be unhealthy
	target := s.Facts.Record.Target()
	if target == nil || target.LeftHealthy.IsZero() || target.Outcome == state.Good || s.Facts.Removed {
		return nil
	}
	live := s.Live(target.CSV)
	if live == nil {
		return nil
	}
	var pending bool
	if s.Facts.Uptime, pending = r.Cluster.Workloads.Uptime(live.Namespace, live.Wanted()); !pending {
		return nil
	}
	s.RecheckAt = rollout.Earliest(s.RecheckAt, s.Facts.Now.Add(recheck))
	return rollout.Waiting()
}
