package source

import (
	"encoding/binary"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weir/weir/internal/kafka"
)

const (
	// worstGrowth is about how many times its 7 bytes an empty record takes in memory.
	worstGrowth = 30
	// plainRatio is the compression up to which a small batch is not worth measuring record by record.
	plainRatio = 8
)

// A batchGuard is a decompressor that applies the client's limit on a batch to the memory that its records will take.
// The client counts only their bytes.
type batchGuard struct {
	inner kgo.Decompressor
	limit int64
}

func newBatchGuard(s kafka.Settings) batchGuard {
	return batchGuard{kafka.Setting[kgo.Decompressor](s, "WithDecompressor"), int64(kafka.Setting[int](s, "MaxDecompressBatchBytes"))}
}

// Decompress implements kgo.Decompressor.
func (g batchGuard) Decompress(src []byte, codec kgo.CompressionCodecType) ([]byte, error) {
	out, _, err := g.decompress(src, codec)
	return out, err
}

func (g batchGuard) decompress(src []byte, codec kgo.CompressionCodecType) (out []byte, size int64, err error) {
	out, err = g.inner.Decompress(src, codec)
	size = int64(len(out))
	if size > plainRatio*int64(len(src)) || size > g.limit/worstGrowth {
		size = decodedSize(out)
	}
	if size > g.limit {
		return nil, size, kgo.ErrMaxDecompress
	}
	return out, size, err
}

// decodedSize returns the memory that a decompressed batch takes once its records are read. The client allocates for
// a batch before it finds a damaged record, so whatever cannot be read counts as the worst.
func decodedSize(batch []byte) int64 {
	size := int64(len(batch))
	for len(batch) > 0 {
		length, n := binary.Varint(batch)
		if n <= 0 || length < 1 || length > int64(len(batch)-n) {
			return size + int64(len(batch))*(worstGrowth-1)
		}
		size += recordOverhead + kafka.HeaderOverhead*countHeaders(batch[n+1:n+int(length)])
		batch = batch[n+int(length):]
	}
	return size
}

// countHeaders takes a record from after its attributes. The count is at most the bytes that are left for headers.
func countHeaders(record []byte) int64 {
	next := func() int64 {
		value, n := binary.Varint(record)
		if n <= 0 {
			record = nil
			return 0
		}
		record = record[n:]
		return min(max(value, 0), int64(len(record)))
	}
	next()        // the time
	next()        // the offset
	for range 2 { // the key and the value
		length := next()
		record = record[length:]
	}
	return next()
}
