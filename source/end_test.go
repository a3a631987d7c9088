package source_test

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weir/weir/ack"
	"github.com/weir/weir/health"
	"github.com/weir/weir/internal/kafkatest"
	"github.com/weir/weir/source"
	"github.com/weir/weir/stream"
	"github.com/weir/weir/stream/codec"
)

func TestUntilEndCompletesWhateverIsLast(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		write  func(*scene)
		want   []int64
		commit int64
	}{
		"nothing":      {func(*scene) {}, nil, 0},
		"a record":     {func(s *scene) { s.fill(0, 2) }, []int64{0, 1}, 2},
		"deleted data": {func(s *scene) { s.fill(0, 2); s.Trim(s.topic, 0, 2) }, nil, 0},
		"a marker":     {func(s *scene) { s.Begin(s.numbered(0, 2)...)(kgo.TryCommit) }, []int64{0, 1}, 3},
		"aborted data": {func(s *scene) { s.fill(0, 1); s.Begin(s.numbered(0, 2)...)(kgo.TryAbort) }, []int64{0}, 4},
		"an open transaction": {func(s *scene) {
			s.fill(0, 2)
			s.Begin(s.numbered(0, 2)...)
			s.fill(0, 2)
		}, []int64{0, 1}, 2},
		"aborted data whose marker is behind an open transaction": {func(s *scene) {
			s.fill(0, 1)
			end := s.Begin(s.numbered(0, 2)...)
			s.Begin(s.numbered(0, 2)...)
			end(kgo.TryAbort)
		}, []int64{0}, 3},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newScene(t, 2, 0)
			test.write(s)
			require.Equal(t, test.want, s.rest())
			require.Equal(t, test.commit, s.committed()[0])
			require.Empty(t, s.rest())
		})
	}
}

func TestUntilEndPassesCompactedRecords(t *testing.T) {
	t.Parallel()
	c := kafkatest.New(t)
	s := sceneOn(t, c, c.Topic(1, "cleanup.policy=compact", "segment.ms=100", "max.compaction.lag.ms=100", "min.cleanable.dirty.ratio=0"))
	s.Produce(kafkatest.Numbered(s.topic, 0, 10, 2)...)
	kafkatest.Eventually(t, "the log is compacted", func() bool {
		if s.Produce(&kgo.Record{Topic: s.topic, Key: []byte("0-1")}); c.Fake != nil {
			c.Fake.Compact()
		}
		time.Sleep(150 * time.Millisecond)
		return c.Read(s.topic)[0].Offset == 8
	})
	require.EqualValues(t, 8, s.rest()[0])
	require.Equal(t, s.Ends(s.topic), s.committed())
}

func TestUntilEndLeavesLaterRecords(t *testing.T) {
	t.Parallel()
	s := newScene(t, 1, 5)
	s.UntilEnd, s.OnAssigned = true, func(context.Context, []source.Partition) { s.fill(0, 5) }
	require.NoError(t, s.each(s.work).Wait())
	require.Equal(t, kafkatest.Span(0, 5), s.worked(0))
	require.Equal(t, ack.Position{Offset: 5}, s.position())
}

func TestUntilEndWaitsForTheWholeGroup(t *testing.T) {
	t.Parallel()
	rebalancers(t, func(t *testing.T, protocol kgo.Opt) {
		s := newScene(t, 2, 300, protocol)
		s.UntilEnd, s.CommitInterval = true, time.Hour
		var joined atomic.Bool
		call := func(ctx context.Context, r *kgo.Record) error {
			if !joined.Load() {
				time.Sleep(50 * time.Millisecond)
			}
			return s.work(ctx, r)
		}
		a := s.each(call)
		s.awaitWork(1)
		s.OnAssigned = func(context.Context, []source.Partition) { joined.Store(true) }
		require.NoError(t, s.each(call).Wait())
		s.requireOnce()
		require.NoError(t, a.Wait())
		require.Equal(t, s.Ends(s.topic), s.committed())
	})
}

func TestUntilEndDoesNotClaimRecordsThatWereRevokedAfterItHadReadAll(t *testing.T) {
	t.Parallel()
	rebalancers(t, func(t *testing.T, protocol kgo.Opt) {
		s := newScene(t, 2, 0, protocol)
		s.Produce(slices.Concat(kafkatest.Numbered(s.topic, 0, 5, 1), kafkatest.Numbered(s.topic, 1, 5, 1))...)
		s.UntilEnd = true
		call, open := gate(s.work)
		a := s.byKey(4, call, stream.Drain(100*time.Millisecond))
		a.Await("it has read all", func(s health.Snapshot) bool { return s.InFlight == 10 })
		s.UntilEnd = false
		s.inbox().First(5)
		open()
		require.ErrorIs(t, a.Wait(), stream.ErrIncomplete)
	})
}

func TestUntilEndThatIsStoppedSaysSo(t *testing.T) {
	t.Parallel()
	s := newScene(t, 1, 5)
	s.UntilEnd = true
	in := s.inbox()
	in.Ack(2)
	in.Cancel()
	require.ErrorIs(t, in.Wait(), stream.ErrIncomplete)
	require.Equal(t, []int64{2, 3, 4}, s.rest())
}

func TestTakeCommitsOnlyWhatItLetThrough(t *testing.T) {
	t.Parallel()
	s := newScene(t, 1, 1000)
	for round := range int64(2) {
		taken, err := stream.Collect(s.Context(), stream.Take(source.Decode(s.records(), codec.JSON[int64]()), 7))
		require.NoError(t, err)
		require.Equal(t, kafkatest.Span(7*round, 7*round+7), taken)
		require.Equal(t, ack.Position{Offset: 7*round + 7}, s.position())
	}
}

func TestReduceCommitsOnlyWithItsResult(t *testing.T) {
	t.Parallel()
	s := newScene(t, 2, 500)
	s.UntilEnd = true
	sum := stream.Reduce(source.Decode(s.records(), codec.JSON[int]()), func(sum, n int) (int, error) { return sum + n, nil })
	small := stream.Budget(100, 1<<20)
	in := kafkatest.Receive(t, sum, small)
	require.NoError(t, in.First(1)[0].Nack(errors.New("bad")))
	require.ErrorContains(t, in.Wait(), "bad")
	require.Empty(t, s.committed())
	sums, err := stream.Collect(s.Context(), sum, small)
	require.NoError(t, err)
	require.Equal(t, []int{499 * 500}, sums)
	require.Equal(t, s.Ends(s.topic), s.committed())
}
