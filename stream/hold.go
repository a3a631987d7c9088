package stream

import (
	"sync/atomic"
	"time"
)

// A holder is an operator that keeps values for a while. One goroutine owns it and its timer.
type holder[T any] interface {
	// add takes a chunk's items from the i-th on, and keeps i at the one in hand.
	add(chunk []item[T], i *int)
	// emitDue emits what is due by now, or everything if all, and returns when more will be, or the zero time.
	emitDue(all bool) time.Time
	// held returns the number of source records that it holds.
	held() int
}

// hold makes an operator of a holder, which is made to let go at the end of its input and while the run flushes.
func hold[T, U any](s Stream[T], k kind, opts []Option, wire func(*stage, *outlet[U]) holder[T]) Stream[U] {
	return Stream[U]{func(r *run) *outlet[U] {
		q := newQueue[T](r, 1)
		in := behind(q, s).open(r)
		st := newStage(in.flow, k, opts)
		out := &outlet[U]{flow: in.after(st), watch: in.watch}
		h := wire(st, out)
		var held atomic.Int64
		in.end, q.each = func() { out.end() }, h.add
		q.pause = func(last bool) time.Time {
			due := h.emitDue(last || st.halted.Load() || r.MustEmit(h.held()))
			held.Store(int64(h.held()))
			return due
		}
		st.tally.backlogs = append(st.tally.backlogs, func() int { return int(held.Load()) })
		st.sweep = q.nudge
		r.OnNudge(q.nudge)
		return out
	}}
}
