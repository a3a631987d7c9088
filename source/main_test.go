package source_test

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weir/weir/ack"
	"github.com/weir/weir/health"
	"github.com/weir/weir/internal/kafkatest"
	"github.com/weir/weir/source"
	"github.com/weir/weir/stream"
)

func TestMain(m *testing.M) { kafkatest.Main(m) }

// A scene is a topic and a group. The members that it starts have its Config as it is at that moment.
type scene struct {
	*kafkatest.Cluster
	source.Config
	t     *testing.T
	topic string
	// done lists the records that have been through work.
	done kafkatest.Journal[ack.Origin]
}

func newScene(t *testing.T, partitions int32, n int, conn ...kgo.Opt) *scene {
	c := kafkatest.New(t)
	return sceneOn(t, c, c.Filled(partitions, n), conn...)
}

func fakeScene(t *testing.T, partitions int32, n int, conn ...kgo.Opt) *scene {
	c := kafkatest.Fake(t)
	return sceneOn(t, c, c.Filled(partitions, n), conn...)
}

func sceneOn(t *testing.T, c *kafkatest.Cluster, topic string, conn ...kgo.Opt) *scene {
	return &scene{Cluster: c, t: t, topic: topic, Config: source.Config{
		Conn: c.Conn(conn...), Group: kafkatest.Name(), Topics: []string{topic}, CommitInterval: 20 * time.Millisecond,
	}}
}

// connect makes later members go through a new proxy.
func (s *scene) connect(conn ...kgo.Opt) *kafkatest.Proxy {
	proxy := s.Proxy()
	s.Config.Conn = proxy.Conn(conn...)
	return proxy
}

func (s *scene) records() stream.Stream[*kgo.Record] { return source.Kafka(s.Config) }

func (s *scene) inbox(opts ...stream.Option) *kafkatest.Inbox[*kgo.Record] {
	return kafkatest.Receive(s.t, s.records(), opts...)
}

func (s *scene) each(fn func(context.Context, *kgo.Record) error, opts ...stream.Option) *kafkatest.Job {
	return kafkatest.Start(s.t, stream.ForEach(s.records(), fn, opts...))
}

func (s *scene) byKey(workers int, fn func(context.Context, *kgo.Record) error, opts ...stream.Option) *kafkatest.Job {
	return kafkatest.Start(s.t, stream.To(s.records(), stream.EachByKey(workers, source.Key, fn), opts...))
}

func (s *scene) work(_ context.Context, r *kgo.Record) error {
	s.done.Add(ack.Origin{Topic: r.Topic, Partition: r.Partition, Offset: r.Offset})
	return nil
}

// slowWork is work that takes a while, unless it is cancelled.
func (s *scene) slowWork(d time.Duration) func(context.Context, *kgo.Record) error {
	return func(ctx context.Context, r *kgo.Record) error {
		select {
		case <-time.After(d):
			return s.work(ctx, r)
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// worked returns the offsets of a partition that have been through work, in that order.
func (s *scene) worked(partition int32) (offsets []int64) {
	for _, o := range s.done.All() {
		if o.Partition == partition {
			offsets = append(offsets, o.Offset)
		}
	}
	return offsets
}

func (s *scene) awaitWork(n int) {
	s.t.Helper()
	kafkatest.Eventually(s.t, "enough work is done", func() bool { return s.done.Len() >= n })
}

// requireOnce checks that every offset of the topic has been through work, and none twice.
func (s *scene) requireOnce() {
	s.t.Helper()
	for partition, end := range s.Ends(s.topic) {
		require.Equal(s.t, kafkatest.Span(0, end), slices.Sorted(slices.Values(s.worked(partition))), "partition %d", partition)
	}
}

// rest returns the offsets that a new member gets, up to the end.
func (s *scene) rest() (offsets []int64) {
	s.t.Helper()
	config := s.Config
	config.UntilEnd = true
	records, err := stream.Collect(s.Context(), source.Kafka(config))
	require.NoError(s.t, err)
	for _, r := range records {
		offsets = append(offsets, r.Offset)
	}
	return offsets
}

func (s *scene) fill(partition int32, n int) { s.Produce(s.numbered(partition, n)...) }

func (s *scene) numbered(partition int32, n int) []*kgo.Record {
	return kafkatest.Numbered(s.topic, partition, n, n)
}

func (s *scene) partition(number int32) source.Partition {
	return source.Partition{Topic: s.topic, Partition: number}
}

func (s *scene) committed() map[int32]int64 { return s.Committed(s.Group, s.topic) }

func (s *scene) awaitCommit(partition int32, offset int64) {
	s.t.Helper()
	s.AwaitCommit(s.Group, s.topic, partition, offset)
}

func (s *scene) awaitNoLag() {
	s.t.Helper()
	s.AwaitNoLag(s.Group, s.topic)
}

// position returns what the group has stored for partition 0.
func (s *scene) position() ack.Position {
	commit := s.Commits(s.Group, s.topic)[0]
	position, err := ack.ParsePosition(commit.At, commit.Metadata)
	require.NoError(s.t, err)
	return position
}

func (s *scene) awaitPosition(offset int64, done ...ack.Range) {
	s.t.Helper()
	kafkatest.Eventually(s.t, "the position is stored", func() bool { return s.position().Equal(ack.Position{Offset: offset, Done: done}) })
}

func (s *scene) store(offset int64, done ...ack.Range) {
	gaps, _ := ack.Position{Offset: offset, Done: done}.GapMap(4096)
	s.Commit(s.Group, s.topic, 0, offset, gaps)
}

func hang(ctx context.Context, _ *kgo.Record) error {
	<-ctx.Done()
	return ctx.Err()
}

// gate returns a call that waits until the gate is opened, or the call is cancelled, and then does next.
func gate(next func(context.Context, *kgo.Record) error) (call func(context.Context, *kgo.Record) error, open func()) {
	opened := make(chan struct{})
	return func(ctx context.Context, r *kgo.Record) error {
		select {
		case <-opened:
			return next(ctx, r)
		case <-ctx.Done():
			return ctx.Err()
		}
	}, func() { close(opened) }
}

func ready(s health.Snapshot) bool { return health.Ready(s) == nil }

func waitingFor(condition string) func(health.Snapshot) bool {
	return func(s health.Snapshot) bool {
		return slices.ContainsFunc(s.Conditions, func(c health.Condition) bool { return c.Name == condition })
	}
}
