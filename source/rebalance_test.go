package source_test

import (
	"context"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weir/weir/ack"
	"github.com/weir/weir/health"
	"github.com/weir/weir/internal/kafkatest"
	"github.com/weir/weir/source"
	"github.com/weir/weir/stream"
)

// rebalancers runs the test for both protocols, and for the classic one's eager way too.
func rebalancers(t *testing.T, test func(*testing.T, kgo.Opt)) {
	kafkatest.Protocols(t, test)
	t.Run("eager", func(t *testing.T) {
		t.Parallel()
		test(t, kgo.Balancers(kgo.RangeBalancer()))
	})
}

func TestRevokeLeavesCancelledAndWaitingRecordsToTheNextOwner(t *testing.T) {
	t.Parallel()
	rebalancers(t, func(t *testing.T, protocol kgo.Opt) {
		s := newScene(t, 2, 500, protocol)
		var failures kafkatest.Journal[*stream.Failure]
		call, open := gate(s.work)
		a := s.byKey(8, func(ctx context.Context, r *kgo.Record) error {
			if r.Offset < 10 {
				return s.work(ctx, r)
			}
			return call(ctx, r)
		}, stream.Drain(100*time.Millisecond), stream.OnFailure(stream.Ignore(failures.Add)))
		s.awaitWork(10)
		a.AwaitPartitions(2)
		b := s.each(s.work)
		b.AwaitPartitions(1)
		s.awaitCommit(b.Snapshot().Partitions[0].Partition, 500)
		open()
		s.awaitNoLag()
		s.requireOnce()
		require.Empty(t, failures.All())
	})
}

func TestGracefulRebalancesMakeNoDuplicates(t *testing.T) {
	t.Parallel()
	rebalancers(t, func(t *testing.T, protocol kgo.Opt) {
		s := newScene(t, 4, 300, protocol)
		s.CommitInterval = time.Hour
		var fast atomic.Bool
		call := func(ctx context.Context, r *kgo.Record) error {
			if !fast.Load() {
				time.Sleep(200 * time.Millisecond) // its effect comes even if it is cancelled
			}
			return s.work(ctx, r)
		}
		a := s.byKey(16, call)
		s.awaitWork(1)
		for range 2 {
			b := s.byKey(16, call)
			b.AwaitPartitions(2)
			b.Stop()
			a.AwaitPartitions(4)
		}
		fast.Store(true)
		s.awaitWork(1200)
		a.Stop()
		s.requireOnce()
		require.Equal(t, s.Ends(s.topic), s.committed())
		require.Zero(t, a.Snapshot().InFlight)
	})
}

func TestRevokeWaitsForAHeldMessage(t *testing.T) {
	t.Parallel()
	rebalancers(t, func(t *testing.T, protocol kgo.Opt) {
		s := newScene(t, 2, 5, protocol)
		s.CommitInterval = time.Hour
		a := s.inbox(stream.Drain(time.Hour))
		a.First(10)
		b := s.inbox()
		s.awaitRevoke()
		a.Ack(10)
		b.AwaitPartitions(1)
		require.EqualValues(t, 5, b.Snapshot().Partitions[0].Committed)
	})
}

// awaitRevoke waits until the first member has been asked to share with a second.
func (s *scene) awaitRevoke() {
	s.t.Helper()
	kafkatest.Eventually(s.t, "a second member has joined", func() bool {
		classic, _ := s.Admin.DescribeGroups(s.Context(), s.Group)
		consumer, _ := s.Admin.DescribeConsumerGroups(s.Context(), s.Group)
		return len(classic[s.Group].Members) == 2 || len(consumer[s.Group].Members) == 2
	})
	time.Sleep(time.Second) // several heartbeats, in which a member that did not wait would give its partition up
}

func TestRevokeFlushesAnOpenBatch(t *testing.T) {
	t.Parallel()
	rebalancers(t, func(t *testing.T, protocol kgo.Opt) {
		s := newScene(t, 2, 5, protocol)
		s.CommitInterval = time.Hour
		worked := stream.Tap(s.records(), s.work)
		kafkatest.Start(t, stream.To(stream.Batch(worked, 1000, time.Hour), stream.Discard[[]*kgo.Record](), stream.Drain(time.Hour)))
		s.awaitWork(10)
		b := s.inbox()
		b.AwaitPartitions(1)
		require.EqualValues(t, 5, b.Snapshot().Partitions[0].Committed)
	})
}

func TestRevokeOfAnIdlePartitionDoesNotWait(t *testing.T) {
	t.Parallel()
	kafkatest.Protocols(t, func(t *testing.T, protocol kgo.Opt) {
		s := newScene(t, 2, 0, protocol)
		s.inbox(stream.Drain(time.Hour)).AwaitPartitions(2)
		s.inbox().AwaitPartitions(1)
	})
}

func TestLateAckChangesNothing(t *testing.T) {
	t.Parallel()
	kafkatest.Protocols(t, func(t *testing.T, protocol kgo.Opt) {
		s := newScene(t, 2, 50, protocol)
		a := s.inbox()
		a.Ack(100, kafkatest.Span(5, 50)...)
		b := s.each(s.work)
		b.AwaitPartitions(1)
		moved := b.Snapshot().Partitions[0].Partition
		s.awaitCommit(moved, 50)
		for _, m := range a.All() {
			if m.Value.Offset == 5 && m.Value.Partition == moved {
				require.ErrorIs(t, m.Ack(), ack.ErrStale)
			} else if m.Value.Offset == 5 {
				require.NoError(t, m.Ack())
			}
		}
		a.Stop()
		require.EqualValues(t, 50, s.committed()[moved])
		require.Equal(t, kafkatest.Span(5, 50), s.worked(moved))
	})
}

