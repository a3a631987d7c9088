package stream

import (
	"context"
	"errors"

	"github.com/weir/weir/ack"
)

var errNacked = errors.New("nacked without a reason")

// A Message is a value that user code must settle, once, from any goroutine. One that is held past the max age fails
// liveness.
type Message[T any] struct {
	Value T

	handle  *ack.Handle
	receipt *receipt[T] // nil for a trusted writer
	desk    *desk[T]
}

// Context identifies the message's record. It is cancelled at the drain limit, or when the record's partition has gone.
func (m Message[T]) Context() context.Context {
	if m.desk == nil {
		return context.Background()
	}
	if m.receipt != nil && m.receipt.ctx.Load() != nil {
		return *m.receipt.ctx.Load()
	}
	return m.handle.Context(m.desk.stage.run.ctx)
}

// Ack marks the message as done. If that had no effect it returns [ack.ErrSettled] or [ack.ErrStale].
func (m Message[T]) Ack() error {
	parcel, err := m.claim()
	if err != nil {
		return err
	}
	defer m.desk.finish()
	m.desk.stage.succeeded(parcel.retry)
	return m.handle.Ack()
}

// Nack sends the message down the failure path, so with [Retry] it comes again, behind the messages that were
// delivered meanwhile. If that had no effect it returns [ack.ErrSettled] or [ack.ErrStale].
func (m Message[T]) Nack(reason error) error {
	parcel, err := m.claim()
	if err != nil {
		return err
	}
	if !m.handle.Live() {
		err = ack.ErrStale
	}
	if reason == nil {
		reason = errNacked
	}
	m.desk.nacked(parcel, m.handle, reason)
	return err
}

// release leaves the message for redelivery.
func (m Message[T]) release() {
	if parcel, err := m.claim(); err == nil {
		m.desk.drop(parcel, m.handle)
	}
}

// claim wins the right to settle the message.
func (m Message[T]) claim() (parcel[T], error) {
	if m.desk == nil {
		return parcel[T]{}, ack.ErrSettled
	}
	if m.receipt == nil {
		return parcel[T]{}, nil
	}
	p, ok := m.receipt.claim()
	switch {
	case ok:
		return p, nil
	case m.Context().Err() != nil:
		return p, ack.ErrStale
	default:
		return p, ack.ErrSettled
	}
}
