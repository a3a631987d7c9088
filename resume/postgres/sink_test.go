//go:build unix

package postgres_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weir/weir/health"
	"github.com/weir/weir/internal/kafkatest"
	"github.com/weir/weir/resume"
	"github.com/weir/weir/resume/postgres"
	"github.com/weir/weir/source"
	"github.com/weir/weir/stream"
)

func TestEachRecordIsWrittenOnceInOrderAndInBoundedBatches(t *testing.T) {
	t.Parallel()
	s := newScene(t, 2, 50)
	next := map[int32]int64{}
	for range 2 {
		require.NoError(t, s.run(func(ctx context.Context, tx pgx.Tx, records []*kgo.Record) error {
			assert.LessOrEqual(t, len(records), 7)
			for _, r := range records {
				assert.Equal(t, next[r.Partition], r.Offset)
				next[r.Partition]++
			}
			return count(ctx, tx, records)
		}, postgres.MaxBatch(7)))
		s.requireExact()
		s.fill(1, 5)
	}
}

func TestFilteredRecordsMoveThePositionsAndTheGroupShowsThem(t *testing.T) {
	t.Parallel()
	kafkatest.Protocols(t, func(t *testing.T, protocol kgo.Opt) {
		s := newScene(t, 2, 5)
		s.Name, s.Group, s.Config.Conn = "", kafkatest.Name(), s.Cluster.Conn(protocol)
		none := stream.Filter(source.Kafka(s.Config), func(*kgo.Record) bool { return false })
		job := kafkatest.Start(t, stream.To(none, postgres.Sink(s.pool, func(context.Context, pgx.Tx, []*kgo.Record) error {
			return errors.New("called with nothing to write")
		})))
		s.AwaitNoLag(s.Group, s.topic)
		require.Equal(t, map[int32]int64{0: 5, 1: 5}, s.positions())
		job.Stop()
	})
}

func TestRecordsDoneAboveAGapAreNotWrittenAgain(t *testing.T) {
	t.Parallel()
	s := newScene(t, 1, 10)
	held := stream.MapUnordered(source.Kafka(s.Config), 4, func(ctx context.Context, r *kgo.Record) (*kgo.Record, error) {
		if r.Offset == 3 {
			<-ctx.Done()
		}
		return r, ctx.Err()
	})
	job := kafkatest.Start(t, stream.To(held, postgres.Sink(s.pool, count), stream.Drain(0)))
	s.awaitTotal(job, 9)
	job.Stop()
	require.Equal(t, map[int32]int64{0: 3}, s.positions())
	require.NoError(t, s.run(count))
	s.requireExact()
}

func TestAFailureOfTheFunctionRollsBackAndStops(t *testing.T) {
	t.Parallel()
	s := newScene(t, 1, 10)
	s.db.Exec(`CREATE TABLE deferred (n int UNIQUE DEFERRABLE INITIALLY DEFERRED)`)
	exec := func(ctx context.Context, tx pgx.Tx, sql string) error { _, err := tx.Exec(ctx, sql); return err }
	for want, fail := range map[string]func(context.Context, pgx.Tx) error{
		"no good":              func(context.Context, pgx.Tx) error { return errors.New("no good") },
		"sink_test.go":         func(context.Context, pgx.Tx) error { panic("the stack names this file") },
		"division by zero":     func(ctx context.Context, tx pgx.Tx) error { return exec(ctx, tx, `SELECT 1/0`) },
		"resulted in rollback": func(ctx context.Context, tx pgx.Tx) error { _ = exec(ctx, tx, `SELECT 1/0`); return nil },
		"violates unique": func(ctx context.Context, tx pgx.Tx) error {
			return exec(ctx, tx, `INSERT INTO deferred VALUES (1), (1)`)
		},
		"the sink ends its transaction": func(ctx context.Context, tx pgx.Tx) error { return tx.Commit(ctx) },
	} {
		err := kafkatest.Start(t, stream.To(s.finite(), postgres.Sink(s.pool, func(ctx context.Context, tx pgx.Tx, records []*kgo.Record) error {
			if err := count(ctx, tx, records); err != nil {
				return err
			}
			return fail(ctx, tx)
		}), stream.OnFailure(stream.Ignore(nil)))).Wait()
		require.ErrorContains(t, err, want)
		require.ErrorContains(t, err, `stage "postgres" failed on topic "`+s.topic+`" partition 0 offset 0`)
		require.Zero(t, s.total(), want)
		require.Zero(t, s.positions()[0], want)
	}
	require.NoError(t, s.run(count))
	s.requireExact()
}

