package source_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weir/weir/internal/kafkatest"
	"github.com/weir/weir/source"
)

func TestStartIsCommittedOnAssignment(t *testing.T) {
	t.Parallel()
	then := time.Now().Add(-time.Hour)
	for name, test := range map[string]struct {
		start source.Start
		first int64
	}{
		"latest":               {source.Latest(), 10},
		"a time":               {source.At(then.Add(4 * time.Second)), 4},
		"a time before all":    {source.At(time.Time{}), 0},
		"a time after the end": {source.At(then.Add(time.Minute)), 10},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newScene(t, 1, 0)
			records := s.numbered(0, 10)
			for i, r := range records {
				r.Timestamp = then.Add(time.Duration(i) * time.Second)
			}
			s.Produce(records...)
			s.Start, s.CommitInterval = test.start, time.Hour
			in := s.inbox()
			in.AwaitPartitions(1)
			require.Equal(t, map[int32]int64{0: test.first}, s.committed())
			s.fill(0, 2)
			require.Equal(t, test.first, in.Offsets(1)[0])
			in.Stop()
			require.Equal(t, kafkatest.Span(test.first, 12), s.rest())
		})
	}
}

func TestNewGroupStartsAtTheOldestRecordLeft(t *testing.T) {
	t.Parallel()
	s := newScene(t, 1, 10)
	s.Trim(s.topic, 0, 4)
	require.Equal(t, kafkatest.Span(4, 10), s.rest())
}

func TestLatestDoesNotSkipAnOpenTransaction(t *testing.T) {
	t.Parallel()
	s := newScene(t, 1, 3)
	end := s.Begin(s.numbered(0, 2)...)
	s.Start = source.Latest()
	in := s.inbox()
	in.AwaitPartitions(1)
	end(kgo.TryCommit)
	require.Equal(t, []int64{3, 4}, in.Offsets(2))
}

func TestSeveralTopicsAreRead(t *testing.T) {
	t.Parallel()
	s := newScene(t, 2, 3)
	other := s.Filled(1, 4)
	s.Topics = append(s.Topics, other)
	require.Len(t, s.rest(), 10)
	require.Equal(t, s.Ends(s.topic), s.committed())
	require.Equal(t, s.Ends(other), s.Committed(s.Group, other))
}

func TestPatternFollowsTheTopicsThatMatchWhole(t *testing.T) {
	t.Parallel()
	kafkatest.Protocols(t, func(t *testing.T, protocol kgo.Opt) {
		c, prefix := kafkatest.New(t), kafkatest.Name()
		add := func(suffix string, n int) string {
			topic := c.NamedTopic(prefix+suffix, 1)
			c.Produce(kafkatest.Numbered(topic, 0, n, n)...)
			return topic
		}
		add("-a.dlq", 1)
		s := sceneOn(t, c, add("-a", 2), protocol, kgo.MetadataMaxAge(200*time.Millisecond))
		s.Topics, s.Pattern = nil, prefix+"-[a-z]"
		job := s.each(s.work)
		s.awaitNoLag()
		later := add("-b", 3)
		c.AwaitNoLag(s.Group, later)
		require.Equal(t, 5, s.done.Len())

		_, err := c.Admin.DeleteTopic(c.Context(), later)
		require.NoError(t, err)
		s.fill(0, 1)
		s.awaitNoLag()
		job.AwaitPartitions(1)
		job.Stop()
	})
}

func TestPatternThatMatchesNothingYetIsReady(t *testing.T) {
	t.Parallel()
	s := newScene(t, 1, 0)
	s.Topics, s.Pattern = nil, kafkatest.Name()
	require.Empty(t, s.rest())
	s.inbox().AwaitPartitions(0)
}
