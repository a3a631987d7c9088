package source_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weir/weir/ack"
	"github.com/weir/weir/internal/kafkatest"
	"github.com/weir/weir/source"
)

// requireLoss checks that Run names the loss and stores nothing new, and that a user who goes on has it counted.
func (s *scene) requireLoss(want source.LostDataError, left []int64) {
	s.t.Helper()
	want.Topic = s.topic
	s.requireLostDataError(s.each(s.work).Wait(), want)
	require.Empty(s.t, s.worked(0))
	require.Equal(s.t, want.Position, s.committed()[0])

	s.ContinueAfterLostData = true
	job := s.each(s.work)
	s.awaitNoLag()
	require.Equal(s.t, left, s.worked(0))
	require.Equal(s.t, want.To-want.From, job.Snapshot().LostOffsets)
}

func (s *scene) requireLostDataError(err error, want source.LostDataError) {
	s.t.Helper()
	var lost *source.LostDataError
	require.ErrorAs(s.t, err, &lost)
	want.Topic = s.topic
	require.Equal(s.t, want, *lost)
	require.ErrorContains(s.t, err, fmt.Sprintf("from %d up to %d", want.From, want.To))
}

func TestPositionThatRetentionHasPassed(t *testing.T) {
	t.Parallel()
	kafkatest.Protocols(t, func(t *testing.T, protocol kgo.Opt) {
		s := newScene(t, 1, 10, protocol)
		s.store(2)
		s.Trim(s.topic, 0, 6)
		s.requireLoss(source.LostDataError{Position: 2, From: 2, To: 6}, kafkatest.Span(6, 10))
	})
}

func TestPositionBeyondTheEnd(t *testing.T) {
	t.Parallel()
	kafkatest.Protocols(t, func(t *testing.T, protocol kgo.Opt) {
		s := newScene(t, 1, 10, protocol)
		s.store(25)
		s.requireLoss(source.LostDataError{Position: 25, From: 10, To: 25}, kafkatest.Span(0, 10))
	})
}

func TestRetentionOvertakesARunningMember(t *testing.T) {
	t.Parallel()
	for _, goOn := range []bool{false, true} {
		s := newScene(t, 1, 3)
		s.ContinueAfterLostData = goOn
		proxy := s.connect()
		in := s.inbox()
		in.Ack(3, 1)
		trap := proxy.Hold(kafkatest.Request, kmsg.Fetch, kafkatest.Every)
		trap.Await(1)
		s.fill(0, 7)
		s.Trim(s.topic, 0, 8)
		trap.Release()
		if !goOn {
			s.requireLostDataError(in.Wait(), source.LostDataError{Position: 3, From: 3, To: 8})
			continue
		}
		require.Equal(t, []int64{0, 1, 2, 8, 9}, in.Offsets(5))
		require.EqualValues(t, 5, in.Snapshot().LostOffsets)
		require.NoError(t, in.All()[1].Ack(), "a record in flight is all that is left of it")
		s.awaitCommit(0, 8)
	}
}

func TestLogIsCutUnderARunningMember(t *testing.T) {
	t.Parallel()
	for _, goOn := range []bool{false, true} {
		s := fakeScene(t, 1, 10)
		s.ContinueAfterLostData = goOn
		in := s.inbox()
		in.Ack(10, 8)
		s.awaitPosition(8, ack.Range{From: 9, To: 10})
		s.Fake.ControlKey(kmsg.OffsetForLeaderEpoch.Int16(), func(req kmsg.Request) (kmsg.Response, error, bool) {
			return epochEndsAt(req, 6), nil, true
		})
		s.Fake.ShufflePartitionLeaders()
		if !goOn {
			s.requireLostDataError(in.Wait(), source.LostDataError{Position: 10, From: 6, To: 10})
			continue
		}
		require.Equal(t, kafkatest.Span(6, 10), in.Offsets(14)[10:])
		require.ErrorIs(t, in.All()[8].Ack(), ack.ErrStale)
		s.awaitPosition(6)
	}
}

func TestTopicThatIsMadeAgainEndsTheRun(t *testing.T) {
	t.Parallel()
	kafkatest.Protocols(t, func(t *testing.T, protocol kgo.Opt) {
		s := newScene(t, 1, 5, protocol)
		job := s.each(s.work)
		s.awaitNoLag()
		_, err := s.Admin.DeleteTopic(s.Context(), s.topic)
		require.NoError(t, err)
		kafkatest.Eventually(t, "the topic is made again", func() bool {
			_, err := s.Admin.CreateTopic(s.Context(), 1, -1, nil, s.topic)
			return err == nil
		})
		require.NoError(t, s.NewClient().ProduceSync(s.Context(), s.numbered(0, 8)...).FirstErr())
		require.ErrorContains(t, job.Wait(), s.topic)
		require.Equal(t, kafkatest.Span(0, 5), s.worked(0))
		require.Equal(t, kafkatest.Span(0, 8), s.rest())
	})
}

func TestTopicThatIsDeletedEndsTheRun(t *testing.T) {
	t.Parallel()
	kafkatest.Protocols(t, func(t *testing.T, protocol kgo.Opt) {
		s := newScene(t, 1, 5, protocol)
		job := s.each(s.work)
		s.awaitNoLag()
		_, err := s.Admin.DeleteTopic(s.Context(), s.topic)
		require.NoError(t, err)
		require.ErrorContains(t, job.Wait(), s.topic)
	})
}