func TestPassingErrorsAreTriedAgain(t *testing.T) {
	t.Parallel()
	s := newScene(t, 1, 10)
	faults := []string{
		`DO $$ BEGIN RAISE serialization_failure; END $$`, `DO $$ BEGIN RAISE deadlock_detected; END $$`, `SELECT pg_terminate_backend(pg_backend_pid())`,
	}
	require.NoError(t, s.run(func(ctx context.Context, tx pgx.Tx, records []*kgo.Record) error {
		err := count(ctx, tx, records)
		if err == nil && len(faults) > 0 {
			_, err = tx.Exec(ctx, faults[0])
			faults = faults[1:]
		}
		return err
	}))
	require.Empty(t, faults)
	s.requireExact()
}

func TestAnOutageFailsOnlyReadiness(t *testing.T) {
	t.Parallel()
	s := newScene(t, 1, 10)
	job := s.start(count, stream.MaxAge(time.Second))
	s.awaitTotal(job, 10)
	s.db.Crash()
	s.fill(0, 10)
	job.Await("it is not ready, for its commits", func(now health.Snapshot) bool { return len(now.Conditions) > 0 && now.Conditions[0].Name == "commit" })
	require.NoError(t, health.Live(job.Snapshot()))
	s.db.Start()
	s.awaitTotal(job, 20)
	job.AwaitPartitions(1)
	s.requireExact()
}

// holding counts, and keeps its first transaction open until it is released.
func holding(t *testing.T) (fn write, await, release func()) {
	var calls atomic.Int64
	released, release := context.WithCancel(t.Context())
	return func(ctx context.Context, tx pgx.Tx, records []*kgo.Record) error {
			err := count(ctx, tx, records)
			if calls.Add(1) == 1 {
				<-released.Done()
			}
			return err
		}, func() {
			kafkatest.Eventually(t, "the transaction is held", func() bool { return calls.Load() > 0 })
		}, release
}

func TestAHeldCallFailsLiveness(t *testing.T) {
	t.Parallel()
	s := newScene(t, 1, 10)
	fn, _, release := holding(t)
	job := s.start(fn, stream.MaxAge(200*time.Millisecond))
	job.Await("the call is overdue", func(now health.Snapshot) bool { return len(now.Overdue) > 0 && now.Overdue[0].Stage == "postgres" })
	release()
	job.Await("it is live", func(now health.Snapshot) bool { return health.Live(now) == nil })
}

func TestACallThatIgnoresItsContextIsAbandonedAndNamed(t *testing.T) {
	t.Parallel()
	s := newScene(t, 1, 10)
	fn, await, release := holding(t)
	job := s.start(fn, stream.Drain(0))
	await()
	job.Cancel()
	err := job.Wait()
	require.ErrorIs(t, err, stream.ErrAbandoned)
	require.ErrorContains(t, err, `stage "postgres"`)
	release()
	require.NoError(t, s.run(count))
	s.requireExact()
}

func TestASecondInstanceEvictsAndFencesTheFirst(t *testing.T) {
	t.Parallel()
	s := newScene(t, 1, 10)
	fn, await, release := holding(t)
	zombie := s.start(fn)
	await()
	require.NoError(t, s.run(count))
	release()
	var fenced *resume.FencedError
	require.ErrorAs(t, zombie.Wait(), &fenced)
	s.requireExact()
}

// It could otherwise never let go of a partition, and so would hold up the rebalance that evicts the lock's holder.
func TestAWaitForALockIsBounded(t *testing.T) {
	t.Parallel()
	s := newScene(t, 1, 10)
	frozen, err := s.db.Connect(s.db.Addr).Begin(t.Context())
	require.NoError(t, err)
	defer frozen.Rollback(t.Context()) //nolint:errcheck // for a test that ends early
	_, err = frozen.Exec(t.Context(), `INSERT INTO counters VALUES ('0', 0)`)
	require.NoError(t, err)
	job := s.start(count)
	job.Await("it gives up the wait", func(now health.Snapshot) bool { return len(now.Conditions) > 0 && now.Conditions[0].Name == "commit" })
	require.NoError(t, frozen.Rollback(t.Context()))
	s.awaitTotal(job, 10)
	s.requireExact()
}

func TestACommitThatTheDatabaseHasLostIsNotPassedOver(t *testing.T) {
	t.Parallel()
	s := newScene(t, 1, 10)
	job := s.start(count)
	s.awaitTotal(job, 10)
	s.db.Exec(`CREATE TABLE old_counters AS TABLE counters; CREATE TABLE old_positions AS TABLE weir_positions`)
	s.fill(0, 10)
	s.awaitTotal(job, 20)
	s.db.Exec(`TRUNCATE weir_positions, counters; INSERT INTO counters TABLE old_counters; INSERT INTO weir_positions TABLE old_positions`)
	s.fill(0, 10)
	require.ErrorContains(t, job.Wait(), "has lost the last commit")
	require.NoError(t, s.run(count))
	s.requireExact()
}
