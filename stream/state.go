package stream

import (
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/weir/weir/ack"
	"github.com/weir/weir/internal/chans"
	"github.com/weir/weir/internal/host"
)

// Skip acks and drops the first n values, and passes on the rest in order. It cannot fail. On a source that
// redelivers it needs [PerEpoch], and then skips n again at each assignment.
func Skip[T any](s Stream[T], n int, opts ...Option) Stream[T] {
	return stateful(s, kind{name: "skip", pure: true, noCall: true}, opts, func(st *stage, _ *watch, out *outlet[T]) func(*int, T, *ack.Handle) {
		if n < 0 {
			st.refuse("n is %d; it must be 0 or more", n)
		}
		return func(skipped *int, v T, h *ack.Handle) {
			if *skipped == n {
				out.emit(v, h)
				return
			}
			*skipped++
			done(h)
		}
	})
}

// Distinct passes on, in order, each value whose key is not among the last remember keys that it passed on, and acks
// the others. key must have no effects; it cannot fail but by a panic. On a source that redelivers it needs [PerEpoch].
func Distinct[T any, K comparable](s Stream[T], remember int, key func(T) K, opts ...Option) Stream[T] {
	type recent struct {
		keys  map[K]struct{}
		order deque[K]
	}
	k := kind{name: "distinct", pure: true, noCall: true, missing: key == nil}
	return stateful(s, k, opts, func(st *stage, w *watch, out *outlet[T]) func(*recent, T, *ack.Handle) {
		if remember < 1 {
			st.refuse("remember is %d; it must be above 0", remember)
		}
		return func(seen *recent, v T, h *ack.Handle) {
			k, ok := ask(st, w, key, v, h)
			if _, repeat := seen.keys[k]; ok && repeat {
				done(h)
			} else if ok {
				if seen.keys == nil {
					seen.keys = map[K]struct{}{}
				} else if seen.order.len == remember {
					delete(seen.keys, seen.order.pop())
				}
				seen.keys[k] = struct{}{}
				seen.order.push(k)
				out.emit(v, h)
			}
		}
	})
}

// Scan folds the values, in order, into a state that begins as A's zero value, and passes on each new state with the
// ack of the value that made it. fn must have no effects but on its state. An error takes the failure path, and leaves
// the state as it was. On a source that redelivers it needs [PerEpoch].
func Scan[T, A any](s Stream[T], fn func(A, T) (A, error), opts ...Option) Stream[A] {
	k := kind{name: "scan", pure: true, missing: fn == nil}
	return stateful(s, k, opts, func(st *stage, w *watch, out *outlet[A]) func(*A, T, *ack.Handle) {
		fold := folder(st, w, fn)
		return func(state *A, v T, h *ack.Handle) {
			if fold(state, v, h) {
				out.emit(*state, h)
			}
		}
	})
}

// Reduce folds a finite stream, in order, into a state that begins as A's zero value, and emits that once, on
// completion. The values free the budget at once and settle with the result: a Kafka source commits nothing unless the
// whole run succeeds, and the run fails if a partition is lost on the way. An error takes the failure path, and leaves
// the state as it was.
func Reduce[T, A any](s Stream[T], fn func(A, T) (A, error), opts ...Option) Stream[A] {
	return fuse(s, kind{name: "reduce", missing: fn == nil}, opts, func(st *stage, in *outlet[T], out *outlet[A]) func(T, *ack.Handle) {
		if st.run.Requeue != nil {
			st.refuse("a share group delivers no more until its records are settled, and Reduce would hold them all; use Batch")
		} else if !in.Finite {
			st.refuse("the stream never completes; use a finite source, such as Kafka with UntilEnd, or Take")
		}
		st.run.Atomic = true
		var state A
		var inputs []*ack.Handle
		in.end = func() {
			lost := slices.ContainsFunc(inputs, func(h *ack.Handle) bool { return !allLive(h) })
			if h := ack.Join(inputs); st.halted.Load() || chans.Closed(st.run.draining) {
				h.Release()
			} else if lost {
				st.stop(h, newFailure(st, h, errLostInput, 1))
			} else {
				out.send(state, h)
			}
			out.end()
		}
		fold := folder(st, in.watch, fn)
		return func(v T, h *ack.Handle) {
			if !fold(&state, v, h) || h == nil {
				return
			}
			if host.CanAckEarly(h) {
				done(h)
			} else {
				inputs = append(inputs, h)
			}
		}
	})
}

var errLostInput = errors.New("a record that it has folded in is to be delivered again, so it would count twice; give the run a source of its own")

// allLive reports whether every record behind the handle is still ours.
func allLive(h *ack.Handle) bool {
	for source := range h.Sources() {
		if !source.Live() {
			return false
		}
	}
	return true
}

// folder returns a function that folds a value into a state, and reports false if the value was dealt with otherwise.
func folder[T, A any](s *stage, w *watch, fn func(A, T) (A, error)) func(*A, T, *ack.Handle) bool {
	var current *A
	step := func(_ context.Context, v T) (A, error) { return fn(*current, v) }
	return func(state *A, v T, h *ack.Handle) bool {
		current = state
		next, ok := call(s, w, step, v, h)
		if ok {
			*state = next
		}
		return ok
	}
}

var errSeveralEpochs = errors.New("the value is made of records from several partitions, so PerEpoch has no state for it; put this stage before the batch")

// stateful makes an operator with in-memory state of type S: one for the run, or one for each epoch.
func stateful[T, U, S any](s Stream[T], k kind, opts []Option, wire func(*stage, *watch, *outlet[U]) func(*S, T, *ack.Handle)) Stream[U] {
	return fuse(s, k, opts, func(st *stage, in *outlet[T], out *outlet[U]) func(T, *ack.Handle) {
		if in.Redelivers && st.run.Requeue != nil {
			st.refuse("a share group delivers a record again at any time, so even PerEpoch state would be wrong; keep the state in a store")
		} else if in.Redelivers && !st.perEpoch {
			st.refuse("its state would be wrong after a redelivery; add PerEpoch, or keep the state in a store")
		}
		st.run.Stateful = st.name
		step := wire(st, in.watch, out)
		whole, states := new(S), map[*ack.Epoch]*S{}
		return func(v T, h *ack.Handle) {
			if !st.accept(h) {
				return
			}
			if k.noCall {
				st.count(in.watch, 1)
			}
			if !st.perEpoch || h == nil {
				step(whole, v, h)
				return
			}
			epoch := h.Epoch()
			if epoch == nil {
				st.stop(h, newFailure(st, h, errSeveralEpochs, 1))
				return
			}
			if states[epoch] == nil {
				maps.DeleteFunc(states, func(e *ack.Epoch, _ *S) bool { return e.Ended() })
				states[epoch] = new(S)
			}
			step(states[epoch], v, h)
		}
	})
}
