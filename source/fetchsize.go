package source

import (
	"cmp"
	"errors"
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weir/weir/internal/kafka"
)

const (
	firstFetch  = 64 << 10
	batchHeader = 61 // bytes
	// maxSharers is the most partitions that a fetch is divided among. Beyond that they take turns.
	maxSharers     = 16
	manyPartitions = 500
)

var errFetchFull = errors.New("source: enough is decompressed for one poll")

// A fetchSizer keeps a decoded fetch near a target size. Kafka's limits count compressed bytes, and franz-go decodes
// a whole response at once, so one fixed limit is either slow for plain data or huge for data that compresses well.
type fetchSizer struct {
	budget             int64 // in bytes
	target             atomic.Int64
	maxBytes, maxPart  int32 // the user's limits
	guard              batchGuard
	wire, decoded, out atomic.Int64 // since the last poll: bytes received, their size in memory, the same of what was decompressed

	lastBatch atomic.Int64 // about the largest of the last few, as received

	limit, sharers int64
}

func newFetchSizer(budget int64, s kafka.Settings) *fetchSizer {
	f := &fetchSizer{
		budget: budget, sharers: 1,
		maxBytes: kafka.Setting[int32](s, "FetchMaxBytes"),
		maxPart:  kafka.Setting[int32](s, "FetchMaxPartitionBytes"),
		guard:    newBatchGuard(s),
	}
	f.aim(1)
	f.limit = min(firstFetch, f.target.Load())
	return f
}

// aim sets the target: a tenth of the budget, and up to a quarter with many partitions. A broker looks into each
// partition that has records, however few of them fit, so small fetches then cost it more than they carry.
func (f *fetchSizer) aim(partitions int) {
	percent := 10 + 15*int64(min(partitions, manyPartitions))/manyPartitions
	f.target.Store(max(f.budget/100*percent, 1))
}

func (f *fetchSizer) options() []kgo.Opt {
	total, part := f.limits()
	return []kgo.Opt{kgo.FetchMaxBytes(total), kgo.FetchMaxPartitionBytes(part), kgo.WithHooks(f), kgo.WithDecompressor(f)}
}

func (f *fetchSizer) limits() (total, part int32) {
	// The broker fills a limit to the byte, and the batch that it cuts is fetched again, so limits are in whole batches.
	batch := f.lastBatch.Load()*129/128 + batchHeader
	whole := func(n int64) int32 { return int32(cmp.Or(n-n%batch, n)) }
	most := min(f.limit, int64(f.maxBytes))
	return whole(most), whole(min(max(f.limit/f.sharers, 2*batch), most, int64(f.maxPart)))
}

// OnFetchBatchRead implements kgo.HookFetchBatchRead.
func (f *fetchSizer) OnFetchBatchRead(_ kgo.BrokerMetadata, _ string, _ int32, m kgo.FetchBatchMetrics) {
	if m.NumRecords > 0 {
		f.wire.Add(int64(m.CompressedBytes))
		f.lastBatch.Store(max(int64(m.CompressedBytes), f.lastBatch.Load()*15/16))
		f.decoded.Add(int64(m.UncompressedBytes + m.NumRecords*recordOverhead))
	}
}

// Decompress is the backstop for data that suddenly compresses far better. When a batch fails to decompress, franz-go
// keeps the records before it and fetches it again.
func (f *fetchSizer) Decompress(src []byte, codec kgo.CompressionCodecType) ([]byte, error) {
	if f.out.Load() > 2*f.target.Load() {
		return nil, errFetchFull
	}
	out, size, err := f.guard.decompress(src, codec)
	f.out.Add(size)
	return out, err
}

// adjust sets the limits from what has been fetched since the last call. A broker always sends at least one batch.
// A full fetch is shared among the partitions that are behind: a slow pipeline could take minutes over one.
func (f *fetchSizer) adjust(client *kgo.Client, behind func() int64) {
	f.out.Store(0)
	if wire, decoded := f.wire.Swap(0), f.decoded.Swap(0); wire > 0 && decoded > 0 {
		if 2*wire*f.sharers >= f.limit {
			f.sharers = max(1, behind())
		}
		f.limit = max(1, min(max(f.limit, 4*wire), int64(float64(f.target.Load())*float64(wire)/float64(decoded))))
		client.UpdateFetchMaxBytes(f.limits())
	}
}
