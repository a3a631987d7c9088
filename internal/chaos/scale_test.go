package chaos

import (
	"cmp"
	"flag"
	"fmt"
	"math/rand/v2"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weir/weir/internal/kafkatest"
)

var scaleDivisor = flag.Int("scale.divisor", 0, "measure each load at its full size divided by this; 1 takes many minutes, and 0 is a small round")

// A load is a backlog, of which each record has the next of the keys and goes to that key's partition.
type load struct {
	partitions, keys, records, size int
	workers                         int
}

// loads gives each load at a fraction of its full size, and the fraction that a plain run of the tests takes.
var loads = []struct {
	name  string
	small int
	at    func(divisor int) load
}{
	{"partitions", 20, func(d int) load { return load{1000 / d, 100_000 / d, 1_000_000 / d, 100, 64} }},
	{"keys", 20, func(d int) load { return load{8, 1_000_000 / d, 2_000_000 / d, 100, 64} }},
	{"large records", 10, func(d int) load { return load{4, 100, max(100/d, 1), 10_000_000, 4} }},
	{"backlog", 500, func(d int) load { return load{8, 10_000, 100_000_000 / d, 100, 1} }},
}

func (l load) topic(c *kafkatest.Cluster) string {
	return c.Topic(int32(l.partitions), "max.message.bytes=11000000")
}

// A logSize adds up the bytes of the batches that a client writes. They do not grow in step with the records: the more
// partitions there are, the smaller the batches, and the worse they compress.
type logSize struct{ atomic.Int64 }

func (s *logSize) OnProduceBatchWritten(_ kgo.BrokerMetadata, _ string, _ int32, m kgo.ProduceBatchMetrics) {
	const batchHeader = 61
	s.Add(int64(m.CompressedBytes + batchHeader))
}

func (l load) write(t *testing.T, c *kafkatest.Cluster) (topic string, size *logSize) {
	topic, size = l.topic(c), new(logSize)
	value := make([]byte, l.size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(value) // so only a batch of several compresses
	client := c.NewClient(kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerBatchMaxBytes(int32(l.size+16<<10)),
		kgo.MaxBufferedBytes(64<<20), kgo.WithHooks(size))
	written := func(_ *kgo.Record, err error) {
		if err != nil {
			t.Error(err)
		}
	}
	for i := range l.records {
		key := i % l.keys
		client.Produce(t.Context(), &kgo.Record{Topic: topic, Partition: int32(key % l.partitions), Key: strconv.AppendInt(nil, int64(key), 10), Value: value}, written)
	}
	require.NoError(t, client.Flush(t.Context()))
	return topic, size
}

// A cost is what a relay took to copy a load.
type cost struct {
	cpu, wall  time.Duration
	peak, read int64
}

func (c cost) String() string {
	return fmt.Sprintf("%.2f s of CPU in %.1f s, %d MB at the peak, %.1f MB read", c.cpu.Seconds(), c.wall.Seconds(), c.peak/1e6, float64(c.read)/1e6)
}

func (l load) copy(t *testing.T, c *kafkatest.Cluster, from, mode string) (spent cost) {
	to, group := l.topic(c), kafkatest.Name()
	args := []string{"-from", from, "-to", to, "-group", group, "-mode", mode, "-workers", strconv.Itoa(l.workers)}
	if mode == "exactly-once" {
		args = append(args, "-id", group)
	} else {
		args = append(args, "-commit-interval", "500ms")
	}
	r, began := c.Relay(args...), time.Now()
	for done := int64(0); done < int64(l.records); {
		before := done
		kafkatest.Eventually(t, "more is committed", func() bool {
			require.False(t, r.Exited(), "the relay has exited")
			time.Sleep(200 * time.Millisecond)
			done = total(c.Committed(group, from))
			return done > before
		})
	}
	spent.wall, spent.peak, spent.read = time.Since(began), r.PeakMemory(), r.BytesRead()
	r.Stop()
	spent.cpu = r.CPUTime()
	copied := 0
	c.ReadEach(to, func(*kgo.Record) { copied++ }, kgo.FetchMaxBytes(2<<20))
	require.Equal(t, l.records, copied)
	return spent
}

func total(offsets map[int32]int64) (sum int64) {
	for _, offset := range offsets {
		sum += offset
	}
	return sum
}

// Times are only reported. What a relay reads shows whether it fetches anything twice.
func TestTenTimesTheJobTakesBoundedMemoryAndFetchesLittleTwice(t *testing.T) {
	t.Parallel()
	for _, kind := range loads {
		t.Run(kind.name, func(t *testing.T) {
			c, divisor := kafkatest.Real(t), cmp.Or(*scaleDivisor, kind.small)
			tenth, whole := kind.at(10*divisor), kind.at(divisor)
			fromTenth, _ := tenth.write(t, c)
			fromWhole, size := whole.write(t, c)
			for _, mode := range []string{"at-least-once", "exactly-once"} {
				less, more := tenth.copy(t, c, fromTenth, mode), whole.copy(t, c, fromWhole, mode)
				t.Logf("%s\n%+v: %v\n%+v: %v of a log of %.1f MB", mode, tenth, less, whole, more, float64(size.Load())/1e6)
				assert.Less(t, more.peak, int64(400e6), mode)
				assert.Less(t, more.read, 3*size.Load(), mode) // a pause drops a fetch, and when that happens varies
			}
		})
	}
}