func TestOldWorkDoesNotSettleARecordThatCameBack(t *testing.T) {
	t.Parallel()
	rebalancers(t, func(t *testing.T, protocol kgo.Opt) {
		s := newScene(t, 2, 0, protocol)
		s.Produce(slices.Concat(kafkatest.Numbered(s.topic, 0, 5, 1), kafkatest.Numbered(s.topic, 1, 5, 1))...)
		var calls, running [2]atomic.Int32
		finish := make(chan struct{})
		a := s.byKey(4, func(ctx context.Context, r *kgo.Record) error {
			assert.EqualValues(t, 1, running[r.Partition].Add(1), "calls at once for a key")
			defer running[r.Partition].Add(-1)
			if calls[r.Partition].Add(1) == 1 {
				<-finish
			}
			if ctx.Err() != nil {
				return nil
			}
			return s.work(ctx, r)
		}, stream.Drain(50*time.Millisecond))
		a.Await("both keys are busy", func(health.Snapshot) bool { return calls[0].Load()+calls[1].Load() == 2 })
		b := s.inbox()
		b.First(5)
		b.Stop()
		a.Await("all has come back", func(s health.Snapshot) bool { return len(s.Partitions) == 2 && s.InFlight == 10 })
		close(finish)
		s.awaitNoLag()
		require.Equal(t, kafkatest.Span(0, 5), s.worked(0))
		require.Equal(t, kafkatest.Span(0, 5), s.worked(1))
	})
}

func TestRevokeEndsWhileTheSinkIsBlocked(t *testing.T) {
	t.Parallel()
	kafkatest.Protocols(t, func(t *testing.T, protocol kgo.Opt) {
		s := newScene(t, 2, 2000, protocol)
		messages := make(chan stream.Message[*kgo.Record])
		a := kafkatest.Start(t, stream.To(stream.Buffer(s.records(), 10), stream.ToChan(messages), stream.Drain(100*time.Millisecond)))
		a.Await("it is blocked", func(s health.Snapshot) bool { return s.InFlight > 10 })
		s.each(s.work)
		s.awaitWork(2000)
		go func() {
			for m := range messages {
				_ = m.Ack() // one may be of the partition that has gone
			}
		}()
		s.awaitNoLag()
	})
}

func TestPartitionIsNotGivenUpWhileItsCommitIsUnderWay(t *testing.T) {
	t.Parallel()
	s := fakeScene(t, 2, 5, kgo.ServerSideBalancer(), kgo.RequestRetries(10_000), kgo.RetryTimeout(time.Hour),
		kgo.RetryBackoffFn(func(int) time.Duration { return 20 * time.Millisecond }))
	plain, control, result := s.Config, new(source.Control), make(chan error, 1)
	s.Control, s.ManualCommit = control, true
	s.inbox().Ack(10, 3, 4)
	// The client sends the commit again and again, while its heartbeats go on.
	fault := s.Fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.OffsetCommit}, Err: kerr.CoordinatorLoadInProgress, Count: -1})
	go func() { result <- control.Commit(t.Context()) }()
	kafkatest.Eventually(t, "the commit is under way", func() bool { return fault.Hits() > 0 })
	s.Config = plain
	b := s.inbox()
	s.awaitRevoke()
	fault.Remove()
	require.NoError(t, <-result)
	require.Equal(t, []int64{3, 4}, b.Offsets(2))
}

func TestStopCommitsWhileTheGroupWaitsForASlowMember(t *testing.T) {
	t.Parallel()
	s := newScene(t, 2, 5)
	s.CommitInterval = time.Hour
	slow := s.connect()
	s.inbox().AwaitPartitions(2)
	joins := s.connect()
	a := s.inbox()
	a.Ack(5)
	own := a.Snapshot().Partitions[0].Partition
	defer slow.Hold(kafkatest.Request, kmsg.JoinGroup, kafkatest.Every).Release()
	joined := joins.Hold(kafkatest.Request, kmsg.JoinGroup, 1)
	s.Config.Conn = s.Cluster.Conn()
	s.inbox()
	joined.Await(1)
	joined.Release()
	a.Stop()
	require.EqualValues(t, 5, s.committed()[own])
}

func TestManyKeysFinishInOrderAcrossRebalances(t *testing.T) {
	t.Parallel()
	kafkatest.Protocols(t, func(t *testing.T, protocol kgo.Opt) {
		const n, keys = 55_000, 50_000
		s := newScene(t, 2, 0, protocol)
		s.Produce(slices.Concat(kafkatest.Numbered(s.topic, 0, n, keys), kafkatest.Numbered(s.topic, 1, n, keys))...)
		var fast atomic.Bool
		call := func(ctx context.Context, r *kgo.Record) error {
			if !fast.Load() {
				time.Sleep(5 * time.Millisecond)
			}
			return s.work(ctx, r)
		}
		s.byKey(4, call)
		s.awaitWork(100)
		s.byKey(4, call).AwaitPartitions(1)
		fast.Store(true)
		s.awaitNoLag()
		s.requireOnce()
		for partition := range int32(2) {
			seen := map[int64]bool{}
			for _, offset := range s.worked(partition) {
				seen[offset] = true
				require.True(t, offset < keys || seen[offset-keys], "offset %d ran before its key's first", offset)
			}
		}
	})
}
