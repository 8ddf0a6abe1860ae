package channel

import (
	"cmp"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	api "github.com/psm-project/psm/pkg/api/v1alpha1"
)

func TestNextOpening(t *testing.T) {
	window := func(schedule, duration, zone string) []api.Window {
		return []api.Window{{Schedule: schedule, Duration: duration, TimeZone: zone}}
	}
	for name, tc := range map[string]struct {
		windows []api.Window
		opensIn time.Duration
		err     string
	}{
		"no window":             {},
		"it has just opened":    {windows: window("0 12 * * 6", "1h", "")},
		"it has just closed":    {windows: window("0 11 * * 6", "1h", ""), opensIn: 167 * time.Hour},
		"it opened yesterday":   {windows: window("0 22 * * 5", "24h", "")},
		"another zone":          {windows: window("0 14 * * *", "1h", "Europe/Berlin"), opensIn: time.Hour},
		"the earlier of two":    {windows: append(window("0 20 * * *", "1h", ""), window("0 15 * * *", "1h", "")...), opensIn: 3 * time.Hour},
		"one of two is open":    {windows: append(window("0 20 * * *", "1h", ""), window("0 10 * * *", "3h", "")...)},
		"a zone in the cron":    {windows: window("TZ=UTC", "1h", ""), err: "move the zone"},
		"an unknown zone":       {windows: window("0 2 * * *", "1h", "Berlin"), err: "Europe/Berlin"},
		"the machine's zone":    {windows: window("0 2 * * *", "1h", "Local"), err: "Europe/Berlin"},
		"six fields":            {windows: window("0 0 2 * * *", "1h", ""), err: "five fields"},
		"a day that never is":   {windows: window("0 2 30 2 *", "1h", ""), err: "never comes"},
		"a duration of nothing": {windows: window("0 2 * * *", "0s", ""), err: "a minute or more"},
	} {
		t.Run(name, func(t *testing.T) {
			opening, err := NextOpening(tc.windows, noon)
			if tc.err != "" {
				require.ErrorContains(t, err, tc.err)
				return
			}
			require.NoError(t, err)
			assert.Equal(t, tc.opensIn == 0, opening.IsZero())
			assert.Equal(t, tc.opensIn, cmp.Or(opening, noon).Sub(noon))
		})
	}
}
