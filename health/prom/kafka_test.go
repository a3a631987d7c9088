package prom_test

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/plugin/kprom"

	"github.com/weir/weir/health/prom"
	"github.com/weir/weir/internal/kafkatest"
	"github.com/weir/weir/sink"
	"github.com/weir/weir/source"
	"github.com/weir/weir/stream"
)

// clientMetrics gives each client of a pipeline kprom's metrics.
func clientMetrics(registry prometheus.Registerer, pipeline string) func(client string) []kgo.Hook {
	return func(client string) []kgo.Hook {
		labelled := prometheus.WrapRegistererWith(prometheus.Labels{"pipeline": pipeline, "client": client}, registry)
		return []kgo.Hook{kprom.NewMetrics("kafka", kprom.Registerer(labelled))}
	}
}

func config(c *kafkatest.Cluster, topic string) source.Config {
	return source.Config{
		Conn: c.Conn(kgo.HeartbeatInterval(100 * time.Millisecond)), Group: kafkatest.Name(), Topics: []string{topic},
		CommitInterval: 20 * time.Millisecond,
	}
}

// await waits for a scrape with a line for each of the patterns.
func await(t *testing.T, r *prometheus.Registry, patterns ...string) {
	t.Helper()
	for _, pattern := range patterns {
		line := regexp.MustCompile("(?m)^" + pattern + "$")
		kafkatest.Eventually(t, pattern, func() bool { return line.MatchString(scrape(t, r)) })
	}
}

func TestTwoPipelinesBesideKprom(t *testing.T) {
	t.Parallel()
	c, r := kafkatest.New(t), prometheus.NewPedanticRegistry()
	topic, out := c.Filled(1, 10), sink.Records(c.Topic(1))
	for name, to := range map[string]stream.Sink[*kgo.Record]{"plain": out, "once": sink.ExactlyOnce(kafkatest.Name(), out)} {
		from := config(c, topic)
		from.Hooks = clientMetrics(r, name)
		checked := stream.Tap(source.Kafka(from), func(_ context.Context, r *kgo.Record) error {
			if r.Offset == 4 {
				return errors.New("bad")
			}
			return nil
		}, stream.Retry(stream.Backoff{Attempts: 3, Min: time.Millisecond}))
		p := stream.To(checked, to, stream.Name(name), stream.OnFailure(sink.DeadLetter(c.Topic(1))))
		r.MustRegister(prom.NewCollector(p))
		kafkatest.Start(t, p)
	}
	for _, name := range []string{"plain", "once"} {
		for _, pattern := range []string{
			`weir_stage_calls_total{pipeline="%s",stage="tap"} 12`, `weir_stage_retries_total{pipeline="%s",stage="tap"} 2`,
			`weir_dead_letters_total{pipeline="%s"} 1`, `weir_commits_total{pipeline="%s"} [1-9]\d*`,
			`weir_rebalances_total{pipeline="%s"} [1-9]`, `weir_partition_lag_offsets{partition="0",pipeline="%s",.*} 0`,
			`kafka_read_bytes_total{client="source",.*pipeline="%s"} [1-9].*`, `kafka_write_bytes_total{client="(sink:.*|transaction)",.*pipeline="%s"} [1-9].*`,
		} {
			await(t, r, fmt.Sprintf(pattern, name))
		}
	}
	await(t, r, `weir_transactions_total{outcome="committed",pipeline="once"} [1-9]\d*`, `weir_transactions_total{outcome="committed",pipeline="plain"} 0`)
}

func TestTheSeriesOfARevokedPartitionGoAway(t *testing.T) {
	t.Parallel()
	c := kafkatest.New(t)
	from := config(c, c.Filled(2, 1))
	member := func() *kafkatest.Job {
		return kafkatest.Start(t, stream.To(source.Kafka(from), stream.Discard[*kgo.Record]()))
	}
	first := member()
	r := registry(t, first)
	lags := func() int { return strings.Count(scrape(t, r), "\nweir_partition_lag_offsets{") }
	first.AwaitPartitions(2)
	require.Equal(t, 2, lags())
	member().AwaitPartitions(1)
	kafkatest.Eventually(t, "one series is left", func() bool { return lags() == 1 })
	first.Stop()
	require.NotContains(t, scrape(t, r), "weir_partition_")
}

func TestAFailedCommitIsCounted(t *testing.T) {
	t.Parallel()
	c := kafkatest.Fake(t)
	c.Fake.ControlKey(kmsg.OffsetCommit.Int16(), func(req kmsg.Request) (kmsg.Response, error, bool) {
		resp := req.ResponseKind().(*kmsg.OffsetCommitResponse)
		for _, topic := range req.(*kmsg.OffsetCommitRequest).Topics {
			resp.Topics = append(resp.Topics, kmsg.OffsetCommitResponseTopic{
				Topic: topic.Topic, TopicID: topic.TopicID,
				Partitions: []kmsg.OffsetCommitResponseTopicPartition{{ErrorCode: kerr.UnknownServerError.Code}},
			})
		}
		return resp, nil, true
	})
	job := kafkatest.Start(t, stream.To(source.Kafka(config(c, c.Filled(1, 1))), stream.Discard[*kgo.Record]()))
	await(t, registry(t, job), `weir_commits_total{.*} [1-9]`, `weir_commit_failures_total{.*} 1`)
}

func TestAnAbortedTransactionIsCountedOnce(t *testing.T) {
	t.Parallel()
	c := kafkatest.New(t)
	records := stream.Tap(stream.FromSlice([]*kgo.Record{{}}), func(ctx context.Context, _ *kgo.Record) error { return sink.SetRollbackOnly(ctx) })
	p := stream.To(records, sink.AllOrNothing(kafkatest.Name(), sink.Records(c.Topic(1)), sink.Conn(c.Conn()...)))
	require.ErrorIs(t, p.Run(t.Context()), sink.ErrRolledBack)
	await(t, registry(t, p), `weir_transactions_total{outcome="aborted",.*} 1`, `weir_transactions_total{outcome="committed",.*} 0`)
}
