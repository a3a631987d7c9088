package txntest

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weir/weir/ack"
	"github.com/weir/weir/health"
	"github.com/weir/weir/internal/kafkatest"
	"github.com/weir/weir/sink"
	"github.com/weir/weir/source"
	"github.com/weir/weir/stream"
)

func TestKeysFiltersFanOutAndBatchesCommitOnce(t *testing.T) {
	t.Parallel()
	kafkatest.Protocols(t, func(t *testing.T, protocol kgo.Opt) {
		s := newSetup(t, kafkatest.New(t), 3, 2000, 20)
		kept := func(n int) bool { return n%5 != 0 }
		r := stream.Filter(s.finite(s.Conn(protocol)), func(r *kgo.Record) bool { return kept(number(r)) })
		r = stream.MapByKey(r, 16, source.Key, holding(is(-1), nil))
		r = stream.Flatten(stream.Batch(stream.FlatMap(r, times(3)), 7, time.Hour))
		require.NoError(t, s.run(stream.To(r, s.once(), stream.Budget(500, 1<<20))))
		s.requireOutputs(3, kept)
		s.AwaitNoLag(s.group, s.from)
	})
}

func TestSeveralTopicsAndDeadLettersShareTheTransaction(t *testing.T) {
	t.Parallel()
	s := newSetup(t, kafkatest.New(t), 1, 30, 30)
	odd, dead, release := s.Topic(1), s.Topic(1), make(chan struct{})
	failed := make(chan struct{})
	pipeline := func(r records, call func(context.Context, *kgo.Record) (*kgo.Record, error)) *stream.Pipeline {
		to := stream.Route(func(r *kgo.Record) bool { return number(r)%2 == 0 }, sink.Records(s.to), sink.Records(odd))
		return stream.To(stream.MapUnordered(stream.FlatMap(r, times(2)), 4, call), sink.ExactlyOnce(s.group, to),
			stream.OnFailure(sink.DeadLetter(dead)))
	}
	// One copy of record 3 fails and the other is held, so its dead letter must not be committed yet.
	var copies atomic.Int32
	first := kafkatest.Start(t, pipeline(s.endless(), func(ctx context.Context, r *kgo.Record) (*kgo.Record, error) {
		if number(r) == 3 && copies.Add(1) == 1 {
			close(failed)
			return nil, stream.Permanent(errors.New("bad"))
		}
		return holding(is(3), release)(ctx, r)
	}))
	<-failed
	first.Await("the others are committed", func(h health.Snapshot) bool { return len(h.Partitions) > 0 && h.Partitions[0].DoneAhead == 26 })
	first.Abort()
	require.NoError(t, first.Wait())
	require.Empty(t, s.Read(dead))

	require.NoError(t, s.run(pipeline(s.finite(s.Conn()), func(_ context.Context, r *kgo.Record) (*kgo.Record, error) {
		if number(r) == 3 {
			return nil, stream.Permanent(errors.New("bad"))
		}
		return r, nil
	})))
	s.requireOutputs(2, func(n int) bool { return n%2 == 0 })
	require.Len(t, s.Read(odd), 28)
	require.Len(t, s.Read(dead), 1)
}

func TestATransactionOfOffsetsAloneCommitsThem(t *testing.T) {
	t.Parallel()
	s := newSetup(t, kafkatest.New(t), 2, 500, 5)
	none := stream.Filter(s.endless(), func(*kgo.Record) bool { return false })
	job := kafkatest.Start(t, stream.To(none, s.once(), stream.Budget(100, 1<<20)))
	s.AwaitNoLag(s.group, s.from)
	job.Stop()
	require.Empty(t, s.Read(s.to))
}

func TestASlowRecordHoldsBackNoOtherAndIsNotDoubledByAStop(t *testing.T) {
	t.Parallel()
	s := newSetup(t, kafkatest.New(t), 1, 100, 100)
	job := kafkatest.Start(t, stream.To(stream.MapByKey(s.endless(), 8, source.Key, holding(is(0), nil)), s.once(), stream.Drain(50*time.Millisecond)))
	kafkatest.Eventually(t, "the others are visible", func() bool { return len(s.Read(s.to)) == 99 })
	job.Stop()
	commit := s.Commits(s.group, s.from)[0]
	position, err := ack.ParsePosition(commit.At, commit.Metadata)
	require.NoError(t, err)
	require.Equal(t, ack.Position{Offset: 0, Done: []ack.Range{{From: 1, To: 100}}}, position)

	require.NoError(t, s.run(stream.To(s.finite(s.Conn()), s.once())))
	s.requireOutputs(1, nil)
}

