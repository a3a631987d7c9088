package bench

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
)

// BenchmarkShapes consumes and relays records unlike the usual ones, which nothing was tuned on.
func BenchmarkShapes(b *testing.B) {
	vary := func(records int, change func(*shape)) shape {
		s := usual(records)
		s.records = max(s.records, 16)
		change(&s)
		return s
	}
	for _, row := range []struct {
		name string
		shape
	}{
		{"10KB", vary(50_000, func(s *shape) { s.size = 10_000 })},
		{"1MB", vary(500, func(s *shape) { s.size = 1_000_000 })},
		{"4-headers", vary(1_000_000, func(s *shape) { s.headers = 4 })},
		{"snappy", vary(2_000_000, func(s *shape) { s.compression = kgo.SnappyCompression() })},
		{"10KB-zstd-4-headers", vary(30_000, func(s *shape) { s.size, s.compression, s.headers = 10_000, kgo.ZstdCompression(), 4 })},
		{"1MB-lz4", vary(300, func(s *shape) { s.size, s.compression = 1_000_000, kgo.Lz4Compression() })},
		{"1-partition", vary(2_000_000, func(s *shape) { s.partitions = 1 })},
		{"1000-partitions", vary(2_000_000, func(s *shape) { s.partitions = int32(max(scaled(1000), 8)) })},
	} {
		b.Run(row.name, func(b *testing.B) {
			in := fill(b, cluster(b), row.shape)
			b.Run("consume", func(b *testing.B) { compare(b, in.records, 0, in.consumeBare(), in.consumeWeir()) })
			b.Run("relay", func(b *testing.B) { compare(b, in.records, 0, in.relayBare(), in.relayWeir("weir", plain)) })
		})
	}
}
