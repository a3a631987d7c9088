package stream

import (
	"slices"

	"github.com/weir/weir/ack"
)

// A Stream describes a sequence of values of type T: a source and the operators after it.
type Stream[T any] struct {
	build func(*run) *outlet[T]
}

// A Sink describes where a stream of T ends.
type Sink[T any] struct {
	build func(*outlet[T])
}

// Traits are what operators and sinks may assume of a stream's sources.
type Traits struct {
	// Finite is true if the stream completes by itself.
	Finite bool
	// Redelivers is true if a record that is not acked comes again, here or in another process.
	Redelivers bool
}

// A flow is what is known, at some point of a pipeline, about everything upstream.
type flow struct {
	Traits
	run      *run
	upstream []*stage
	// droppable is true while values can be dropped at no cost: no call with effects has been made for them, and
	// their source still has them.
	droppable bool
	// intercepted is true if every value has been through an intercepted call.
	intercepted bool
	// backlogs count the values in the queues since the last stage.
	backlogs []func() int
}

func (s Stream[T]) open(r *run) *outlet[T] {
	if s.build == nil {
		r.refuse("a Stream is the zero value; make one with a source such as From")
		return &outlet[T]{flow: flow{run: r}}
	}
	return s.build(r)
}

func (s Sink[T]) attach(in *outlet[T]) {
	if s.build == nil {
		in.run.refuse("a Sink is the zero value; make one with Each, NewSink or the like")
		return
	}
	s.build(in)
}

// after returns the flow downstream of a stage.
func (f flow) after(s *stage) flow {
	f.upstream = append(slices.Clip(f.upstream), s)
	f.droppable = f.droppable && s.pure
	f.intercepted, f.backlogs = f.intercepted || s.interceptor != nil, nil
	return f
}

// A kind is a stage as an operator describes it, before the user's options.
type kind struct {
	name    string
	pure    bool // it has no effects, so reaching it does not start a record
	sink    bool
	noCall  bool // it calls no function that can fail or take long
	missing bool // a function that it needs is nil
}

// fuse makes an operator that runs on the goroutine of the one before it. wire returns what to do with each value.
func fuse[T, U any](s Stream[T], k kind, opts []Option, wire func(*stage, *outlet[T], *outlet[U]) func(T, *ack.Handle)) Stream[U] {
	return Stream[U]{func(r *run) *outlet[U] {
		in := s.open(r)
		st := newStage(in.flow, k, opts)
		out := &outlet[U]{flow: in.after(st), watch: in.watch}
		in.end = func() { out.end() }
		in.emit = wire(st, in, out)
		return out
	}}
}

// Through returns a sink that puts its values through some operators and then into another sink.
func Through[T, U any](operators func(Stream[T]) Stream[U], sink Sink[U]) Sink[T] {
	return Sink[T]{func(in *outlet[T]) {
		uses := 0
		if operators != nil {
			sink.attach(operators(Stream[T]{func(*run) *outlet[T] { uses++; return in }}).open(in.run))
		}
		if uses != 1 {
			in.run.refuse("the function given to Through must use its stream once, not %d times", uses)
		}
	}}
}
