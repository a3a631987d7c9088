package source_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weir/weir/ack"
	"github.com/weir/weir/health"
	"github.com/weir/weir/internal/kafkatest"
	"github.com/weir/weir/source"
	"github.com/weir/weir/stream"
)

func TestPartitionBehindAnEndlessRetryIsPausedAndTheOthersFlow(t *testing.T) {
	t.Parallel()
	s := newScene(t, 3, 0)
	s.Produce(kafkatest.Numbered(s.topic, 0, 5000, 1)...)
	var healed atomic.Bool
	job := kafkatest.Start(t, stream.To(s.records(), stream.EachByKey(8, source.Key, func(ctx context.Context, r *kgo.Record) error {
		if r.Partition == 0 && !healed.Load() {
			return errors.New("down")
		}
		return s.work(ctx, r)
	}, stream.Retry(stream.Backoff{Attempts: 1 << 30, Max: 10 * time.Millisecond})), stream.Budget(200, 1<<20)))
	job.Await("the partition is paused", func(s health.Snapshot) bool { return len(s.Partitions) == 3 && s.Partitions[0].Paused })
	s.fill(1, 1000)
	s.fill(2, 1000)
	job.Await("the others finish", func(state health.Snapshot) bool {
		require.LessOrEqual(t, state.InFlight, 200)
		return s.done.Len() == 2000
	})
	healed.Store(true)
	s.awaitNoLag()
	s.requireOnce()
}

func TestBatchEmitsEarlyRatherThanExhaustTheBudget(t *testing.T) {
	t.Parallel()
	s := newScene(t, 2, 500)
	batches := stream.Batch(stream.Tap(s.records(), s.work), 10_000, time.Hour)
	kafkatest.Start(t, stream.To(batches, stream.Discard[[]*kgo.Record](), stream.Budget(100, 1<<20)))
	s.awaitWork(1000)
}

func TestLoneRecordDoesNotWaitForCompanyOrASlowNeighbour(t *testing.T) {
	t.Parallel()
	s := newScene(t, 1, 1)
	s.byKey(2, func(ctx context.Context, r *kgo.Record) error {
		if r.Offset == 0 {
			return hang(ctx, r)
		}
		return s.work(ctx, r)
	})
	for n := 1; n <= 3; n++ {
		s.Produce(&kgo.Record{Topic: s.topic})
		s.awaitWork(n)
	}
	s.awaitPosition(0, ack.Range{From: 1, To: 4})
}

const bulkSize = 10 << 10

// bulk writes records of bulkSize zeros to partition 0. Every hundredth has the key "hung".
func (s *scene) bulk(n int) {
	client := s.NewClient(kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerBatchCompression(kgo.ZstdCompression()))
	records, value := s.numbered(0, n), make([]byte, bulkSize)
	for i, r := range records {
		if r.Value = value; i%100 == 0 {
			r.Key = []byte("hung")
		}
	}
	require.NoError(s.t, client.ProduceSync(s.Context(), records...).FirstErr())
}

func liveHeap() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC() // the second empties the pools
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

// Not parallel, since it measures the heap.
func TestStragglersDoNotPinTheirFetches(t *testing.T) {
	const n, budget = 10_000, 8 << 20
	s := newScene(t, 1, 0)
	s.bulk(n)
	// The second member skips all but the stragglers, which the first has left in its gap map.
	for range 2 {
		before := liveHeap()
		job := s.byKey(4, func(ctx context.Context, r *kgo.Record) error {
			if source.Key(r) == "hung" {
				return hang(ctx, r)
			}
			return nil
		}, stream.Budget(100_000, budget), stream.Drain(0))
		job.Await("only stragglers are left", func(s health.Snapshot) bool {
			return s.InFlight == n/100 && s.Partitions[0].DoneAhead == n-n/100
		})
		require.Less(t, liveHeap()-before, int64(4*budget))
		job.Stop()
	}
}

// decoded is a hook that counts the bytes decompressed.
type decoded struct{ atomic.Int64 }

func (d *decoded) OnFetchBatchRead(_ kgo.BrokerMetadata, _ string, _ int32, m kgo.FetchBatchMetrics) {
	d.Add(int64(m.UncompressedBytes))
}

func TestFetchesOfCompressibleDataStaySmall(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		plain int // records that do not compress, and come first
		most  int64
	}{"from the start": {0, 4 << 20}, "all of a sudden": {500, 12 << 20}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := kafkatest.Fake(t, kfake.NumBrokers(3))
			s := sceneOn(t, c, c.Topic(3))
			plain := s.numbered(0, test.plain)
			for _, r := range plain {
				r.Value = make([]byte, bulkSize) // the cluster's own client does not compress
			}
			s.Produce(plain...)
			s.bulk(6000)
			var total decoded
			s.Hooks = func(string) []kgo.Hook { return []kgo.Hook{&total} }
			s.each(func(ctx context.Context, r *kgo.Record) error {
				// The first fetch has nothing to go by.
				if ahead := total.Load() - r.Offset*bulkSize; ahead > test.most && r.Offset > 1000 {
					return fmt.Errorf("%d bytes are decompressed ahead", ahead)
				}
				return s.work(ctx, r)
			}, stream.Budget(100_000, 16<<20)).Await("all is read", func(health.Snapshot) bool { return s.done.Len() == 6000+test.plain })
		})
	}
}

func TestFetchLimitFollowsTheCompressionRatio(t *testing.T) {
	t.Parallel()
	s := fakeScene(t, 1, 0)
	var limit atomic.Int32
	s.Fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Fetch}, Observe: true, Count: -1, When: func(r kmsg.Request) bool {
		limit.Store(r.(*kmsg.FetchRequest).MaxBytes)
		return true
	}})
	s.Produce(&kgo.Record{Topic: s.topic, Value: make([]byte, 500_000)})
	job := s.each(s.work)
	job.Await("fetches of plain data have grown", func(health.Snapshot) bool { return limit.Load() > 1<<20 })
	s.bulk(100)
	job.Await("fetches of compressible data have shrunk", func(health.Snapshot) bool { return limit.Load() < 100<<10 })
}
