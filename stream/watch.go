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

	// The goroutine's own copies.
	ownHandle   *ack.Handle
	ownWord     uint64
	meters      []*meter        // of the stages that it has called
	progress    func()          // if set, it runs before each timed call
	intercepted context.Context // of the call that it is in, if there is an interceptor

	// The watchdog's.
	seen  mark
	since time.Time

	_ [72]byte // to three cache lines, which no other goroutine writes
}

// A mark is different for each call.
type mark struct {
	handle *ack.Handle
	word   uint64
}

func (w *watch) enter(s *stage, h *ack.Handle) {
	if h != w.ownHandle {
		w.ownHandle = h
		w.handle.Store(h)
		if h != nil && uint16(w.ownWord) == s.id {
			return
		}
	}
	w.setStage(s.id)
}

func (w *watch) setStage(id uint16) {
	w.ownWord = (w.ownWord | 0xffff) + 1 + uint64(id)
	w.word.Store(w.ownWord)
}

func (w *watch) leave() {
	if w == nil {
		return
	}
	if w.publish(); uint16(w.ownWord) == 0 {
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
