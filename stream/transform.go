package stream

import (
	"context"

	"github.com/weir/weir/ack"
)

// Map replaces each value with fn's result, one at a time and in order. The result carries the value's ack. An error
// takes the failure path.
func Map[T, U any](s Stream[T], fn func(context.Context, T) (U, error), opts ...Option) Stream[U] {
	return mapAs(s, kind{name: "map", missing: fn == nil}, fn, opts)
}

// mapAs, like each maker of a closure that runs for every value, must not be inlined: the compiler inlines nothing into
// a closure that it has copied.
//
//go:noinline
func mapAs[T, U any](s Stream[T], k kind, fn func(context.Context, T) (U, error), opts []Option) Stream[U] {
	return fuse(s, k, opts, func(st *stage, in *outlet[T], out *outlet[U]) func(T, *ack.Handle) {
		w := in.watch
		return func(v T, h *ack.Handle) {
			var u U
			err, ok := errNotTried, true
			if st.beginUntracked(w, h) || st.begin(w, h) {
				u, err = fn(h.Context(st.run.ctx), v)
			}
			if err != nil {
				u, ok = persist(st, w, fn, v, h, err)
			}
			if ok {
				out.emit(u, h)
			}
		}
	})
}

// Tap calls fn for its effect, one value at a time and in order, and passes the value on with its ack. An error takes
// the failure path.
func Tap[T any](s Stream[T], fn func(context.Context, T) error, opts ...Option) Stream[T] {
	return mapAs(s, kind{name: "tap", missing: fn == nil}, func(ctx context.Context, v T) (T, error) { return v, fn(ctx, v) }, opts)
}

// Throttle passes values on, in order and with their acks, no faster than the limiter allows. It drops nothing. An
// error from the limiter stops the pipeline.
func Throttle[T any](s Stream[T], l Limiter, opts ...Option) Stream[T] {
	pass := func(_ context.Context, v T) (T, error) { return v, nil }
	return mapAs(s, kind{name: "throttle", pure: true}, pass, append([]Option{RateLimit(l)}, opts...))
}

// Filter passes on, in order, the values that keep accepts, and acks the others. keep must have no effects; it cannot
// fail but by a panic.
//
//go:noinline
func Filter[T any](s Stream[T], keep func(T) bool, opts ...Option) Stream[T] {
	return fuse(s, kind{name: "filter", pure: true, noCall: true, missing: keep == nil}, opts, func(st *stage, in, out *outlet[T]) func(T, *ack.Handle) {
		w, timed := in.watch, func(_ context.Context, v T) (bool, error) { return keep(v), nil } //nolint:unparam // call needs this form
		return func(v T, h *ack.Handle) {
			kept, ok := false, true
			if st.beginUntracked(w, h) || st.begin(w, h) {
				kept = keep(v)
			} else {
				kept, ok = call(st, w, timed, v, h)
			}
			if kept {
				out.emit(v, h)
			} else if ok {
				done(h)
			}
		}
	})
}

// FlatMap replaces each value with all of fn's results, one value at a time and in order. The value settles after the
// last of them, and is acked at once if there are none. An error takes the failure path.
func FlatMap[T, U any](s Stream[T], fn func(context.Context, T) ([]U, error), opts ...Option) Stream[U] {
	return fuse(s, kind{name: "flat-map", missing: fn == nil}, opts, func(st *stage, in *outlet[T], out *outlet[U]) func(T, *ack.Handle) {
		out.droppable = false // even if it is pure: dropping some parts would repeat the others
		return func(v T, h *ack.Handle) {
			if parts, ok := call(st, in.watch, fn, v, h); ok {
				spread(parts, h, out)
			}
		}
	})
}

// Flatten passes on the elements of each slice, in order. The slice settles after the last of them, and is acked at
// once if it is empty. So if one element fails, the failure is of every record behind the slice.
func Flatten[T any](s Stream[[]T], opts ...Option) Stream[T] {
	return fuse(s, kind{name: "flatten", noCall: true}, opts, func(st *stage, in *outlet[[]T], out *outlet[T]) func([]T, *ack.Handle) {
		return func(parts []T, h *ack.Handle) {
			if st.count(in.watch, 1); st.accept(h) {
				spread(parts, h, out)
			}
		}
	})
}

// spread emits the parts of one value, each with a part of its handle.
func spread[T any](parts []T, h *ack.Handle, out *outlet[T]) {
	if len(parts) == 1 && h.Start() {
		out.emit(parts[0], h)
	} else if handles, ok := h.Fork(len(parts)); ok {
		out.sendAll(parts, handles, nil)
	}
}

// done acks a value. A refusal means that the record has gone to its next owner, which is no fault.
func done(h *ack.Handle) { _ = h.Ack() }
