package bench

import (
	"context"
	"encoding/binary"
	"fmt"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weir/weir/internal/kafkatest"
	"github.com/weir/weir/sink"
	"github.com/weir/weir/source"
	"github.com/weir/weir/stream"
)

// A listener consumes a topic until the function that it returns is called.
type listener func(c *kafkatest.Cluster, topic string, handle func(*kgo.Record)) (stop func())

func listenBare(c *kafkatest.Cluster, topic string, handle func(*kgo.Record)) func() {
	client, done := c.NewClient(kgo.ConsumerGroup(kafkatest.Name()), kgo.ConsumeTopics(topic), kgo.HeartbeatInterval(3*time.Second)), make(chan struct{})
	go func() {
		defer close(done)
		for fetches := (kgo.Fetches{}); !fetches.IsClientClosed(); fetches = client.PollFetches(context.Background()) {
			fetches.EachRecord(handle)
		}
	}()
	return func() { client.Close(); <-done }
}

func endless(c *kafkatest.Cluster, topic string) stream.Stream[*kgo.Record] {
	return source.Kafka(source.Config{Conn: []kgo.Opt{kgo.SeedBrokers(c.Addrs...)}, Group: kafkatest.Name(), Topics: []string{topic}})
}

func listenWeir(b *testing.B, workers int) listener {
	return func(c *kafkatest.Cluster, topic string, handle func(*kgo.Record)) func() {
		fn := func(_ context.Context, r *kgo.Record) error { handle(r); return nil }
		to := stream.Each(fn)
		if workers > 1 {
			to = stream.EachByKey(workers, source.Key, fn)
		}
		return kafkatest.Start(b, stream.To(endless(c, topic), to)).Stop
	}
}

// trickle writes 1,000 records a second, and returns the time that each took from the call to Produce to its handler,
// sorted, and the process's CPU for each, the producer's included.
func trickle(b *testing.B, c *kafkatest.Cluster, partitions int32, n int, listen listener) ([]time.Duration, time.Duration) {
	topic, began := c.Topic(partitions), time.Now()
	delays := make([]time.Duration, n+1)
	var handled, failed atomic.Int64
	defer listen(c, topic, func(r *kgo.Record) {
		delays[binary.BigEndian.Uint32(r.Key)] = time.Since(began) - time.Duration(binary.BigEndian.Uint64(r.Value))
		handled.Add(1)
	})()
	producer := c.NewClient(kgo.ProducerLinger(0))
	defer producer.Close()
	send := func(i int) {
		r := &kgo.Record{Topic: topic, Key: binary.BigEndian.AppendUint32(nil, uint32(i)), Value: make([]byte, 100)}
		binary.BigEndian.PutUint64(r.Value, uint64(time.Since(began)))
		producer.Produce(context.Background(), r, counting(&failed))
	}
	send(n) // to know that the consumer has joined
	kafkatest.Eventually(b, "the first record is handled", func() bool { return handled.Load() == 1 })
	from := read()
	for i := range n {
		time.Sleep(time.Until(from.wall.Add(time.Duration(i) * time.Millisecond)))
		send(i)
	}
	kafkatest.Eventually(b, "all are handled", func() bool { return handled.Load() == int64(n)+1 })
	require.Zero(b, failed.Load())
	return slices.Sorted(slices.Values(delays[:n])), (read().cpu - from.cpu) / time.Duration(n)
}

func BenchmarkTrickle(b *testing.B) {
	for _, partitions := range []int32{1, 8, 1000} {
		b.Run(fmt.Sprint(partitions, "-partitions"), func(b *testing.B) {
			c, n := cluster(b), max(scaled(3000), 100)
			names, listeners := []string{"franz-go", "weir", "weir-64-workers"}, []listener{listenBare, listenWeir(b, 1), listenWeir(b, 64)}
			samples := []map[string][]float64{{}, {}, {}}
			for range *rounds {
				for i, listen := range listeners {
					delays, cpu := trickle(b, c, max(int32(scaled(int(partitions))), min(partitions, 8)), n, listen)
					for unit, d := range map[string]time.Duration{"ns/op": delays[n/2], "p99-ns": delays[n*99/100], "cpu-ns/op": cpu} {
						samples[i][unit] = append(samples[i][unit], float64(d))
					}
				}
			}
			for i, name := range names {
				report(b, name, samples[i])
			}
		})
	}
}

// BenchmarkIdle has a whole pipeline, with 64 workers and a sink, wait on an empty topic.
func BenchmarkIdle(b *testing.B) {
	c := cluster(b)
	from, to := c.Topic(8), c.Topic(8)
	for name, wrap := range map[string]func(stream.Sink[*kgo.Record]) stream.Sink[*kgo.Record]{"at-least-once": plain, "exactly-once": once} {
		records := stream.MapByKey(endless(c, from), 64, source.Key, func(_ context.Context, r *kgo.Record) (*kgo.Record, error) { return r, nil })
		job := kafkatest.Start(b, stream.To(records, wrap(sink.Records(to))))
		job.AwaitPartitions(8)
		before := read()
		time.Sleep(time.Duration(scaled(10_000)) * time.Millisecond)
		after := read()
		job.Stop()
		wall := float64(after.wall.Sub(before.wall))
		report(b, name, map[string][]float64{"ns/op": {wall}, "%-of-a-core": {100 * float64(after.cpu-before.cpu) / wall}})
	}
}
