package resume_test

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weir/weir/health"
	"github.com/weir/weir/internal/kafkatest"
	"github.com/weir/weir/resume"
	"github.com/weir/weir/source"
	"github.com/weir/weir/stream"
)

func TestAGroupSeeksFromTheStoreAndMirrorsIt(t *testing.T) {
	t.Parallel()
	kafkatest.Protocols(t, func(t *testing.T, protocol kgo.Opt) {
		s := newScene(t, 2, 5)
		s.inGroup(protocol)
		s.Commit(s.Group, s.topic, 0, 4, "")
		s.Commit(s.Group, s.topic, 1, 4, "")
		s.Produce(s.record(0, 2))
		require.Equal(t, offsets{0: span(2, 5), 1: span(0, 5)}, s.rest())
		require.Equal(t, map[int32]int64{0: 5, 1: 5}, s.Committed(s.Group, s.topic))
		s.fill(1, 3)
		s.discard()
		s.AwaitNoLag(s.Group, s.topic)
		require.EqualValues(t, 8, s.stored(1))
	})
}

func TestMembersHandOverThroughTheStoreWithNoDuplicates(t *testing.T) {
	t.Parallel()
	kafkatest.Protocols(t, func(t *testing.T, protocol kgo.Opt) {
		s := newScene(t, 4, 10)
		s.inGroup(protocol)
		s.CommitInterval = time.Hour
		var done kafkatest.Journal[*kgo.Record]
		member := func() *kafkatest.Job {
			return kafkatest.Start(t, stream.ForEach(source.Kafka(s.Config), func(_ context.Context, r *kgo.Record) error { done.Add(r); return nil }))
		}
		work := func(total int) {
			for p := range int32(4) {
				s.fill(p, 10)
			}
			kafkatest.Eventually(t, "all is done", func() bool { return done.Len() >= total })
		}
		first := member()
		work(80)
		second := member()
		second.AwaitPartitions(2)
		work(120)
		first.Stop() // the second has long since loaded the topic, and must catch up
		work(160)
		second.Stop()
		got := offsets{}
		for _, r := range done.All() {
			got[r.Partition] = append(got[r.Partition], r.Offset)
		}
		require.Equal(t, offsets{0: span(0, 40), 1: span(0, 40), 2: span(0, 40), 3: span(0, 40)}, got)
	})
}

func TestAZombieMemberCannotMoveAPosition(t *testing.T) {
	t.Parallel()
	kafkatest.Protocols(t, func(t *testing.T, protocol kgo.Opt) {
		c := kafkatest.New(t)
		if c.Fake != nil {
			c = kafkatest.Fake(t, kfake.BrokerConfigs(map[string]string{
				"group.consumer.session.timeout.ms": "3000", "group.consumer.heartbeat.interval.ms": "100",
			}))
		}
		s := sceneOn(t, c, c.Filled(1, 10), compacted(c, 1))
		s.inGroup(protocol, kgo.SessionTimeout(3*time.Second))
		direct, proxy := s.Config, s.Proxy()
		var results kafkatest.Journal[error]
		// It hears nothing from its group, and still reaches the store.
		s.Config.Conn = append(slices.Clone(direct.Conn), proxy.Dialer(), kgo.RequestTimeoutOverhead(time.Minute))
		s.Store, s.OnCommit = resume.Topic(s.kept, s.Cluster.Conn()...), results.Add
		zombie := s.inbox()
		require.NoError(t, zombie.First(10)[0].Ack())
		zombie.Await("it has saved", committed(1))
		proxy.Hold(kafkatest.Request, kmsg.Heartbeat, kafkatest.Every)
		proxy.Hold(kafkatest.Request, kmsg.ConsumerGroupHeartbeat, kafkatest.Every)
		s.Config = direct
		heir := s.inbox()
		heir.Ack(9)
		heir.Await("the heir has saved", committed(10))
		before := results.Len()
		require.NoError(t, zombie.First(10)[1].Ack())
		var fenced *resume.FencedError
		zombie.Await("the zombie has tried to save", func(health.Snapshot) bool { return results.Len() > before })
		require.ErrorAs(t, results.All()[before], &fenced)
		require.EqualValues(t, 10, s.stored(0))
		s.AwaitNoLag(s.Group, s.topic)
	})
}

func TestAMemberTakesBackWhatAZombieHasFenced(t *testing.T) {
	t.Parallel()
	kafkatest.Protocols(t, func(t *testing.T, protocol kgo.Opt) {
		s := newScene(t, 1, 5)
		s.inGroup(protocol)
		job := s.discard()
		job.Await("it has saved", committed(5))
		require.NoError(t, s.open(resume.Consumer{Name: s.Group, Shared: true}).Fence(s.Context(), []resume.Key{{Topic: s.topic}}))
		s.fill(0, 5)
		job.Await("it saves again", committed(10))
		job.Stop()
		require.EqualValues(t, 10, s.stored(0))
	})
}

func TestUntilEndWaitsForWhatOtherMembersSave(t *testing.T) {
	t.Parallel()
	s := newScene(t, 4, 50)
	s.inGroup()
	holder := s.inbox()
	holder.First(200)
	job := kafkatest.Start(t, stream.To(s.finite(), stream.Discard[*kgo.Record]()))
	job.Await("it has done its half", committed(100))
	for _, m := range holder.All() {
		_ = m.Ack() // half have gone to the other
	}
	require.NoError(t, job.Wait())
	for p := range int32(4) {
		require.EqualValues(t, 50, s.stored(p))
	}
}
