package bench

import (
	"context"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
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
	delays := make([]time.Duration, n)
	var handled, failed atomic.Int64
	defer listen(c, topic, func(r *kgo.Record) {
		if i := binary.BigEndian.Uint32(r.Key); int(i) < n {
			delays[i] = time.Since(began) - time.Duration(binary.BigEndian.Uint64(r.Value))
		}
		handled.Add(1)
	})()
	producer := c.NewClient(kgo.ProducerLinger(0), kgo.RecordPartitioner(kgo.ManualPartitioner()))
	defer producer.Close()
	send := func(i int, partition int32) {
		r := &kgo.Record{Topic: topic, Partition: partition, Key: binary.BigEndian.AppendUint32(nil, uint32(i)), Value: make([]byte, 100)}
		binary.BigEndian.PutUint64(r.Value, uint64(time.Since(began)))
		producer.Produce(context.Background(), r, counting(&failed))
	}
	for partition := range partitions { // the consumer has then joined, and the broker has opened each log
		send(n, partition)
	}
	kafkatest.Eventually(b, "the first records are handled", func() bool { return handled.Load() == int64(partitions) })
	from := read()
	for i := range n {
		time.Sleep(time.Until(from.wall.Add(time.Duration(i) * time.Millisecond)))
		send(i, rand.Int32N(partitions))
	}
	kafkatest.Eventually(b, "all are handled", func() bool { return handled.Load() == int64(n)+int64(partitions) })
	require.Zero(b, failed.Load())
	return slices.Sorted(slices.Values(delays)), (read().cpu - from.cpu) / time.Duration(n)
}

type entrant struct {
	name   string
	listen listener
}

// compareTrickles runs the entrants in turns, and reports the medians of their rounds.
func compareTrickles(b *testing.B, partitions int32, entrants ...entrant) {
	c, n := cluster(b), max(scaled(2000), 100)
	samples := make([]map[string][]float64, len(entrants))
	for round := range *rounds {
		for i, e := range entrants {
			if round == 0 {
				samples[i] = map[string][]float64{}
			}
			delays, cpu := trickle(b, c, partitions, n, e.listen)
			for unit, d := range map[string]time.Duration{"ns/op": delays[n/2], "p99-ns": delays[n*99/100], "cpu-ns/op": cpu} {
				samples[i][unit] = append(samples[i][unit], float64(d))
			}
		}
	}
	for i, e := range entrants {
		report(b, e.name, samples[i])
	}
}

func BenchmarkTrickle(b *testing.B) {
	for _, partitions := range []int{1, 8, 1000} {
		b.Run(fmt.Sprint(partitions, "-partitions"), func(b *testing.B) {
			compareTrickles(b, int32(max(scaled(partitions), min(partitions, 8))),
				entrant{"franz-go", listenBare}, entrant{"weir", listenWeir(b, 1)}, entrant{"weir-64-workers", listenWeir(b, 64)})
		})
	}
}

// relayed listens with franz-go to a second topic, which relay fills.
func relayed(relay func(c *kafkatest.Cluster, from, to string) (stop func())) listener {
	return func(c *kafkatest.Cluster, from string, handle func(*kgo.Record)) func() {
		to := c.Topic(8)
		stopRelay, stopListening := relay(c, from, to), listenBare(c, to, handle)
		return func() { stopRelay(); stopListening() }
	}
}

// BenchmarkTrickleRelay times records through a topic sink. The bare producer does not linger either.
func BenchmarkTrickleRelay(b *testing.B) {
	compareTrickles(b, 8,
		entrant{"franz-go", relayed(func(c *kafkatest.Cluster, from, to string) func() {
			producer := c.NewClient(kgo.ProducerLinger(0))
			stop := listenBare(c, from, func(r *kgo.Record) {
				producer.Produce(b.Context(), &kgo.Record{Topic: to, Key: r.Key, Value: r.Value}, nil)
			})
			return func() { stop(); producer.Close() }
		})},
		entrant{"weir", relayed(func(c *kafkatest.Cluster, from, to string) func() {
			return kafkatest.Start(b, stream.To(endless(c, from), sink.Records(to))).Stop
		})})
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
