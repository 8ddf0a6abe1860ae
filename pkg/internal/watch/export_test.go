package watch

import (
	"time"
)

// SetBlindAfter shortens BlindAfter for the watches that start from now on.
func (c *Cache) SetBlindAfter(d time.Duration) { c.blindAfter = d }
