package bench

import (
	"os"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weir/weir/source"
)

// BenchmarkShapes takes records unlike the usual ones through each source and sink.
func BenchmarkShapes(b *testing.B) {
	vary := func(records int, change func(*shape)) shape {
		s := usual(records)
		s.records = max(s.records, 16)
		change(&s)
		// The embedded broker ignores a share fetch's limit in bytes, and a client reads at most 100 MiB at once.
		if os.Getenv("WEIR_KAFKA") == "" && s.size >= 1_000_000 {
			s.records = min(s.records, 90)
		}
		return s
	}
	for _, row := range []struct {
		name string
		shape
	}{
		{"10KB", vary(20_000, func(s *shape) { s.size = 10_000 })},
		{"1MB", vary(200, func(s *shape) { s.size = 1_000_000 })},
		{"4-headers", vary(500_000, func(s *shape) { s.headers = 4 })},
		{"snappy", vary(800_000, func(s *shape) { s.compression = kgo.SnappyCompression() })},
		{"10KB-zstd-4-headers", vary(12_000, func(s *shape) { s.size, s.compression, s.headers = 10_000, kgo.ZstdCompression(), 4 })},
		{"1MB-lz4", vary(200, func(s *shape) { s.size, s.compression = 1_000_000, kgo.Lz4Compression() })},
		{"1-partition", vary(800_000, func(s *shape) { s.partitions = 1 })},
		{"1000-partitions", vary(800_000, func(s *shape) { s.partitions = int32(max(scaled(1000), 8)) })},
	} {
		b.Run(row.name, func(b *testing.B) {
			in := fill(b, cluster(b), row.shape)
			n := in.records
			b.Run("consume", func(b *testing.B) {
				compare(b, n, 0, in.consumeBare(), in.consumeWeir(), in.consumeNamed(), in.keyedWeir("weir-by-key", 64, 0))
			})
			b.Run("relay", func(b *testing.B) { compare(b, n, 0, in.relayBare(), in.relayWeir("weir", plain)) })
			b.Run("exactly-once", func(b *testing.B) { compare(b, n, 0, in.onceBare(), in.relayWeir("weir", once)) })
			if in.partitions <= 8 { // a share source is for few partitions
				b.Run("share", func(b *testing.B) {
					compare(b, n, 0, in.sharing("franz-go", n, nil, in.bareShare(inTurn)),
						in.sharing("weir", n, nil, in.weirShare(source.ShareConfig{}, serially)),
						in.sharing("weir-2x500", n, nil, in.weirShare(source.ShareConfig{Clients: 2, PollSize: 500}, serially)))
				})
			}
		})
	}
}
