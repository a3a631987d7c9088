package resume_test

import (
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weir/weir/health"
	"github.com/weir/weir/internal/kafkatest"
	"github.com/weir/weir/resume"
	"github.com/weir/weir/source"
)

func TestARunGoesOnWhereTheLastEnded(t *testing.T) {
	t.Parallel()
	s := newScene(t, 3, 5)
	require.Equal(t, offsets{0: span(0, 5), 1: span(0, 5), 2: span(0, 5)}, s.rest())
	require.Empty(t, s.rest())
	s.fill(1, 2)
	require.Equal(t, offsets{1: {5, 6}}, s.rest())
}

func TestAStopSavesTheLastPositionWithItsGaps(t *testing.T) {
	t.Parallel()
	s := newScene(t, 1, 10)
	s.CommitInterval = time.Hour
	in := s.inbox()
	in.Ack(10, 3, 7)
	require.EqualValues(t, -1, s.stored(0), "saves are throttled")
	in.Stop()
	require.EqualValues(t, 3, s.stored(0))
	require.Equal(t, offsets{0: {3, 7}}, s.rest())
}

func TestConsumersShareATopicAndATombstoneResetsOne(t *testing.T) {
	t.Parallel()
	s := newScene(t, 2, 3)
	for _, s.Name = range []string{"job", "job2"} {
		require.Len(t, s.rest(), 2)
	}
	s.Produce(&kgo.Record{Topic: s.kept, Key: []byte(s.key(1))})
	require.Equal(t, offsets{1: span(0, 3)}, s.rest())
	s.Name = "job"
	require.Empty(t, s.rest())
}

func TestAStartAtTheLatestIsSavedOnAssignment(t *testing.T) {
	t.Parallel()
	s := newScene(t, 1, 3)
	s.Start, s.CommitInterval = source.Latest(), time.Hour
	s.inbox().AwaitPartitions(1)
	require.EqualValues(t, 3, s.stored(0))
}

func TestOnlyTheListedPartitionsAreRead(t *testing.T) {
	t.Parallel()
	s := newScene(t, 3, 2)
	s.Partitions = []int32{2, 0}
	require.Equal(t, offsets{0: {0, 1}, 2: {0, 1}}, s.rest())
	s.Partitions = nil
	require.Equal(t, offsets{1: {0, 1}}, s.rest())
}

func TestNewPartitionsAreReadFromTheirStart(t *testing.T) {
	t.Parallel()
	s := newScene(t, 1, 2)
	job := s.discard()
	job.Await("the first is read", committed(2))
	s.grow(s.topic, 2)
	s.Client.PurgeTopicsFromClient(s.topic)
	s.fill(1, 3)
	job.Await("the second is read", committed(5))
	require.EqualValues(t, 3, s.stored(1))
}

func TestAPatternFollowsTopicsThatComeAndGo(t *testing.T) {
	t.Parallel()
	s := newScene(t, 1, 2)
	s.Topics, s.Pattern = nil, s.topic+".*"
	job := s.discard()
	job.Await("the first is read", committed(2))
	s.Produce(kafkatest.Numbered(s.NamedTopic(s.topic+".new", 1), 0, 5, 5)...)
	s.delete(s.topic)
	job.Await("only the second is owned, and is read", committed(5))
	job.AwaitPartitions(1)
	s.NamedTopic(s.topic, 1)
	require.ErrorContains(t, job.Wait(), "deleted and made again")
}

func TestAPositionForATopicThatWasMadeAgainIsRefused(t *testing.T) {
	t.Parallel()
	s := newScene(t, 1, 3)
	s.rest()
	s.delete(s.topic)
	s.NamedTopic(s.topic, 1)
	s.fill(0, 5)
	in := s.inbox()
	require.ErrorContains(t, in.Wait(), "deleted and made again")
	require.Zero(t, in.Len())
	s.Produce(&kgo.Record{Topic: s.kept, Key: []byte(s.key(0))})
	require.Equal(t, offsets{0: span(0, 5)}, s.rest())
}

func TestAPositionThatRetentionHasPassedStopsTheRun(t *testing.T) {
	t.Parallel()
	s := newScene(t, 1, 9)
	s.Produce(s.record(0, 2))
	s.Trim(s.topic, 0, 6)
	var lost *source.LostDataError
	require.ErrorAs(t, s.discard().Wait(), &lost)
	s.ContinueAfterLostData = true
	require.Equal(t, offsets{0: span(6, 9)}, s.rest())
}

func TestASecondInstanceFencesTheFirst(t *testing.T) {
	t.Parallel()
	for _, state := range []string{"idle", "saving"} {
		t.Run(state, func(t *testing.T) {
			t.Parallel()
			s := newScene(t, 1, 5)
			first := s.inbox()
			first.Ack(2)
			first.Await("it has saved", committed(2))
			held := first.First(5)[2:]
			second := s.inbox()
			require.Equal(t, span(2, 5), second.Offsets(3))
			if state == "saving" {
				_ = held[0].Ack() // it may have noticed already
			}
			var fenced *resume.FencedError
			require.ErrorAs(t, first.Wait(), &fenced)
			require.ErrorContains(t, fenced, `another instance named "job" has started`)
			require.EqualValues(t, 2, s.stored(0))
			second.Ack(3)
			second.Stop()
			require.EqualValues(t, 5, s.stored(0))
		})
	}
}

func TestAFailedSaveIsReportedRetriedAndShowsInReadiness(t *testing.T) {
	t.Parallel()
	s := newScene(t, 1, 5)
	var results kafkatest.Journal[error]
	proxy := s.Proxy()
	s.Store, s.OnCommit = resume.Topic(s.kept, proxy.Conn(kgo.RetryTimeout(time.Second))...), results.Add
	in := s.inbox()
	in.First(5)
	trap := proxy.Drop(kafkatest.Request, kmsg.EndTxn, kafkatest.Every)
	in.Ack(5)
	in.Await("readiness fails", waitingFor("commit"))
	require.NoError(t, health.Live(in.Snapshot()))
	trap.Release()
	in.Await("it has saved", committed(5))
	in.Await("it is ready", ready)
	require.Error(t, results.All()[0])
	require.NoError(t, results.All()[results.Len()-1])
	require.EqualValues(t, 5, s.stored(0))
}

// Not parallel, since it looks at all goroutines.
func TestNoGoroutineOrClientIsLeft(t *testing.T) {
	s := newScene(t, 1, 5)
	s.rest()
	fenced := s.discard()
	fenced.AwaitPartitions(1)
	s.rest()
	require.Error(t, fenced.Wait())
	s.inGroup()
	s.rest()
	s.Store = resume.Topic(s.Topic(1))
	require.Error(t, s.discard().Wait())
	kafkatest.Eventually(t, "only the test's own client is left", func() bool {
		buffer := make([]byte, 4<<20)
		stacks := string(buffer[:runtime.Stack(buffer, true)])
		return strings.Count(stacks, "(*Client).updateMetadataLoop(") == 1 && !strings.Contains(stacks, "weir/resume.") && !strings.Contains(stacks, "weir/source.")
	})
}
