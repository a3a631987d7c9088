package sink

import (
	"sync/atomic"
	"time"
)

// A clock gives records their timestamps, which are in milliseconds. Reading the time for each would be a tenth of the
// cost of producing it, so in a burst one reading serves a few, for as long as a timer says that it is fresh.
type clock struct {
	reading time.Time
	uses    int // left for the reading
	burst   int // readings in a row within one millisecond
	fresh   atomic.Bool
	timer   *time.Timer
}

const clockUses = 32

// now is for one goroutine at a time.
func (c *clock) now() time.Time {
	if c.uses > 0 && c.fresh.Load() {
		c.uses--
		return c.reading
	}
	now := time.Now()
	if c.burst++; now.UnixMilli() != c.reading.UnixMilli() {
		c.burst = 0
	}
	c.reading, c.uses = now, clockUses
	if c.burst >= 16 && !c.fresh.Swap(true) {
		if c.timer == nil {
			c.timer = time.AfterFunc(time.Millisecond, func() { c.fresh.Store(false) })
		}
		c.timer.Reset(time.Millisecond)
	}
	return now
}
