//go:build linux

package chaos

import (
	"context"
	"errors"
	"flag"
	"log/slog"
	"math/rand/v2"
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weir/weir/internal/kafkatest"
	"github.com/weir/weir/sink"
	"github.com/weir/weir/source"
	"github.com/weir/weir/stream"
)

var soak = flag.Duration("soak", 0, "how long the soak test runs; 0 skips it")

// soaker returns a member that uses much of the library: keyed calls that sometimes fail, fan-out, batches, dead letters.
func (r *round) soaker(group string, once bool, protocol kgo.Opt) *stream.Pipeline {
	records := source.Kafka(source.Config{Conn: r.Conn(protocol), Group: group, Topics: []string{r.from}})
	records = stream.MapByKey(records, 64, source.Key, func(_ context.Context, record *kgo.Record) (*kgo.Record, error) {
		if time.Sleep(time.Millisecond); rand.IntN(20) == 0 {
			return nil, errors.New("flaky")
		}
		return record, nil
	}, stream.Retry(stream.Backoff{Attempts: 2, Max: 10 * time.Millisecond}))
	records = stream.FlatMap(records, func(_ context.Context, record *kgo.Record) ([]*kgo.Record, error) {
		return []*kgo.Record{record, record}, nil
	})
	to := sink.Records(r.to)
	if once {
		to = sink.ExactlyOnce(kafkatest.Name(), to)
	}
	return stream.To(stream.Flatten(stream.Batch(records, batchSize, 50*time.Millisecond)), to,
		stream.OnFailure(sink.DeadLetter(r.from+".dlq")), stream.Logger(slog.New(slog.DiscardHandler)))
}

// Two members stay throughout, one in each mode and protocol, while others keep joining and leaving their groups.
func TestHeapAndGoroutinesStayFlat(t *testing.T) {
	if *soak == 0 {
		t.Skip("needs Apache Kafka, and takes as long as it is told: go test ./internal/chaos -run Flat -soak 20m -timeout 30m")
	}
	k := kafkatest.Real(t)
	r := &round{Cluster: k, t: t, from: k.Topic(4), to: k.Topic(4)}
	k.NamedTopic(r.from+".dlq", 1)
	r.startWriting(drawSeed(t), 1000)
	plain, once := kafkatest.Name(), kafkatest.Name()
	members := func(t *testing.T) []*kafkatest.Job {
		return []*kafkatest.Job{
			kafkatest.Start(t, r.soaker(plain, false, kgo.Balancers(kgo.CooperativeStickyBalancer()))),
			kafkatest.Start(t, r.soaker(once, true, kgo.ServerSideBalancer())),
		}
	}
	stayers := members(t)
	var heaps, goroutines []int
	for began := time.Now(); time.Since(began) < *soak; {
		require.True(t, t.Run("visit", func(t *testing.T) { // a subtest, so that nothing of the test's keeps the visitors alive
			for _, visitor := range members(t) {
				visitor.AwaitPartitions(2)
				time.Sleep(time.Second)
				visitor.Stop()
			}
		}))
		for _, stayer := range stayers {
			stayer.AwaitPartitions(4)
		}
		time.Sleep(time.Second)
		var memory runtime.MemStats
		runtime.GC()
		runtime.GC() // the second empties the pools
		runtime.ReadMemStats(&memory)
		heaps, goroutines = append(heaps, int(memory.HeapAlloc>>10)), append(goroutines, runtime.NumGoroutine())
	}
	r.stopWriting()
	k.AwaitNoLag(plain, r.from)
	k.AwaitNoLag(once, r.from)

	quarter := len(heaps) / 4
	require.NotZero(t, quarter, "the soak is too short")
	median := func(samples []int, q int) int {
		return slices.Sorted(slices.Values(samples[q*quarter:][:quarter]))[quarter/2]
	}
	t.Logf("%d records and %d rebalances", r.written.Load(), 4*len(heaps))
	for q := range 4 {
		t.Logf("quarter %d: a heap of %d KiB and %d goroutines", q+1, median(heaps, q), median(goroutines, q))
	}
	require.Less(t, median(heaps, 3), median(heaps, 1)+1024)
	require.Less(t, median(goroutines, 3), median(goroutines, 1)+10)
}
