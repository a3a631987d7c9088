package source_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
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

func TestLastMarksTheEndOfEachPoll(t *testing.T) {
	t.Parallel()
	s := newScene(t, 2, 600)
	in := s.inbox()
	messages := in.First(1200)
	open, polls := map[int32]bool{}, 0 // the partitions that have a record in the poll, and whether more are to come
	for _, m := range messages {
		ofPartition, ofPoll := source.Last(m.Context())
		more, seen := open[m.Value.Partition]
		require.True(t, more || !seen, "a record follows the last of its partition")
		if open[m.Value.Partition] = !ofPartition; ofPoll {
			require.NotContains(t, slices.Collect(maps.Values(open)), true)
			clear(open)
			polls++
		}
	}
	require.Empty(t, open)
	require.Less(t, polls, 100)
}

func TestManualCommitStoresOnlyWhenAsked(t *testing.T) {
	t.Parallel()
	s := newScene(t, 1, 10)
	s.Control, s.ManualCommit = new(source.Control), true
	require.ErrorIs(t, s.Control.Commit(t.Context()), source.ErrNotRunning)
	in := s.inbox()
	in.Ack(10, 4, 9)
	require.NoError(t, s.Control.Commit(t.Context()))
	want := ack.Position{Offset: 4, Done: []ack.Range{{From: 5, To: 9}}}
	require.Equal(t, want, s.position())
	require.NoError(t, in.All()[4].Ack())
	in.Stop()
	require.Equal(t, want, s.position())
	require.ErrorIs(t, s.Control.Pause(s.partition(0)), source.ErrNotRunning)
}

func TestCommitReturnsTheBrokersRefusal(t *testing.T) {
	t.Parallel()
	s := fakeScene(t, 1, 1)
	s.Control, s.CommitInterval = new(source.Control), time.Hour
	s.inbox().Ack(1)
	s.Fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.OffsetCommit}, Err: kerr.UnknownServerError})
	require.ErrorIs(t, s.Control.Commit(t.Context()), kerr.UnknownServerError)
	require.NoError(t, s.Control.Commit(t.Context()))
	require.Equal(t, map[int32]int64{0: 1}, s.committed())
}

func TestControlRefusesWhatItCannotDo(t *testing.T) {
	t.Parallel()
	s := newScene(t, 1, 0)
	s.Control = new(source.Control)
	s.inbox().AwaitPartitions(1)
	require.ErrorIs(t, s.Control.Pause(s.partition(1)), source.ErrNotAssigned)
	require.ErrorIs(t, s.Control.Seek(s.partition(1), 0), source.ErrNotAssigned)
	require.ErrorContains(t, s.Control.Seek(s.partition(0), -1), "must be 0 or more")
	require.ErrorContains(t, s.inbox().Wait(), "Control is in use")
	require.NoError(t, s.Control.Resume(s.partition(0)))
}

// requireSilent checks that partition 0 gives nothing new while partition 1 makes several round trips.
func (s *scene) requireSilent(in *kafkatest.Inbox[*kgo.Record]) {
	s.t.Helper()
	for range 3 {
		n := in.Len()
		s.fill(1, 1)
		m := in.First(n + 1)[n]
		require.EqualValues(s.t, 1, m.Value.Partition)
		require.NoError(s.t, m.Ack())
	}
}

func TestPauseAndBackPressureDoNotEndEachOther(t *testing.T) {
	t.Parallel()
	s := newScene(t, 2, 0)
	s.fill(0, 200)
	s.Control = new(source.Control)
	in := s.inbox(stream.Budget(40, 1<<20))
	in.Await("back pressure pauses", func(s health.Snapshot) bool { return len(s.Partitions) == 2 && s.Partitions[0].Paused })
	held := in.Len()
	require.NoError(t, s.Control.Resume(s.partition(0)))
	s.requireSilent(in)
	require.NoError(t, s.Control.Pause(s.partition(0)))
	in.Ack(held)
	s.requireSilent(in)
	require.NoError(t, s.Control.Resume(s.partition(0)))
	require.EqualValues(t, held, in.Offsets(held + 7)[held+6])
}

func TestPauseEndsWithTheAssignment(t *testing.T) {
	t.Parallel()
	s := newScene(t, 2, 0, kgo.Balancers(kgo.RangeBalancer()))
	s.Control = new(source.Control)
	s.each(s.work).AwaitPartitions(2)
	require.NoError(t, errors.Join(s.Control.Pause(s.partition(0)), s.Control.Pause(s.partition(1))))
	s.fill(0, 5)
	s.fill(1, 5)
	s.Control = nil
	s.each(s.work)
	s.awaitNoLag()
	s.requireOnce()
}

