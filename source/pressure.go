package source

import (
	"context"
	"time"
)

// awaitBudget waits until there is room for another poll, and returns how many records it may take.
func (c *consumer) awaitBudget(ctx context.Context) int {
	if !c.hasRoom(false) {
		c.starved.Store(true)
		defer c.starved.Store(false)
		began, ticker := time.Now(), time.NewTicker(patience)
		defer ticker.Stop()
		for impatient := false; !c.hasRoom(impatient) && ctx.Err() == nil; {
			if c.host.Nudge(); c.rolling() && !c.committing.Load() {
				c.throttle.Hurry()
			}
			select {
			case <-c.budget.freed:
				impatient = false
			case <-ticker.C:
				impatient = !c.committing.Load() || time.Since(began) > 10*patience // a commit is about to make room
			case <-ctx.Done():
			}
		}
	}
	if c.squeezed.Load() > 0 {
		c.host.Nudge()
	}
	if c.recordSize == 0 {
		return 1 // to learn their size
	}
	// Half of what is free, since all of it may be of one partition.
	free := c.budget.free()
	return int(max(1, min(free.Records, free.Bytes/c.recordSize)/2))
}

// hasRoom reports whether to poll. Once impatient, it makes room where it can: it pauses the partitions that hold more
// than their share, and turns to copying records.
func (c *consumer) hasRoom(impatient bool) bool {
	if impatient {
		for _, p := range c.owned() {
			p.tracker.Unsettled() // stop counting the finished records of unfinished runs
		}
	}
	free, pinned := c.budget.free(), c.budget.pinned.Load()
	if c.lease != nil && c.lease.users.Load() == 1 { // only the fetch's next part is waiting, which the client holds anyway
		free.Bytes, pinned = free.Bytes+c.lease.bytes.Load(), pinned-c.lease.bytes.Load()
	}
	crowded := pinned > c.budget.limit.Bytes/2
	c.copying = c.copying && pinned > c.budget.limit.Bytes/4 || crowded && impatient
	room := free.Records > 0 && free.Bytes > 0 && (c.copying || !crowded)

	c.mu.Lock()
	defer c.mu.Unlock()
	for _, p := range c.partitions {
		switch {
		case p.pauses&byBudget != 0 && !p.account.exceeds(free, 2):
			c.pause(p, byBudget, false)
		case p.pauses != 0 || !p.account.exceeds(free, 1):
		case impatient:
			c.pause(p, byBudget, true)
		default:
			room = false
		}
	}
	return room
}

// pressure returns the records in flight if the budget is holding any back, and else 0.
func (c *consumer) pressure() int {
	if c.starved.Load() || c.squeezed.Load() > 0 {
		return int(c.budget.records.Load())
	}
	return 0
}
