package stream

import (
	"sync"

	"github.com/weir/weir/ack"
)

// Take passes on the first n values, in order and with their acks, then completes the stream and stops its sources.
// Values that were already on their way are left for redelivery, not acked, and Run waits for the calls that are under
// way for them. In one branch of [Broadcast] or [Route] it ends the other branches too. It cannot fail.
func Take[T any](s Stream[T], n int, opts ...Option) Stream[T] {
	return cutOff(s, kind{name: "take", pure: true, noCall: true}, opts, func(st *stage, _ *watch, out *outlet[T], complete func()) func(T, *ack.Handle) {
		left := n
		if n < 0 {
			st.refuse("n is %d; it must be 0 or more", n)
		} else if n == 0 {
			st.run.addLane(st.haltWithUpstream)
		}
		return func(v T, h *ack.Handle) {
			if left == 0 {
				h.Release()
			} else if st.accept(h) {
				out.emit(v, h)
				if left--; left == 0 {
					complete()
				}
			}
		}
	})
}

// TakeWhile is like [Take], but completes at the first value that keep refuses, which is left for redelivery too.
// keep must have no effects; it cannot fail but by a panic.
func TakeWhile[T any](s Stream[T], keep func(T) bool, opts ...Option) Stream[T] {
	k := kind{name: "take-while", pure: true, noCall: true, missing: keep == nil}
	return cutOff(s, k, opts, func(st *stage, w *watch, out *outlet[T], complete func()) func(T, *ack.Handle) {
		return func(v T, h *ack.Handle) {
			if kept, ok := ask(st, w, keep, v, h); kept {
				out.emit(v, h)
			} else if ok {
				h.Release()
				complete()
			}
		}
	})
}

// cutOff makes an operator that can complete the stream before its input ends.
func cutOff[T any](s Stream[T], k kind, opts []Option, wire func(*stage, *watch, *outlet[T], func()) func(T, *ack.Handle)) Stream[T] {
	return fuse(s, k, opts, func(st *stage, in, out *outlet[T]) func(T, *ack.Handle) {
		if st.run.inPolicy {
			st.refuse("a failure policy cannot end early, or later failures would never settle; return an error from it instead")
		}
		out.Finite, st.run.CutOff = true, st.name
		in.end = sync.OnceFunc(in.end)
		take := wire(st, in.watch, out, func() {
			st.haltWithUpstream()
			in.end()
		})
		return func(v T, h *ack.Handle) { st.count(in.watch, 1); take(v, h) }
	})
}
