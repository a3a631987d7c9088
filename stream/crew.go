package stream

import (
	"sync"
	"time"
)

const (
	// A pool is brisk when it has just made briskCalls calls at less than briskCall each. Another worker would then
	// only fight for the lock, so it stands by, and looks again after standBy.
	briskCalls = 32
	briskCall  = 250 * time.Nanosecond
	standBy    = 200 * time.Microsecond
)

// A crew decides how many of a pool's workers are awake. One is called at a time, and calls the next if work remains.
// Slow calls thus spread over all workers, and quick ones are made by few. The pool's lock guards it.
type crew struct {
	wake     sync.Cond
	awake    int
	idle     int
	called   bool // an idle worker has been signalled and has not run yet
	standing int

	calls    int // since markedAt
	markedAt time.Time
}

func (c *crew) init(mu *sync.Mutex, workers int) { c.wake.L, c.awake = mu, workers }

// canCall is false if no worker is idle, or one is on its way.
func (c *crew) canCall() bool { return c.idle > 0 && !c.called && (c.standing == 0 || c.awake == 0) }

// call asks for one more worker.
func (c *crew) call() {
	if c.called, c.calls = true, 0; c.awake > 0 {
		c.markedAt = time.Now()
	}
	c.wake.Signal()
}

// callAll makes every worker look at the pool's state.
func (c *crew) callAll() {
	c.calls = 0
	c.wake.Broadcast()
}

// rest blocks a worker until it is needed.
func (c *crew) rest() {
	c.awake, c.idle = c.awake-1, c.idle+1
	c.wake.Wait()
	c.idle, c.called = c.idle-1, false
	for c.standing == 0 && c.awake > 0 && c.calls >= briskCalls && time.Since(c.markedAt) < time.Duration(c.calls)*briskCall {
		c.standing, c.calls, c.markedAt = 1, 0, time.Now()
		c.wake.L.Unlock()
		time.Sleep(standBy)
		c.wake.L.Lock()
		c.standing = 0
	}
	c.awake++
}
