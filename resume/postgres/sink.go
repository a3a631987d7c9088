package postgres

import (
	"context"
	"errors"
	"fmt"
	"hash/maphash"
	"iter"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/weir/weir/ack"
	"github.com/weir/weir/health"
	"github.com/weir/weir/internal/host"
	"github.com/weir/weir/internal/kafka"
	"github.com/weir/weir/internal/ledger"
	"github.com/weir/weir/resume"
	"github.com/weir/weir/stream"
)

const stageName = "postgres"

// Sink writes a Kafka source's stream to the database exactly once, and is that source's store. At each CommitInterval
// (100 ms by default), when the budget is full, and at a revoke, a stop and completion, it begins a transaction, calls
// write with the values that are ready, in order, and commits them with their positions. Records that were filtered
// out move the positions too.
//
// write must do all its work in the transaction, and neither end it nor keep the slice. It is called again with the
// same values after a lost connection, a deadlock, a serialization failure or a wait of 3 s for a lock (or your own
// lock_timeout), for as long as those last. Any other error rolls back and stops the pipeline under every policy, so
// turn bad values away in an earlier stage.
func Sink[T any](pool *pgxpool.Pool, write func(context.Context, pgx.Tx, []T) error, opts ...Option) stream.Sink[T] {
	s := store{pool, newConfig(opts)}
	return stream.NewSink(stream.SinkSpec[T]{
		Name: stageName, Retries: true,
		Prepare: func(ctx context.Context, _ stream.Traits) (func(context.Context) (stream.Writer[T], error), error) {
			if write == nil || s.maxBatch < 1 {
				return nil, fmt.Errorf("the function is nil, or MaxBatch (%d) is below 1", s.maxBatch)
			}
			h := host.From(ctx)
			w := &writer[T]{store: s, host: h, write: write, seed: maphash.MakeSeed(), written: map[resume.Key]written{}}
			w.pending = ledger.NewPending(h, func(r row[T]) (uint64, bool) { return r.key, true })
			h.Scopes = append(h.Scopes, host.Scope{Name: stageName, Check: w.claim, Open: func(context.Context) error { return nil }, Close: w.abandoned})
			h.OnReport(w.report)
			return func(context.Context) (stream.Writer[T], error) { return w, nil }, s.check()
		},
	})
}

type writer[T any] struct {
	store
	host    *host.Host
	write   func(context.Context, pgx.Tx, []T) error
	seed    maphash.Seed
	pending *ledger.Pending[row[T]]
	values  []T
	written map[resume.Key]written
	dead    bool
	calling atomic.Pointer[call]
}

// A row is a value with the key whose order it keeps: that of its record.
type row[T any] struct {
	value T
	key   uint64
}

type call struct {
	origin ack.Origin
	since  time.Time
}

func (w *writer[T]) claim() error {
	if w.host.Atomic {
		return errors.New("the pipeline is one unit of work, and this sink commits as it goes; leave out Reduce and AllOrNothing")
	}
	l := ledger.Of(w.host)
	if err := l.Claim(w.host, w.commit); err != nil {
		return err
	}
	if l.Store != nil {
		return errors.New("the source has a Store, but this sink is its store; leave that out")
	}
	l.Store = w.store
	return nil
}

// Trusted implements host.Trusted.
func (*writer[T]) Trusted() {}

// Write acks at once: to the source, a value is acked once it is pending.
func (w *writer[T]) Write(ctx context.Context, m stream.Message[T]) error {
	h, r, size := ack.FromContext(ctx), row[T]{value: m.Value}, 0
	if record := kafka.Record(h.Whole()); record != nil {
		r.key, size = maphash.Bytes(w.seed, record.Key), len(record.Value)
	}
	w.pending.Add(ctx, r, size, h)
	_ = m.Ack() // a refusal means that the record has gone to its next owner
	return nil
}

func (w *writer[T]) Flush(context.Context) error { return nil }
func (w *writer[T]) Close(context.Context) error { return nil }

// commit is the source's committer.
func (w *writer[T]) commit(ctx context.Context, books *ledger.Books) error {
	if w.dead {
		return host.ErrClosed
	}
	defer w.host.Wait()()
	err := w.pending.Commit(books, func(rows iter.Seq[row[T]]) error {
		clear(w.values)
		w.values = w.values[:0]
		for r := range rows {
			w.values = append(w.values, r.value)
		}
		return w.transact(ctx, books)
	})
	if stream.IsPermanent(err) {
		w.dead = true
		w.pending.Close()
		w.host.Fail(err)
		return host.ErrClosed
	}
	return err
}

// abandoned names a call that is still going on when the source has closed, or has been given up on.
func (w *writer[T]) abandoned(context.Context) error {
	if c := w.calling.Load(); c != nil {
		return &stream.Failure{Stage: stageName, Attempts: 1, Origins: []ack.Origin{c.origin}, Err: stream.ErrAbandoned}
	}
	return nil
}

// report fails liveness while a call has gone on past the max age.
func (w *writer[T]) report(s *health.Snapshot) {
	if c := w.calling.Load(); c != nil && w.host.MaxAge > 0 && time.Since(c.since) > w.host.MaxAge {
		s.Overdue = append(s.Overdue, &health.MaxAgeError{Stage: stageName, Origin: c.origin, Age: time.Since(c.since), MaxAge: w.host.MaxAge})
	}
}
