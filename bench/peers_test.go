package bench

import (
	"context"
	"hash/maphash"
	"sync"
	"time"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill"
	watermillkafka "github.com/ThreeDotsLabs/watermill-kafka/v3/pkg/kafka"
	kafkago "github.com/segmentio/kafka-go"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"
)

// saramaConfig is Sarama's defaults, but for reading from the start, the common interval, and fetches as large as franz-go's.
func saramaConfig() *sarama.Config {
	config := sarama.NewConfig()
	config.Version = sarama.V3_6_0_0
	config.Consumer.Offsets.Initial = sarama.OffsetOldest
	config.Consumer.Offsets.AutoCommit.Interval = commitEvery
	config.Consumer.Fetch.Default = 1 << 20
	config.ChannelBufferSize = 4096
	return config
}

// saramaHandler marks each record, and touches what its goroutines share only at the end of a partition.
type saramaHandler struct {
	in     input
	ends   map[int32]int64
	meter  *meter
	cancel context.CancelFunc

	mu          sync.Mutex
	seen, bytes int
}

func (*saramaHandler) Setup(sarama.ConsumerGroupSession) error   { return nil }
func (*saramaHandler) Cleanup(sarama.ConsumerGroupSession) error { return nil }

func (h *saramaHandler) ConsumeClaim(session sarama.ConsumerGroupSession, claim sarama.ConsumerGroupClaim) error {
	seen, bytes, end := 0, 0, h.ends[claim.Partition()]
	for m := range claim.Messages() {
		if seen == 0 {
			h.meter.start()
		}
		seen, bytes = seen+1, bytes+len(m.Value)
		if session.MarkMessage(m, ""); m.Offset+1 == end {
			h.finish(seen, bytes)
		}
	}
	return nil
}

func (h *saramaHandler) finish(seen, bytes int) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.seen, h.bytes = h.seen+seen, h.bytes+bytes; h.seen == h.in.records {
		h.meter.stop()
		h.cancel()
	}
}

func (in input) consumeSarama() contender {
	return in.checked("sarama", func(m *meter, group string) {
		consumer, err := sarama.NewConsumerGroup(in.Addrs, group, saramaConfig())
		require.NoError(in.b, err)
		ctx, cancel := context.WithCancel(context.Background())
		defer cancel()
		h := &saramaHandler{in: in, ends: in.Ends(in.topic), meter: m, cancel: cancel}
		require.NoError(in.b, consumer.Consume(ctx, []string{in.topic}, h))
		require.NoError(in.b, consumer.Close())
		in.check(&tally{bytes: h.bytes})
	})
}

func (in input) consumeKafkaGo() contender {
	return in.checked("kafka-go", func(m *meter, group string) {
		reader := kafkago.NewReader(kafkago.ReaderConfig{
			Brokers: in.Addrs, GroupID: group, Topic: in.topic, CommitInterval: commitEvery, QueueCapacity: 4096, MaxWait: commitEvery,
		})
		t := in.tally(m)
		for t.seen < t.n {
			message, err := reader.ReadMessage(context.Background())
			if err != nil {
				in.b.Fatal(err)
			}
			t.add(message.Value)
		}
		in.AwaitNoLag(group, in.topic)
		require.NoError(in.b, reader.Close())
		in.check(t)
	})
}

func (in input) consumeWatermill() contender {
	return in.checked("watermill", func(m *meter, group string) {
		subscriber, err := watermillkafka.NewSubscriber(watermillkafka.SubscriberConfig{
			Brokers: in.Addrs, ConsumerGroup: group, Unmarshaler: watermillkafka.DefaultMarshaler{}, OverwriteSaramaConfig: saramaConfig(),
		}, watermill.NopLogger{})
		require.NoError(in.b, err)
		messages, err := subscriber.Subscribe(context.Background(), in.topic)
		require.NoError(in.b, err)
		t := in.tally(m)
		for t.seen < t.n {
			message := <-messages
			t.add(message.Payload)
			message.Ack()
		}
		in.AwaitNoLag(group, in.topic)
		require.NoError(in.b, subscriber.Close())
		in.check(t)
	})
}

// keyedByHash is the usual hand-written way to keep key order: each key belongs to one worker, and their channels
// hold as much as Weir's budget. Like the bare loop, it commits what was polled.
func (in input) keyedByHash(workers int, work time.Duration) contender {
	return in.checked("hash-sharded", func(m *meter, group string) {
		c, seed := &calls{meter: m, n: int64(in.records), work: work}, maphash.MakeSeed()
		var crew sync.WaitGroup
		lanes := make([]chan *kgo.Record, workers)
		for i := range lanes {
			lanes[i] = make(chan *kgo.Record, 100_000/workers)
			crew.Go(func() {
				for r := range lanes[i] {
					_ = c.do(context.Background(), r)
				}
			})
		}
		in.bare(new(meter), group, func(_ *kgo.Client, r *kgo.Record) { lanes[maphash.Bytes(seed, r.Key)%uint64(workers)] <- r })
		for _, lane := range lanes {
			close(lane)
		}
		crew.Wait()
		require.Equal(in.b, c.n, c.done.Load())
	})
}
