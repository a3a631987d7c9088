package bench

import (
	"context"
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

func (in input) onceBare() contender { return in.transactBare(commitEvery) }

// transactBare is the usual franz-go loop: it polls and produces for an interval, then ends the transaction.
func (in input) transactBare(interval time.Duration) contender {
	return in.writing("franz-go", func(m *meter, group, to string) {
		ctx, t := context.Background(), in.tally(m)
		session, err := kgo.NewGroupTransactSession(in.seeds(kgo.ConsumerGroup(group), kgo.ConsumeTopics(in.topic),
			kgo.TransactionalID(group), kgo.FetchIsolationLevel(kgo.ReadCommitted()), kgo.MetadataMinAge(100*time.Millisecond),
			kgo.ProducerBatchMaxBytes(2<<20), kgo.WithHooks(firstFetch{}))...)
		require.NoError(in.b, err)
		defer session.Close()
		var failed atomic.Int64
		confirm := counting(&failed)
		for t.seen < t.n {
			require.NoError(in.b, session.Begin())
			for began := time.Now(); t.seen < t.n && time.Since(began) < interval; {
				fetches := session.PollFetches(ctx)
				require.NoError(in.b, fetches.Err())
				fetches.EachRecord(func(r *kgo.Record) {
					t.add(r.Value)
					session.Produce(ctx, &kgo.Record{Topic: to, Key: r.Key, Value: r.Value, Headers: r.Headers}, confirm)
				})
			}
			committed, err := session.End(ctx, kgo.TryCommit)
			require.NoError(in.b, err)
			require.True(in.b, committed)
		}
		m.stop()
		require.Zero(in.b, failed.Load())
		in.check(t)
	})
}

func once(s stream.Sink[*kgo.Record]) stream.Sink[*kgo.Record] {
	return sink.ExactlyOnce(kafkatest.Name(), s)
}

func BenchmarkExactlyOnce(b *testing.B) {
	in := fill(b, cluster(b), usual(4_000_000))
	compare(b, in.records, 0, in.onceBare(), in.relayWeir("weir", once), in.relayWeir("weir-4x-budget", once, stream.Budget(400_000, 256<<20)))
}

func BenchmarkExactlyOnceKeyedSlow(b *testing.B) {
	in := fill(b, cluster(b), usual(300_000))
	compare(b, in.records, in.ideal(), in.writing("weir", func(m *meter, group, to string) {
		c := &calls{meter: m, n: int64(in.records), work: slowCall}
		records := stream.MapByKey(in.source(group), slowWorkers, source.Key, func(ctx context.Context, r *kgo.Record) (*kgo.Record, error) {
			return r, c.do(ctx, r)
		})
		in.run(stream.To(records, once(sink.Records(to))))
		m.stop()
		require.Equal(b, c.n, c.done.Load())
	}))
}
