package stream

import (
	"cmp"
	"context"

	"github.com/weir/weir/ack"
)

// A Writer is an open sink or operator of your own. Its methods are called one at a time.
type Writer[T any] interface {
	// Write takes the next message, and sees that it is settled, now or later. To return an error instead is to nack
	// it, except that a retry then comes before any other message.
	Write(context.Context, Message[T]) error
	// Flush asks for the messages that are held back to be dealt with now: the input has ended, the pipeline is
	// draining or rebalancing, or the budget is short. An error stops the pipeline.
	Flush(context.Context) error
	// Close is called last.
	Close(context.Context) error
}

// A SinkSpec describes a sink to [NewSink].
type SinkSpec[T any] struct {
	// Name is the name of the sink's stage.
	Name string
	// Open prepares one run. Its context ends when the pipeline has opened.
	Open func(context.Context) (Writer[T], error)
	// Prepare, if set, stands in for Open: it checks the configuration and the stream before anything is opened, with
	// no I/O, and returns the Open for that run.
	Prepare func(context.Context, Traits) (open func(context.Context) (Writer[T], error), err error)
	// Retries is true for a writer whose client retries by itself until it has an answer. Its nacks are then
	// permanent, the time that it takes does not count towards the max age, and it is flushed only at the end.
	Retries bool
}

// NewSink returns a sink that you write. Its Writer gets the messages in order, and settles each. A nack or an error
// from Write takes the failure path.
func NewSink[T any](spec SinkSpec[T], opts ...Option) Sink[T] {
	return Sink[T]{func(in *outlet[T]) {
		k := kind{name: cmp.Or(spec.Name, "sink"), sink: true, missing: spec.Open == nil && spec.Prepare == nil}
		st := newStage(in.flow, k, opts)
		st.unwatched = spec.Retries
		open := spec.Open
		if spec.Prepare != nil {
			st.check(func() (err error) { open, err = spec.Prepare(in.run.ctx, in.Traits); return err })
		}
		newDesk(st, in).openWith(open)
	}}
}

func (d *desk[T]) openWith(open func(context.Context) (Writer[T], error)) {
	r := d.stage.run
	d.writeWith(func(ctx context.Context, m Message[T]) (struct{}, error) { return struct{}{}, d.writer.Write(ctx, m) })
	r.parts = append(r.parts, part{d.stage.name, func(ctx context.Context) (_ func(context.Context) error, err error) {
		if d.writer, err = open(ctx); err == nil && d.opened != nil {
			d.opened()
		}
		return func(ctx context.Context) error { return d.writer.Close(ctx) }, err
	}})
}

// Transform returns the stream of an operator that you write. open is called for each run. Its Writer gets the messages
// in order, and settles each itself or passes it on with [Output.Forward]. Values come out in the order in which they
// were forwarded. A nack or an error from Write takes the failure path.
func Transform[T, U any](s Stream[T], open func(context.Context, Output[T, U]) (Writer[T], error), opts ...Option) Stream[U] {
	return Stream[U]{func(r *run) *outlet[U] {
		in := s.open(r)
		st := newStage(in.flow, kind{name: "transform", missing: open == nil}, opts)
		results, d := newQueue[U](r, 1), newDesk(st, in)
		d.openWith(func(ctx context.Context) (Writer[T], error) { return open(ctx, Output[T, U]{d, results}) })
		// Forward never blocks, as any goroutine may call it. Back pressure comes before the next write instead.
		d.beforeWrite = results.awaitRoom
		r.addLane(func() { d.awaitSettled(); results.close() })
		after := in.after(st)
		after.droppable = false
		return results.outlet(after)
	}}
}

// An Output is where an operator of your own sends its results.
type Output[T, U any] struct {
	desk    *desk[T]
	results *queue[U]
}

// Forward settles the messages by passing on values in their place: each of the messages is acked once all the values
// are, and at once if there are none. It is safe from any goroutine, and does not block.
//
// A message whose record has gone to another owner is passed over. If that leaves none, Forward emits nothing and
// returns [ack.ErrStale] or [ack.ErrSettled].
func (o Output[T, U]) Forward(from []Message[T], values ...U) error {
	err, taken := ack.ErrSettled, 0
	handles := make([]*ack.Handle, 0, len(from))
	for _, m := range from {
		p, refused := m.claim()
		if refused == nil && !m.handle.Start() {
			o.desk.drop(p, m.handle)
			refused = ack.ErrStale
		}
		if refused != nil {
			err = refused
			continue
		}
		o.desk.stage.succeeded(p.retry)
		handles = append(handles, m.handle)
		taken++
	}
	if taken == 0 {
		return err
	}
	h := handles[0]
	if taken > 1 {
		h = ack.Join(handles)
	}
	if parts, ok := h.Fork(len(values)); ok {
		o.results.pushAll(nil, values, parts)
	}
	for range taken {
		o.desk.finish()
	}
	return nil
}
