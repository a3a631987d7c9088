package sink

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/weir/weir/internal/host"
	"github.com/weir/weir/internal/ledger"
	"github.com/weir/weir/stream"
)

// ErrRolledBack is Run's result when the stream completed but [SetRollbackOnly] had been called.
var ErrRolledBack = errors.New("sink: the transaction was marked rollback-only")

// An UnknownOutcomeError says that a transaction may or may not have been committed. Nothing is sent again after it. A
// run from a Kafka source can simply be started again, since the offsets share the transaction's fate. For any other
// source, look at the output first.
type UnknownOutcomeError struct {
	ID  string // the transactional id
	Err error
}

func (e *UnknownOutcomeError) Error() string {
	return fmt.Sprintf("sink: the outcome of a transaction of %q is unknown: %v", e.ID, e.Err)
}

func (e *UnknownOutcomeError) Unwrap() error { return e.Err }

// ExactlyOnce makes the sink write in rolling transactions. Outputs, dead letters and the Kafka source's offsets are
// committed together: at each CommitInterval (100 ms by default), when the budget is full, and at a revoke, a stop and
// completion. A read_committed reader sees the outputs of each input once, in the order of each key. What stages do
// besides, such as an HTTP call, can still happen twice.
//
// The sink is made of [Topic], [Records] and stream.Discard, directly or through stream.Route and stream.Broadcast.
// The transactional id must differ between the instances that run at one time; a second with the same id fences the
// first. The default [Timeout] is 10 s.
func ExactlyOnce[T any](id string, sink stream.Sink[T], opts ...Option) stream.Sink[T] {
	return transactional(sink, id, false, 10*time.Second, opts)
}

// AllOrNothing makes the sink write a finite stream as one transaction, which read_committed readers see whole or not
// at all. Completion commits it, with the offsets of a Kafka source if there is one, and only then are records acked.
// A failure, a stop or [SetRollbackOnly] aborts it. Outputs are sent as they come, so the stream may be larger than
// memory, but it must end within the [Timeout]: 10 minutes by default. The sink and the id are as for [ExactlyOnce].
func AllOrNothing[T any](id string, sink stream.Sink[T], opts ...Option) stream.Sink[T] {
	return transactional(sink, id, true, 10*time.Minute, opts)
}

// SetRollbackOnly makes the [AllOrNothing] transaction of the pipeline that ctx is from abort at its end. The stream
// goes on until then. It returns an error if there is no such transaction.
func SetRollbackOnly(ctx context.Context) error {
	if h := host.From(ctx); h != nil {
		if t := host.Find[transaction](h); t != nil && t.whole {
			t.rollbackOnly.Store(true)
			return nil
		}
	}
	return errors.New("sink: the context is not that of a pipeline with an AllOrNothing sink")
}

func transactional[T any](sink stream.Sink[T], id string, whole bool, timeout time.Duration, opts []Option) stream.Sink[T] {
	config := newConfig("", opts)
	if config.timeout != nil {
		timeout = *config.timeout
	}
	return stream.Require(sink, func(ctx context.Context, traits stream.Traits) error {
		h := host.From(ctx)
		t := host.Shared[transaction](h)
		switch {
		case t.id != "":
			return errors.New("sink: the pipeline has two transactional sinks; wrap one around a Route or a Broadcast of both")
		case id == "":
			return errors.New("sink: the transactional id is empty; give one that no other running instance has")
		case timeout < time.Millisecond:
			return fmt.Errorf("sink: the Timeout is %v; it must be at least 1 ms", timeout)
		case config.keepHeader != nil:
			return errors.New("sink: KeepHeaders is given to a transaction; give it to the sinks inside")
		case ledger.Of(h).Unfit() != nil:
			return fmt.Errorf("sink: %w", ledger.Of(h).Unfit())
		case whole && !traits.Finite:
			return errors.New("sink: AllOrNothing needs a stream that completes; set UntilEnd, or use ExactlyOnce")
		}
		t.id, t.whole, t.timeout, t.ownConn = id, whole, timeout, config.conn != nil
		h.Atomic = h.Atomic || whole
		scope := host.Scope{Name: "transaction", Check: t.check, Open: t.open, Close: t.close}
		if whole {
			scope.Finish = t.finishWhole
		}
		h.Scopes = append(h.Scopes, scope)
		if err := t.prepare(h, scope.Name, config.conn); err != nil {
			return fmt.Errorf("sink: %w", err)
		}
		return nil
	})
}
