package source

import (
	"encoding/binary"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weir/weir/internal/kafka"
)

func FuzzDecodedSize(f *testing.F) {
	f.Add([]byte("key"), []byte("value"), uint8(3), int64(-1), []byte{})
	f.Add([]byte{}, []byte{}, uint8(0), int64(1)<<60, []byte{2, 0, 0xff, 0xff})
	f.Fuzz(func(t *testing.T, key, value []byte, headers uint8, time int64, rest []byte) {
		record := kmsg.Record{TimestampDelta64: time, Key: key, Value: value, Headers: make([]kmsg.Header, headers)}
		body := record.AppendTo(nil)[1:]
		batch := append(binary.AppendVarint(nil, int64(len(body))), body...)
		want := int64(len(batch) + recordOverhead + kafka.HeaderOverhead*int(headers))
		require.Equal(t, want, decodedSize(batch))
		require.GreaterOrEqual(t, decodedSize(rest), int64(len(rest)))
		require.Equal(t, want+decodedSize(rest), decodedSize(append(batch, rest...)))
	})
}
