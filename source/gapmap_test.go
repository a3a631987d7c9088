package source_test

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weir/weir/ack"
	"github.com/weir/weir/internal/kafkatest"
	"github.com/weir/weir/stream"
)

func TestGapMapIsCarriedForwardByAnOwnerThatHasNotReachedIt(t *testing.T) {
	t.Parallel()
	s := newScene(t, 1, 1000)
	s.store(0, ack.Range{From: 2, To: 4}, ack.Range{From: 900, To: 990})
	in := s.inbox(stream.Budget(10, 1<<20))
	require.Equal(t, []int64{0, 1, 4}, in.Offsets(3))
	in.Ack(1)
	s.awaitPosition(1, ack.Range{From: 2, To: 4}, ack.Range{From: 900, To: 990})
	in.Stop()
	require.Equal(t, slices.Concat([]int64{1}, kafkatest.Span(4, 900), kafkatest.Span(990, 1000)), s.rest())
}

func TestGapMapThatIsCutToFitCostsAReplay(t *testing.T) {
	t.Parallel()
	const n = 40_000
	s := newScene(t, 1, n)
	s.CommitInterval = time.Hour
	in := s.inbox()
	for i, m := range in.First(n) {
		if i%2 == 1 {
			require.NoError(t, m.Ack())
		}
	}
	in.Stop()
	require.LessOrEqual(t, len(s.Commits(s.Group, s.topic)[0].Metadata), 4096)
	cut := s.position().End()
	require.Greater(t, cut, int64(10_000))
	require.Equal(t, slices.DeleteFunc(kafkatest.Span(0, n), func(o int64) bool { return o%2 == 1 && o < cut }), s.rest())
}

func TestGapMapShrinksForABrokerWithALowerLimit(t *testing.T) {
	t.Parallel()
	s := fakeScene(t, 1, 2000)
	s.CommitInterval = time.Hour
	s.Fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.OffsetCommit}, Err: kerr.OffsetMetadataTooLarge, Count: -1, When: func(r kmsg.Request) bool {
		return len(*r.(*kmsg.OffsetCommitRequest).Topics[0].Partitions[0].Metadata) > 100
	}})
	in := s.inbox()
	for i, m := range in.First(2000) {
		if i%2 == 0 {
			require.NoError(t, m.Ack())
		}
	}
	in.Stop()
	require.EqualValues(t, 1, s.position().Offset)
	require.NotEmpty(t, s.position().Done)
}

func TestUnusableGapMapCostsAReplay(t *testing.T) {
	t.Parallel()
	gaps := func(offset, to int64) string {
		text, _ := ack.Position{Offset: offset, Done: []ack.Range{{From: 4, To: to}}}.GapMap(4096)
		return text
	}
	for name, metadata := range map[string]string{
		"foreign":            "consumer-1-abc",
		"damaged":            strings.Replace(gaps(1, 8), ":1:1:", ":1:2:", 1),
		"cut short":          gaps(2, 8)[:len(gaps(2, 8))-1],
		"of a later version": strings.Replace(gaps(2, 8), "weir:1:", "weir:2:", 1),
		"of another offset":  gaps(1, 8),
		"beyond the log":     gaps(2, 11),
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newScene(t, 1, 10)
			s.Commit(s.Group, s.topic, 0, 2, metadata)
			require.Equal(t, kafkatest.Span(2, 10), s.rest())
		})
	}
}

func TestGapMapIsDroppedWhenItsLeaderEpochWasCutAndTheLogHasGrownAgain(t *testing.T) {
	t.Parallel()
	s := fakeScene(t, 1, 10)
	in := s.inbox()
	in.Ack(10, 2)
	in.Stop()
	s.Fake.ControlKey(kmsg.OffsetForLeaderEpoch.Int16(), func(req kmsg.Request) (kmsg.Response, error, bool) {
		return epochEndsAt(req, 5), nil, true
	})
	require.Equal(t, kafkatest.Span(2, 10), s.rest())
}

// epochEndsAt answers as a new leader would whose log was cut at the offset.
func epochEndsAt(req kmsg.Request, offset int64) kmsg.Response {
	resp := req.ResponseKind().(*kmsg.OffsetForLeaderEpochResponse)
	asked := req.(*kmsg.OffsetForLeaderEpochRequest).Topics[0]
	resp.Topics = []kmsg.OffsetForLeaderEpochResponseTopic{{Topic: asked.Topic, Partitions: []kmsg.OffsetForLeaderEpochResponseTopicPartition{
		{LeaderEpoch: asked.Partitions[0].LeaderEpoch, EndOffset: offset},
	}}}
	return resp
}

func TestGapMapKeepsNothingAboveAFailure(t *testing.T) {
	t.Parallel()
	s := newScene(t, 1, 10)
	in := s.inbox()
	in.Ack(10, 1, 5)
	s.awaitPosition(1, ack.Range{From: 2, To: 5}, ack.Range{From: 6, To: 10})
	require.NoError(t, in.All()[5].Nack(errors.New("bad")))
	require.ErrorContains(t, in.Wait(), "offset 5: bad")
	require.Equal(t, []int64{1, 5, 6, 7, 8, 9}, s.rest())
}
