package reconciler

import (
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	clocktesting "k8s.io/utils/clock/testing"

	"github.com/psm-project/psm/pkg/internal/apply"
	"github.com/psm-project/psm/pkg/internal/desired"
	"github.com/psm-project/psm/pkg/internal/health"
	"github.com/psm-project/psm/pkg/internal/rollout"
)

func TestOnlyAFaultIsAnErrorOfTheController(t *testing.T) {
	cause, held := errors.New("timeout"), rollout.Blocked(health.RolloutHeld, "held")
	for name, tc := range map[string]struct {
		obstacle *rollout.Obstacle
		want     error
		requeued bool
	}{
		"no obstacle":              {},
		"waiting":                  {obstacle: rollout.Waiting()},
		"a condition":              {obstacle: held},
		"a conflict":               {obstacle: apply.ObstacleOf(apply.ErrStale), requeued: true},
		"a condition with a cause": {obstacle: held.RetriedFor(cause), want: cause},
		"a fault":                  {obstacle: apply.ObstacleOf(cause), want: cause},
	} {
		t.Run(name, func(t *testing.T) {
			r := &Reconciler{Clock: clocktesting.NewFakePassiveClock(time.Now())}
			result, err := r.result(desired.Key{}, tc.obstacle, time.Time{}, &memory{})
			require.ErrorIs(t, err, tc.want)
			assert.Equal(t, tc.requeued, result.RequeueAfter > 0)
		})
	}
}
