package stream

import (
	"sync"
	"time"
)

const (
	maxWindow = 1024
	// A window grows while those who wait for room get it sooner than briefWait, and shrinks when it takes longWait.
	briefWait = 5 * time.Millisecond
	longWait  = 25 * time.Millisecond
)

// A window is the limit of a queue, which follows the pace of whoever takes from it. Fast work needs long queues, to
// hand values over in chunks. Slow work needs short ones: what waits in them may have started, and then has to be
// finished within the drain limit. Its owner's lock guards it.
type window struct {
	limit     int
	fixed     bool
	room      sync.Cond
	full      bool
	fullSince time.Time
}

func (w *window) init(mu *sync.Mutex) { w.limit, w.room.L = 1, mu }

// await blocks until the next call to open.
func (w *window) await(lane *watch) {
	lane.leave()
	w.filled()
	w.room.Wait()
}

// filled notes that work is waiting for room.
func (w *window) filled() {
	if !w.full {
		w.full, w.fullSince = true, time.Now()
	}
}

// open wakes those who wait for room.
func (w *window) open() {
	if !w.full {
		return
	}
	if waited := time.Since(w.fullSince); !w.fixed && waited < briefWait {
		w.limit = min(2*w.limit, maxWindow)
	} else if !w.fixed && waited > longWait {
		w.limit = max(w.limit/int(1+waited/longWait), 1)
	}
	w.full = false
	w.room.Broadcast()
}
