package stream

import "github.com/weir/weir/ack"

// Merge passes on the values of all the streams, with their acks, as they come. Order holds within each stream. It
// completes when all have, and cannot fail.
func Merge[T any](streams ...Stream[T]) Stream[T] {
	return Stream[T]{func(r *run) *outlet[T] {
		q := newQueue[T](r, len(streams))
		merged := flow{run: r, Traits: Traits{Finite: true}, droppable: true, intercepted: true}
		for _, s := range streams {
			in := s.open(r)
			q.feed(in)
			merged.Finite = merged.Finite && in.Finite
			merged.Redelivers = merged.Redelivers || in.Redelivers
			merged.droppable = merged.droppable && in.droppable
			merged.intercepted = merged.intercepted && in.intercepted
			merged.backlogs = append(merged.backlogs, in.backlogs...)
			merged.upstream = append(merged.upstream, in.upstream...)
		}
		return q.outlet(merged)
	}}
}

// Buffer lets the stages before it run at least size values ahead of those after it, and at most twice that, on a
// goroutine of their own. Order and acks are kept, and it cannot fail. Started values in it count towards a drain.
func Buffer[T any](s Stream[T], size int) Stream[T] {
	if size < 1 {
		return invalid[T]("the size of Buffer is %d; it must be above 0", size)
	}
	return Stream[T]{func(r *run) *outlet[T] {
		q := newQueue[T](r, 1)
		q.window.limit, q.window.fixed = size, true
		return behind(q, s).open(r)
	}}
}

// Broadcast is the sink that gives each value to every one of the sinks, in order and in turn; they must not change it.
// The value settles after the last of them. A slow sink holds up the others, unless it is behind a [Buffer]. Each has
// its own failure path, and a record that is redelivered goes to all again.
func Broadcast[T any](sinks ...Sink[T]) Sink[T] {
	return Sink[T]{func(in *outlet[T]) {
		st := newStage(in.flow, kind{name: "broadcast", noCall: true}, nil)
		if len(sinks) == 0 {
			st.refuse("it has no sinks")
		}
		outs := branch(st, in, sinks...)
		in.emit = func(v T, h *ack.Handle) {
			if st.count(in.watch, 1); !st.accept(h) {
				return
			}
			if handles, ok := h.Fork(len(outs)); ok {
				for i, out := range outs {
					out.send(v, handles.At(i))
				}
			}
		}
	}}
}

// Route is the sink that gives each value, with its ack, to matched if match accepts it and else to other, which can be
// a Route too. Order holds within each. match must have no effects; it cannot fail but by a panic.
func Route[T any](match func(T) bool, matched, other Sink[T]) Sink[T] {
	return Sink[T]{func(in *outlet[T]) {
		st := newStage(in.flow, kind{name: "route", pure: true, noCall: true, missing: match == nil}, nil)
		outs := branch(st, in, matched, other)
		in.emit = func(v T, h *ack.Handle) {
			st.count(in.watch, 1)
			if yes, ok := ask(st, in.watch, match, v, h); yes {
				outs[0].emit(v, h)
			} else if ok {
				outs[1].emit(v, h)
			}
		}
	}}
}

// branch attaches each sink to an outlet of its own, on the goroutine of in.
func branch[T any](s *stage, in *outlet[T], sinks ...Sink[T]) []*outlet[T] {
	outs := make([]*outlet[T], len(sinks))
	for i, sink := range sinks {
		outs[i] = &outlet[T]{flow: in.after(s), watch: in.watch}
		sink.attach(outs[i])
	}
	in.end = func() {
		for _, out := range outs {
			out.end()
		}
	}
	return outs
}