func TestSeekEndsTheEpochAndMovesTheCommit(t *testing.T) {
	t.Parallel()
	s := newScene(t, 1, 10)
	s.Control = new(source.Control)
	in := s.inbox()
	in.Ack(10, 7)
	s.awaitPosition(7, ack.Range{From: 8, To: 10})
	require.NoError(t, s.Control.Seek(s.partition(0), 5))
	require.Equal(t, kafkatest.Span(5, 10), in.Offsets(15)[10:])
	require.ErrorIs(t, in.All()[7].Ack(), ack.ErrStale)
	s.awaitPosition(5)
	for round := range 2 { // twice to the same place
		require.NoError(t, s.Control.Seek(s.partition(0), 9))
		require.EqualValues(t, 9, in.Offsets(16 + round)[15+round])
	}
	s.awaitPosition(9)
	require.NoError(t, s.Control.Seek(s.partition(0), 50))
	s.requireLostDataError(in.Wait(), source.LostDataError{Position: 50, From: 10, To: 50})
}

func TestSeekOnAssignment(t *testing.T) {
	t.Parallel()
	kafkatest.Protocols(t, func(t *testing.T, protocol kgo.Opt) {
		for _, to := range []int64{2, 8} {
			s := newScene(t, 1, 10, protocol)
			s.store(5, ack.Range{From: 6, To: 10})
			s.Control = new(source.Control)
			s.OnAssigned = func(_ context.Context, gained []source.Partition) { assert.NoError(t, s.Control.Seek(gained[0], to)) }
			require.Equal(t, kafkatest.Span(to, 10), s.rest())
		}
	})
}

func TestSeekFromAStage(t *testing.T) {
	t.Parallel()
	s := newScene(t, 1, 10)
	s.Control = new(source.Control)
	s.each(func(ctx context.Context, r *kgo.Record) error {
		if err := s.work(ctx, r); err != nil || s.done.Len() != 6 {
			return err
		}
		return s.Control.Seek(s.partition(0), 3)
	})
	s.awaitNoLag()
	require.Equal(t, append(kafkatest.Span(0, 6), kafkatest.Span(3, 10)...), s.worked(0))
}

// listen makes later members note their callbacks, as the kind and the number of partitions.
func (s *scene) listen() *kafkatest.Journal[string] {
	events := new(kafkatest.Journal[string])
	note := func(kind string) func(context.Context, []source.Partition) {
		return func(_ context.Context, partitions []source.Partition) {
			events.Add(fmt.Sprint(kind, " ", len(partitions)))
		}
	}
	s.OnAssigned, s.OnRevoked, s.OnLost = note("assigned"), note("revoked"), note("lost")
	return events
}

func TestCallbacksFollowOwnership(t *testing.T) {
	t.Parallel()
	kafkatest.Protocols(t, func(t *testing.T, protocol kgo.Opt) {
		s := newScene(t, 2, 1, protocol)
		events := s.listen()
		a := s.each(func(ctx context.Context, r *kgo.Record) error {
			assert.Positive(t, events.Len(), "a record came before OnAssigned")
			return nil
		})
		s.awaitNoLag()
		s.listen()
		s.inbox().AwaitPartitions(1)
		a.Stop()
		require.Equal(t, []string{"assigned 2", "revoked 1", "revoked 1"}, events.All())
	})
}

func TestCommitInOnRevokedCounts(t *testing.T) {
	t.Parallel()
	kafkatest.Protocols(t, func(t *testing.T, protocol kgo.Opt) {
		s := newScene(t, 2, 5, protocol)
		plain, control := s.Config, new(source.Control)
		s.Control, s.ManualCommit = control, true
		s.OnRevoked = func(ctx context.Context, _ []source.Partition) { assert.NoError(t, control.Commit(ctx)) }
		s.inbox().Ack(10, 4)
		s.Config = plain
		require.Equal(t, []int64{4}, s.inbox().Offsets(1))
	})
}

func TestEvictedMemberCommitsNothingAndJoinsAgain(t *testing.T) {
	t.Parallel()
	kafkatest.Protocols(t, func(t *testing.T, protocol kgo.Opt) {
		c := kafkatest.New(t)
		if c.Fake != nil {
			c = kafkatest.Fake(t, kfake.BrokerConfigs(map[string]string{"group.consumer.session.timeout.ms": "3000", "group.consumer.heartbeat.interval.ms": "100"}))
		}
		s := sceneOn(t, c, c.Filled(1, 10), protocol)
		plain := s.Config
		proxy, events := s.connect(protocol, kgo.SessionTimeout(3*time.Second)), s.listen()
		a := s.inbox()
		a.First(10)
		heal := proxy.Refuse()
		a.Ack(5)
		s.Config = plain
		b := s.each(s.work)
		s.awaitCommit(0, 10)
		b.Stop()
		heal()
		a.Await("it has joined again", func(s health.Snapshot) bool { return events.Len() == 3 && ready(s) })
		require.Equal(t, []string{"assigned 1", "lost 1", "assigned 1"}, events.All())
		require.ErrorIs(t, a.All()[5].Ack(), ack.ErrStale)
		a.Stop()
		require.Equal(t, map[int32]int64{0: 10}, s.committed())
	})
}

func TestPanicInACallbackEndsTheRun(t *testing.T) {
	t.Parallel()
	s := newScene(t, 1, 1)
	s.OnAssigned = func(context.Context, []source.Partition) { panic("bad") }
	var panicked *stream.PanicError
	require.ErrorAs(t, s.each(s.work).Wait(), &panicked)
	require.Empty(t, s.done.All())
}
