package resume_test

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weir/weir/health"
	"github.com/weir/weir/internal/kafkatest"
	"github.com/weir/weir/resume"
	"github.com/weir/weir/source"
	"github.com/weir/weir/stream"
)

func TestMain(m *testing.M) {
	slog.SetLogLoggerLevel(slog.LevelError)
	kafkatest.Main(m)
}

// A scene is an input topic, a resume topic and a consumer named "job". The runs that it starts have its Config as it
// is at that moment.
type scene struct {
	*kafkatest.Cluster
	source.Config
	t           *testing.T
	topic, kept string
}

func newScene(t *testing.T, partitions int32, n int) *scene {
	c := kafkatest.New(t)
	return sceneOn(t, c, c.Filled(partitions, n), compacted(c, 1))
}

func compacted(c *kafkatest.Cluster, partitions int32) string {
	return c.Topic(partitions, "cleanup.policy=compact")
}

func sceneOn(t *testing.T, c *kafkatest.Cluster, topic, kept string) *scene {
	return &scene{Cluster: c, t: t, topic: topic, kept: kept, Config: source.Config{
		Conn: c.Conn(), Name: "job", Store: resume.Topic(kept), Topics: []string{topic}, CommitInterval: 20 * time.Millisecond,
	}}
}

// missing returns the name of a topic that the test is to create.
func missing(t *testing.T, c *kafkatest.Cluster) string {
	name := kafkatest.Name()
	t.Cleanup(func() { _, _ = c.Admin.DeleteTopics(c.Context(), name) })
	return name
}

// inGroup makes later runs members of a group.
func (s *scene) inGroup(conn ...kgo.Opt) {
	s.Name, s.Group, s.Config.Conn = "", kafkatest.Name(), s.Cluster.Conn(conn...)
}

func (s *scene) inbox() *kafkatest.Inbox[*kgo.Record] {
	return kafkatest.Receive(s.t, source.Kafka(s.Config))
}

func (s *scene) discard() *kafkatest.Job {
	return kafkatest.Start(s.t, stream.To(source.Kafka(s.Config), stream.Discard[*kgo.Record]()))
}

func (s *scene) finite() stream.Stream[*kgo.Record] {
	config := s.Config
	config.UntilEnd = true
	return source.Kafka(config)
}

// rest returns the offsets that a new run gets up to the end, by partition.
func (s *scene) rest() map[int32][]int64 {
	s.t.Helper()
	records, err := stream.Collect(s.Context(), s.finite())
	require.NoError(s.t, err)
	offsets := map[int32][]int64{}
	for _, r := range records {
		offsets[r.Partition] = append(offsets[r.Partition], r.Offset)
	}
	return offsets
}

func (s *scene) fill(partition int32, n int) {
	s.Produce(kafkatest.Numbered(s.topic, partition, n, n)...)
}

func (s *scene) key(partition int32) string {
	return fmt.Sprintf("%s%s/%s/%d", s.Name, s.Group, s.topic, partition)
}

// record returns a position as an operator would write it.
func (s *scene) record(partition int32, offset int) *kgo.Record {
	return &kgo.Record{Topic: s.kept, Key: []byte(s.key(partition)), Value: fmt.Appendf(nil, `{"v":1,"offset":%d}`, offset)}
}

// stored reads a partition's offset with a plain client. It is -1 if there is none.
func (s *scene) stored(partition int32) int64 {
	position := resume.Position{Offset: -1}
	for _, r := range s.Read(s.kept) {
		if string(r.Key) == s.key(partition) && r.Value != nil {
			require.NoError(s.t, json.Unmarshal(r.Value, &position))
		}
	}
	return position.Offset
}

func (s *scene) open(consumer resume.Consumer) resume.Session {
	consumer.Conn = s.Config.Conn
	session, err := s.Store.Open(s.Context(), consumer)
	require.NoError(s.t, err)
	s.t.Cleanup(func() { require.NoError(s.t, session.Close(context.Background())) })
	return session
}

func committed(sum int64) func(health.Snapshot) bool {
	return func(s health.Snapshot) bool {
		left := sum
		for _, p := range s.Partitions {
			left -= max(p.Committed, 0)
		}
		return left == 0
	}
}

func waitingFor(condition string) func(health.Snapshot) bool {
	return func(s health.Snapshot) bool {
		return slices.ContainsFunc(s.Conditions, func(c health.Condition) bool { return c.Name == condition })
	}
}

func ready(s health.Snapshot) bool { return health.Ready(s) == nil }

type offsets = map[int32][]int64

var span = kafkatest.Span
