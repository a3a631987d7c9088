package bench

import (
	"context"
	"math"
	"math/rand/v2"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weir/weir/internal/kafkatest"
	"github.com/weir/weir/resume"
	"github.com/weir/weir/sink"
	"github.com/weir/weir/source"
	"github.com/weir/weir/stream"
)

const commitEvery = 100 * time.Millisecond

// tally is the trivial handler. It reads each record, as any real one would.
type tally struct {
	meter          *meter
	n, seen, bytes int
}

func (t *tally) add(value []byte) {
	t.seen++
	t.bytes += len(value)
	t.meter.count(t.seen, t.n)
}

func (in input) tally(m *meter) *tally { return &tally{meter: m, n: in.records} }

func (in input) check(t *tally) { require.Equal(in.b, in.records*in.size, t.bytes) }

func (in input) source(group string) stream.Stream[*kgo.Record] {
	return source.Kafka(source.Config{
		Conn: in.seeds(), Hooks: hooks, Group: group, Topics: []string{in.topic}, CommitInterval: commitEvery, UntilEnd: true,
	})
}

func (in input) run(p *stream.Pipeline) { require.NoError(in.b, p.Run(context.Background())) }

// bare polls and commits with franz-go alone, and has no safety: it commits what was polled, not what is done.
func (in input) bare(m *meter, group string, each func(*kgo.Client, *kgo.Record)) {
	ctx, t := context.Background(), in.tally(m)
	client, err := kgo.NewClient(in.seeds(kgo.ConsumerGroup(group), kgo.ConsumeTopics(in.topic), kgo.AutoCommitInterval(commitEvery),
		kgo.ProducerBatchMaxBytes(2<<20), kgo.WithHooks(firstFetch{}))...)
	require.NoError(in.b, err)
	defer client.Close()
	for t.seen < t.n {
		fetches := client.PollFetches(ctx)
		require.NoError(in.b, fetches.Err())
		fetches.EachRecord(func(r *kgo.Record) {
			if t.add(r.Value); each != nil {
				each(client, r)
			}
		})
	}
	if each != nil {
		require.NoError(in.b, client.Flush(ctx))
		m.stop()
	}
	require.NoError(in.b, client.CommitUncommittedOffsets(ctx))
	in.check(t)
}

func (in input) consumeBare() contender {
	return in.checked("franz-go", func(m *meter, group string) { in.bare(m, group, nil) })
}

func (in input) consumeWeir() contender {
	return in.checked("weir", func(m *meter, group string) {
		t := in.tally(m)
		in.run(stream.ForEach(in.source(group), func(_ context.Context, r *kgo.Record) error { t.add(r.Value); return nil }))
		in.check(t)
	})
}

// consumeNamed reads with no group, and keeps its positions in a topic.
func (in input) consumeNamed() contender {
	return contender{"weir-named", func(m *meter) {
		t := in.tally(m)
		onlySource := func(client string) []kgo.Hook {
			if client != "source" { // the store fetches too, before the source can
				return nil
			}
			return hooks(client)
		}
		records := source.Kafka(source.Config{
			Conn: in.seeds(), Hooks: onlySource, Name: "bench", Store: resume.Topic(kafkatest.Name()), Topics: []string{in.topic},
			CommitInterval: commitEvery, UntilEnd: true,
		})
		in.run(stream.ForEach(records, func(_ context.Context, r *kgo.Record) error { t.add(r.Value); return nil }))
		in.check(t)
	}}
}

func BenchmarkConsume(b *testing.B) {
	in := fill(b, cluster(b), usual(10_000_000))
	compare(b, in.records, 0, in.consumeBare(), in.consumeWeir())
}

// BenchmarkConsumePeers has a smaller input, which the slowest peer gets through in seconds.
func BenchmarkConsumePeers(b *testing.B) {
	in := fill(b, cluster(b), usual(2_000_000))
	compare(b, in.records, 0, in.consumeWeir(), in.consumeSarama(), in.consumeKafkaGo(), in.consumeWatermill())
}

func (in input) relayBare() contender { return in.rewriteBare(nil) }

// relayWeir is timed until Run returns, so its last commit and its leaving the group count against it.
func (in input) relayWeir(name string, wrap func(stream.Sink[*kgo.Record]) stream.Sink[*kgo.Record], opts ...stream.Option) contender {
	return in.writing(name, func(m *meter, group, to string) {
		t := in.tally(m)
		records := stream.Map(in.source(group), func(_ context.Context, r *kgo.Record) (*kgo.Record, error) { t.add(r.Value); return r, nil })
		in.run(stream.To(records, wrap(sink.Records(to)), opts...))
		m.stop()
		in.check(t)
	})
}

func plain(s stream.Sink[*kgo.Record]) stream.Sink[*kgo.Record] { return s }

func BenchmarkRelay(b *testing.B) {
	in := fill(b, cluster(b), usual(4_000_000))
	compare(b, in.records, 0, in.relayBare(), in.relayWeir("weir", plain))
}

// calls is the handler of concurrent contenders.
type calls struct {
	meter       *meter
	n           int64
	work        time.Duration
	begun, done atomic.Int64
}

func (c *calls) do(context.Context, *kgo.Record) error {
	if c.begun.Load() == 0 && c.begun.Add(1) == 1 {
		c.meter.start()
	}
	if c.work > 0 {
		time.Sleep(c.work)
	}
	if c.done.Add(1) == c.n {
		c.meter.stop()
	}
	return nil
}

func (in input) keyedWeir(name string, workers int, work time.Duration) contender {
	return in.checked(name, func(m *meter, group string) {
		c := &calls{meter: m, n: int64(in.records), work: work}
		in.run(stream.To(in.source(group), stream.EachByKey(workers, source.Key, c.do)))
		require.Equal(in.b, c.n, c.done.Load())
	})
}

func BenchmarkKeyedTrivial(b *testing.B) {
	in := fill(b, cluster(b), usual(4_000_000))
	compare(b, in.records, 0, in.consumeBare(), in.keyedWeir("weir", 64, 0))
}

// zipf draws one of 10,000 keys, the k-th as often as 1/sqrt(k): the sum of those up to k is close to 2*sqrt(k+0.5)-1.46.
func zipf(r *rand.Rand) int { return int(math.Pow((r.Float64()*198.5+1.46)/2, 2) + 0.5) }

const (
	slowWorkers = 1000
	slowCall    = 10 * time.Millisecond
)

func (in input) ideal() time.Duration {
	return slowCall * time.Duration(max(in.records/slowWorkers, in.hottest))
}

func BenchmarkKeyedSlow(b *testing.B) {
	skewed := usual(80_000)
	skewed.key = zipf
	for name, s := range map[string]shape{"uniform": usual(300_000), "zipf": skewed} {
		b.Run(name, func(b *testing.B) {
			in := fill(b, cluster(b), s)
			compare(b, in.records, in.ideal(), in.keyedWeir("weir", slowWorkers, slowCall), in.keyedByHash(slowWorkers, slowCall))
		})
	}
}
