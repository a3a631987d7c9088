package source_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"github.com/weir/weir/internal/kafkatest"
	"github.com/weir/weir/sink"
	"github.com/weir/weir/source"
	"github.com/weir/weir/stream"
)

func threeBrokers(lock time.Duration) []kfake.Opt {
	return []kfake.Opt{kfake.NumBrokers(3), kfake.BrokerConfigs(map[string]string{
		"group.share.record.lock.duration.ms": fmt.Sprint(lock.Milliseconds()), "share.record.lock.sweep.interval.ms": "100",
	})}
}

func validShare(t *testing.T) source.ShareConfig {
	return source.ShareConfig{Conn: []kgo.Opt{kgo.SeedBrokers(kafkatest.ClosedPort(t))}, Group: "g", Topics: []string{"t"}}
}

func TestShareRefusesABadConfig(t *testing.T) {
	t.Parallel()
	with := func(opt kgo.Opt) func(*source.ShareConfig) {
		return func(c *source.ShareConfig) { c.Conn = append(c.Conn, opt) }
	}
	for want, spoil := range map[string]func(*source.ShareConfig){
		"Group is empty":           func(c *source.ShareConfig) { c.Group = "" },
		"Topics are empty":         func(c *source.ShareConfig) { c.Topics = nil },
		"group takes no pattern":   func(c *source.ShareConfig) { c.Topics = []string{"jobs.*"} },
		"cannot seek":              func(c *source.ShareConfig) { c.Start = source.At(time.Now()) },
		"KeepGroupSettings leaves": func(c *source.ShareConfig) { c.Start, c.KeepGroupSettings = source.Latest(), true },
		"DeliveryLimit is -1":      func(c *source.ShareConfig) { c.DeliveryLimit = -1 },
		"Clients are -1":           func(c *source.ShareConfig) { c.Clients = -1 },
		"PollSize is -1":           func(c *source.ShareConfig) { c.PollSize = -1 },
		"more than the Budget":     func(c *source.ShareConfig) { c.Clients, c.PollSize = 100, 5000 },
		"takes no pattern, so":     with(kgo.ConsumeRegex()),
		"the broker shares out":    with(kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{"t": {0: kgo.NewOffset()}})),
		"no offsets to seek":       with(kgo.ConsumeStartOffset(kgo.NewOffset().At(7))),
		"no transaction":           with(kgo.TransactionalID("id")),
		"ShareMaxRecords":          with(kgo.ShareMaxRecords(5)),
	} {
		config := validShare(t)
		spoil(&config)
		err := stream.ForEach(source.Share(config), succeed, stream.OnFailure(stream.Ignore(nil))).Run(t.Context())
		require.ErrorIs(t, err, stream.ErrConfig, want)
		require.ErrorContains(t, err, want)
	}
}

func TestShareRefusesAPipelineThatCannotKeepItsPromise(t *testing.T) {
	t.Parallel()
	records, skip := source.Share(validShare(t)), stream.OnFailure(stream.Ignore(nil))
	count := func(n int, _ *kgo.Record) (int, error) { return n + 1, nil }
	for _, c := range []struct {
		want string
		*stream.Pipeline
	}{
		{"give To an OnFailure policy", stream.ForEach(records, succeed)},
		{"has no offsets", stream.To(records, sink.ExactlyOnce("id", sink.Records("out")), skip)},
		{"has no offsets", stream.To(records, sink.AllOrNothing("id", sink.Records("out")), skip)},
		{"has no offsets", stream.To(stream.Take(records, 1), sink.AllOrNothing("id", sink.Records("out")), skip)},
		{"Reduce would hold them all", stream.To(stream.Reduce(stream.Take(records, 5), count), stream.Discard[int](), skip)},
		{"even PerEpoch state", stream.To(stream.Scan(records, count, stream.PerEpoch()), stream.Discard[int](), skip)},
	} {
		err := c.Run(t.Context())
		require.ErrorIs(t, err, stream.ErrConfig, c.want)
		require.ErrorContains(t, err, c.want)
	}
}

