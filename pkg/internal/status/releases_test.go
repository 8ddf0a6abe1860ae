package status

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/psm-project/psm/pkg/internal/desired"
	"github.com/psm-project/psm/pkg/internal/health"
	"github.com/psm-project/psm/pkg/internal/rollout"
	"github.com/psm-project/psm/pkg/internal/snapshot"
	"github.com/psm-project/psm/pkg/internal/state"
)

func TestUpToDateSaysWhyTheNextReleaseIsHeld(t *testing.T) {
	refused, upgrading := rollout.Check{Result: rollout.Refuse, Message: "it would erase a field"}, health.No(health.Upgrading, "2.0.0 is next")
	for name, tc := range map[string]struct {
		offered string
		check   rollout.Check
		want    health.Condition
	}{
		"the release passes":          {"widget.v2", rollout.Check{}, upgrading},
		"the release is refused":      {"widget.v2", refused, health.No(health.RolloutHeld, "2.0.0 is held: it would erase a field")},
		"another revision is refused": {"widget.v1", refused, upgrading},
	} {
		t.Run(name, func(t *testing.T) {
			s := &snapshot.Snapshot{Facts: rollout.Facts{Offer: &rollout.Offer{Entry: state.Revision{Release: desired.Release{Name: tc.offered}}}}}
			s.Offer.Spec = &desired.Spec{Catalog: true}
			s.Offer.Following = &desired.Following{Next: &desired.NextRelease{Name: "widget.v2", Version: "2.0.0"}}
			upToDate, _ := releaseConditions(s, tc.check, nil, state.CSVStatus{})
			assert.Equal(t, tc.want, upToDate)
		})
	}
}
