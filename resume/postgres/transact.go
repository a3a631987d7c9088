package postgres

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"runtime/debug"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/weir/weir/ack"
	"github.com/weir/weir/internal/kafka"
	"github.com/weir/weir/internal/ledger"
	"github.com/weir/weir/resume"
	"github.com/weir/weir/stream"
)

// written is a partition's last commit.
type written struct {
	epoch *ack.Epoch
	stamp time.Time
}

// transact makes one attempt. Unless its error is permanent, nothing was committed.
func (w *writer[T]) transact(ctx context.Context, books *ledger.Books) error {
	s, positions, changed := books.Session.(*session), books.Positions(), books.Changed()
	conn, err := w.pool.Acquire(ctx)
	if err != nil {
		return s.explain(err)
	}
	defer conn.Release() // which drops a connection that is still in its transaction
	tx, err := conn.BeginTx(ctx, begin)
	if err != nil {
		return s.explain(err)
	}
	defer tx.Rollback(ctx) //nolint:errcheck // it is too late after a commit, and a broken connection rolls back by itself
	stamp, err := s.stage(ctx, tx, positions)
	if err == nil {
		err = w.checkHistory(changed, stamp)
	}
	if err != nil {
		return s.explain(err)
	}
	if err = w.call(ctx, lent{tx}, originOf(changed)); err != nil {
		return w.judge(err, conn.Conn().IsClosed(), changed)
	}
	if err = tx.Commit(ctx); err != nil {
		if !conn.Conn().IsClosed() { // the database has refused it
			return w.judge(err, false, changed)
		}
		conn.Release()
		if err := resolve(ctx, s, slices.Collect(maps.Keys(positions)), stamp.now, err); err != nil {
			return err
		}
	}
	for _, a := range changed {
		w.written[resume.Key(a.ID)] = written{a.Epoch, stamp.now}
	}
	return nil
}

// checkHistory refuses to build on a commit that the database has forgotten, since the records in it would be passed
// over. If it has forgotten even the fence, the write is fenced.
func (w *writer[T]) checkHistory(changed []*ledger.Account, stamp stamps) error {
	for _, a := range changed {
		if last := w.written[resume.Key(a.ID)]; last.epoch == a.Epoch && !last.stamp.Equal(stamp.before[resume.Key(a.ID)]) {
			return stream.Permanent(fmt.Errorf("the database has lost the last commit of %v, as after a failover or a restore; "+
				"the next run goes on from the table", a.ID))
		}
	}
	return nil
}

// originOf names the first record of a transaction.
func originOf(changed []*ledger.Account) ack.Origin {
	if len(changed) == 0 {
		return ack.Origin{}
	}
	return ack.Origin{Topic: changed[0].ID.Topic, Partition: changed[0].ID.Partition, Offset: max(changed[0].Base.Offset, 0)}
}

// judge tells whether an error of the user's function, or of its deferred constraints, is worth another attempt.
func (w *writer[T]) judge(err error, disconnected bool, changed []*ledger.Account) error {
	if _, panicked := errors.AsType[*stream.PanicError](err); !panicked && (passing(err) || disconnected) {
		return errors.New("postgres: the transaction failed for a passing reason: " + reason(err))
	}
	return stream.Permanent(&stream.Failure{Stage: stageName, Attempts: 1, Origins: []ack.Origin{originOf(changed)},
		Err: fmt.Errorf("writing %d values, from that offset on: %w", len(w.values), err)})
}

// lent is a transaction that its borrower cannot end. The positions are already in it, so a commit after one of several
// batches would lose the others.
type lent struct{ pgx.Tx }

var errLent = errors.New("postgres: the sink ends its transaction itself; return nil to commit, or an error to roll back")

func (lent) Commit(context.Context) error   { return errLent }
func (lent) Rollback(context.Context) error { return errLent }

// reason describes a passing error without its text, which is user code's and may quote a value.
func reason(err error) string {
	if answer, ok := errors.AsType[*pgconn.PgError](err); ok {
		return "SQLSTATE " + answer.Code
	}
	return "the connection was lost"
}

func (w *writer[T]) call(ctx context.Context, tx pgx.Tx, origin ack.Origin) (err error) {
	defer w.calling.Store(nil)
	defer func() {
		if value := recover(); value != nil {
			err = &stream.PanicError{Value: value, Stack: debug.Stack()}
		}
	}()
	for batch := range slices.Chunk(w.values, w.maxBatch) {
		w.calling.Store(&call{origin, time.Now()})
		if err := w.write(ctx, tx, batch); err != nil {
			return err
		}
	}
	return nil
}

// resolve waits until the database can say whether a commit that had no answer took effect.
func resolve(ctx context.Context, s *session, keys []resume.Key, stamp time.Time, cause error) error {
	var saved bool
	err := kafka.Persist(ctx, math.MaxInt64, stream.IsPermanent, func(ctx context.Context) (err error) {
		saved, err = s.saved(ctx, keys, stamp)
		return err
	})
	if err != nil {
		return stream.Permanent(fmt.Errorf("postgres: the outcome of a commit is unknown; the next run goes on from the table: %w", errors.Join(cause, err)))
	}
	if !saved {
		return fmt.Errorf("postgres: a commit did not take effect: %w", cause)
	}
	return nil
}