func TestShareNewGroupReadsTheCommittedRecordsAlreadyThere(t *testing.T) {
	q := newWorkQueue(t, longLock, 1, 1)
	q.Begin(kafkatest.Numbered(q.topic, 0, 1, 1)...)(kgo.TryAbort)
	q.Begin(kafkatest.Numbered(q.topic, 0, 1, 1)...)(kgo.TryCommit)
	in := q.inbox()
	in.Ack(1)
	require.Equal(t, []int64{0, 3}, in.Offsets(2))
}

func TestShareStartsAtTheEndIfTheOperatorOrTheUserChose(t *testing.T) {
	for name, choose := range map[string]func(*workQueue){
		"operator": func(q *workQueue) { q.SetGroup(q.Group, "share.auto.offset.reset=latest") },
		"user":     func(q *workQueue) { q.Start = source.Latest() },
	} {
		t.Run(name, func(t *testing.T) {
			q := newWorkQueue(t, longLock, 1, 3)
			choose(q)
			in := q.inbox()
			kafkatest.Eventually(t, "a new record comes", func() bool {
				q.Produce(kafkatest.Numbered(q.topic, 0, 1, 1)...)
				return in.Len() > 0
			})
			require.GreaterOrEqual(t, in.Offsets(1)[0], int64(3))
			require.Equal(t, "latest", q.GroupSettings(q.Group)["share.auto.offset.reset"])
			require.Equal(t, "read_committed", q.GroupSettings(q.Group)["share.isolation.level"])
		})
	}
}

func TestShareNamesTheSettingsThatACLsKeepItFromMaking(t *testing.T) {
	t.Parallel()
	c := kafkatest.Secured(t)
	q := workQueueOn(t, c.Cluster, c.ShareGroup(), c.Filled(1, 1))
	user, conn := c.User()
	c.Allow(user, kmsg.ACLOperationRead, q.topic, q.Group)
	q.ShareConfig.Conn, q.Recover = conn, atOnce
	err := q.start(1, fail).Wait()
	require.ErrorIs(t, err, kerr.GroupAuthorizationFailed)
	require.ErrorContains(t, err, "share.auto.offset.reset=earliest and share.isolation.level=read_committed")

	q.SetGroup(q.Group, "share.auto.offset.reset=earliest")
	q.KeepGroupSettings = true
	q.finish(q.start(1, fail))
	require.Equal(t, []int32{1, 2}, q.deliveries(0), "the limit cannot be read, so the lowest counts")
	require.Equal(t, 1, q.failures.Len())

	q.Produce(kafkatest.Numbered(q.topic, 0, 1, 1)...)
	q.KeepGroupSettings, q.DeliveryLimit = false, 3 // the group is no longer new
	q.finish(q.start(1, fail))
	require.Equal(t, []int32{1, 2, 3}, q.deliveries(1))
	require.Contains(t, q.log.String(), "cannot check or make the group's settings")
}

func TestShareRefusesAConsumerGroupsName(t *testing.T) {
	q := newWorkQueue(t, longLock, 1, 1)
	_, err := stream.Collect(q.Context(), source.Kafka(source.Config{Conn: q.Cluster.Conn(), Group: q.Group, Topics: q.Topics, UntilEnd: true}))
	require.NoError(t, err)
	require.ErrorContains(t, q.start(1, succeed).Wait(), "the name of a consumer group")
	require.NotContains(t, q.GroupSettings(q.Group), "share.auto.offset.reset")
}

func TestShareRefusesABrokerWithoutShareGroups(t *testing.T) {
	t.Parallel()
	c := kafkatest.Fake(t, kfake.MaxVersions(kversion.V3_9_0()))
	require.ErrorContains(t, workQueueOn(t, c, "g", c.Topic(1)).start(1, succeed).Wait(), "Kafka 4.2 or later")
}

func TestShareNamesATopicThatIsMissingOrDeleted(t *testing.T) {
	q := newWorkQueue(t, longLock, 1, 1)
	job := q.start(1, succeed)
	q.finish()
	_, err := q.Admin.DeleteTopic(context.Background(), q.topic)
	require.NoError(t, err)
	require.ErrorContains(t, job.Wait(), q.topic)
	require.ErrorContains(t, q.start(1, succeed).Wait(), q.topic+`" does not exist`)
}
