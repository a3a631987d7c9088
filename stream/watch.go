package stream

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/weir/weir/ack"
)

// A watch says which call one goroutine is in. Reading a clock for each call would cost ten times as much, so the
// goroutine only marks each call, and the watchdog times how long it sees the same mark. A goroutine leaves its watch
// before it waits for anything but user code, so waits never count.
type watch struct {
	handle atomic.Pointer[ack.Handle]
	word   atomic.Uint64 // a count, and in the low 16 bits the stage's id or 0

	// The goroutine's own.
	ownHandle   *ack.Handle
	meters      []*meter        // of the stages that it has called
	progress    func()          // if set, it runs before each timed call
	intercepted context.Context // of the call that it is in, if there is an interceptor

	// The watchdog's.
	seen  mark
	since time.Time

	_ [80]byte // to three cache lines, which no other goroutine writes
}

// A mark is different for each call.
type mark struct {
	handle *ack.Handle
	word   uint64
}

// stage returns the id of the stage that the goroutine is calling, or 0.
func (w *watch) stage() uint64 { return w.word.Load() & 0xffff }

// enter marks a call.
func (w *watch) enter(s *stage, h *ack.Handle) {
	if !w.take(h) || !w.isMarked(s, h) {
		w.setStage(s.id)
	}
}

// take makes h the handle in hand, and reports whether it is a new one.
func (w *watch) take(h *ack.Handle) bool {
	if h == w.ownHandle {
		return false
	}
	w.ownHandle = h
	w.handle.Store(h)
	return true
}

// isMarked reports whether taking h has made a new mark for the stage.
func (w *watch) isMarked(s *stage, h *ack.Handle) bool { return h != nil && w.stage() == s.id }

func (w *watch) setStage(id uint64) { w.word.Store(w.word.Load() | 0xffff + 1 + id) }

func (w *watch) leave() {
	if w == nil {
		return
	}
	if w.publish(); w.stage() == 0 {
		return
	}
	w.setStage(0)
	if w.ownHandle != nil {
		w.ownHandle = nil
		w.handle.Store(nil)
	}
}

// look returns the id of the stage that the goroutine is calling, or 0, and whether anything changed since last time.
func (w *watch) look(now time.Time) (id uint16, moved bool) {
	m := mark{w.handle.Load(), w.word.Load()}
	if moved = m != w.seen; moved {
		w.seen, w.since = m, now
	}
	return uint16(m.word), moved
}