func TestAGapMapIsNeverCut(t *testing.T) {
	t.Parallel()
	// Every other record of 40,000 is held, which no gap map of 4,096 bytes can describe.
	s := newSetup(t, kafkatest.New(t), 1, 40_000, 2)
	var passed atomic.Int64
	r := stream.MapByKey(s.endless(), 2, source.Key, holding(func(r *kgo.Record) bool { return number(r)%2 == 0 }, nil))
	r = stream.Tap(r, func(context.Context, *kgo.Record) error { passed.Add(1); return nil })
	job := kafkatest.Start(t, stream.To(r, s.once(), stream.Drain(0)))
	job.Await("all that can pass has", func(h health.Snapshot) bool { return passed.Load() == 20_000 && h.Partitions[0].DoneAhead > 1000 })
	job.Stop()
	require.Less(t, len(s.Read(s.to)), 20_000)

	require.NoError(t, s.run(stream.To(s.finite(s.Conn()), s.once())))
	s.requireOutputs(1, nil)
}

func TestAFailureCommitsWhatIsWholeAndNothingElse(t *testing.T) {
	t.Parallel()
	s := newSetup(t, kafkatest.New(t), 1, 20, 20)
	bad, copies := errors.New("bad"), 0
	r := stream.Map(stream.FlatMap(s.endless(), times(2)), func(_ context.Context, r *kgo.Record) (*kgo.Record, error) {
		if number(r) == 7 {
			if copies++; copies == 2 {
				return nil, bad
			}
		}
		return r, nil
	})
	require.ErrorIs(t, s.run(stream.To(r, s.once(sink.Timeout(5*time.Minute)))), bad)
	s.requireNoneOpen()
	s.requireOutputs(2, func(n int) bool { return n < 7 })
	s.AwaitCommit(s.group, s.from, 0, 7)
}

func TestJoinsAndLeavesDoubleNothing(t *testing.T) {
	t.Parallel()
	kafkatest.Protocols(t, func(t *testing.T, protocol kgo.Opt) {
		s := newSetup(t, kafkatest.New(t), 4, 3000, 10)
		// A drain limit of 0 cuts work short at every revoke, so batches span kept and lost partitions.
		start := func(drain time.Duration) *kafkatest.Job {
			r := stream.Batch(stream.FlatMap(s.endless(protocol), times(2)), 5, time.Hour)
			r = stream.Tap(r, func(context.Context, []*kgo.Record) error { time.Sleep(time.Millisecond); return nil })
			return kafkatest.Start(t, stream.To(stream.Flatten(r), s.once(), stream.Drain(drain), stream.Budget(40, 1<<20)))
		}
		a := start(0)
		a.AwaitPartitions(4)
		for _, drain := range []time.Duration{0, time.Minute, 0} {
			b := start(drain)
			b.AwaitPartitions(2)
			b.Stop()
			a.AwaitPartitions(4)
		}
		a.Stop()
		require.Less(t, s.committed(), int64(12_000), "the rebalances must meet work in flight")
		require.NoError(t, s.run(stream.To(stream.FlatMap(s.finite(s.Conn(protocol)), times(2)), s.once())))
		s.requireOutputs(2, nil)
	})
}

func TestABatchThatOutlivesARevokeStrandsNoKeptRecord(t *testing.T) {
	t.Parallel()
	kafkatest.Protocols(t, func(t *testing.T, protocol kgo.Opt) {
		s := newSetup(t, kafkatest.New(t), 2, 3, 3)
		entered, release := make(chan struct{}, 1), make(chan struct{})
		batches := stream.Tap(stream.Batch(s.endless(protocol), 6, time.Hour), func(context.Context, []*kgo.Record) error {
			select {
			case entered <- struct{}{}:
			default:
			}
			<-release
			return nil
		})
		a := kafkatest.Start(t, stream.To(stream.Flatten(batches), s.once(), stream.Drain(200*time.Millisecond)))
		<-entered
		b := kafkatest.Start(t, stream.To(s.endless(protocol), s.once()))
		b.AwaitPartitions(1)
		close(release)
		// The kept partition is read again, and its three records wait in a new batch until the stop.
		a.Await("the kept records are back", func(h health.Snapshot) bool {
			return len(h.Partitions) == 1 && h.InFlight == 3 && h.Partitions[0].OldestAge < 200*time.Millisecond
		})
		a.Stop()
		s.AwaitNoLag(s.group, s.from)
		b.Stop()
		s.requireOutputs(1, nil)
	})
}

func TestAStaticMemberCommits(t *testing.T) {
	t.Parallel()
	kafkatest.Protocols(t, func(t *testing.T, protocol kgo.Opt) {
		s := newSetup(t, kafkatest.New(t), 2, 50, 5)
		require.NoError(t, s.run(stream.To(s.finite(s.Conn(protocol, kgo.InstanceID(kafkatest.Name()))), s.once())))
		s.requireOutputs(1, nil)
		s.AwaitNoLag(s.group, s.from)
	})
}

func TestAnUnreadableGapMapStopsTheRun(t *testing.T) {
	t.Parallel()
	s := newSetup(t, kafkatest.New(t), 1, 10, 10)
	s.Commit(s.group, s.from, 0, 2, "weir:1:2:AAAAAAAA")
	require.ErrorIs(t, s.run(stream.To(s.endless(), s.once())), ack.ErrGapMap)
	require.Empty(t, s.Read(s.to))
}
