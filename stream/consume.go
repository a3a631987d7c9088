package stream

import (
	"context"
	"errors"
	"sync/atomic"

	"github.com/weir/weir/ack"
)

// Each is the sink that calls fn with one value at a time, in order, and acks the value when fn returns nil. An error
// takes the failure path.
func Each[T any](fn func(context.Context, T) error, opts ...Option) Sink[T] {
	return Sink[T]{func(in *outlet[T]) {
		st := newStage(in.flow, kind{name: "each", sink: true, missing: fn == nil}, opts)
		in.end = func() {}
		callEach(st, in, fn, true)
	}}
}

// callEach makes fn the last step of a sink. Unless it acks, a call that succeeds takes over the handle.
//
//go:noinline
func callEach[T any](st *stage, in *outlet[T], fn func(context.Context, T) error, acks bool) {
	w, again := in.watch, noResult(fn)
	slowly := func(v T, h *ack.Handle, err error) {
		if _, ok := persist(st, w, again, v, h, err); ok && acks {
			done(h)
		}
	}
	in.emit = func(v T, h *ack.Handle) {
		err := errNotTried
		if st.beginUntracked(w, h) || st.begin(w, h) {
			err = fn(h.Context(st.run.ctx), v)
		}
		if err != nil {
			slowly(v, h, err)
		} else if acks {
			done(h)
		}
	}
	// The same for a source's chunk, with begin spelt out: the two calls that this saves are 3% of a consumer's CPU.
	in.emitAll = func(values []T, handles *ack.Block) {
		for i, v := range values {
			in.index = i
			h, err := handles.At(i), errNotTried
			if st.isQuick() && !st.pure && h.Start() {
				if st.meter.calls++; !w.take(h) || !w.isMarked(st, h) {
					w.setStage(st.id)
				}
				err = fn(h.Context(st.run.ctx), v)
			}
			if err != nil {
				slowly(v, h, err)
			} else if acks {
				done(h)
			}
		}
	}
}

func noResult[T any](fn func(context.Context, T) error) func(context.Context, T) (struct{}, error) {
	return func(ctx context.Context, v T) (struct{}, error) { return struct{}{}, fn(ctx, v) }
}

// Discard is the sink that acks every value.
func Discard[T any]() Sink[T] {
	return Sink[T]{func(in *outlet[T]) {
		in.acks, in.end, in.emit = true, func() {}, func(_ T, h *ack.Handle) { done(h) }
	}}
}

// Collect runs a finite stream and returns its values, in order, with Run's error. Each is acked as it is collected.
func Collect[T any](ctx context.Context, s Stream[T], opts ...Option) ([]T, error) {
	var values []T
	each := Each(func(_ context.Context, v T) error { values = append(values, v); return nil }, Name("collect"))
	err := To(s, Sink[T]{func(in *outlet[T]) {
		if !in.Finite {
			in.run.refuse("Collect needs a stream that completes; use a finite source, or Take")
		}
		each.attach(in)
	}}, opts...).Run(ctx)
	return values, err
}

// Manual is the sink that calls fn with one [Message] at a time, in order. Settle each from any goroutine, in any
// order; a nack takes the failure path. The stream is complete once all are settled.
func Manual[T any](fn func(Message[T]), opts ...Option) Sink[T] {
	write := func(_ context.Context, m Message[T]) (struct{}, error) { fn(m); return struct{}{}, nil } //nolint:unparam // try needs this form
	return Sink[T]{func(in *outlet[T]) {
		newDesk(newStage(in.flow, kind{name: "manual", sink: true, missing: fn == nil}, opts), in).writeWith(write)
	}}
}

// ToChan is like [Manual], but sends the messages on a channel, which it closes when Run returns; so it serves one run.
// Time in the channel's buffer counts towards a message's age, so the channel is best unbuffered.
func ToChan[T any](messages chan<- Message[T], opts ...Option) Sink[T] {
	var used atomic.Bool
	return Sink[T]{func(in *outlet[T]) {
		st := newStage(in.flow, kind{name: "chan", sink: true}, opts)
		if messages == nil || used.Swap(true) {
			st.refuse("the channel is nil, or was closed by an earlier run; make a new channel and sink")
			return
		}
		in.run.onExit = append(in.run.onExit, func() { close(messages) })
		d := newDesk(st, in)
		d.writeWith(func(ctx context.Context, m Message[T]) (none struct{}, err error) {
			select {
			case messages <- m:
				return none, nil
			default: // a select that can block costs several times as much
			}
			select {
			case messages <- m:
				d.receipts.restartAge(m.receipt)
			case <-st.ctx.Done():
				m.release()
			case <-ctx.Done():
				err = errors.Join(errors.New("nobody received the message"), ctx.Err())
			}
			return none, err
		})
	}}
}
