package sink_test

import (
	"fmt"
	"math/big"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/weir/weir/sink"
	"github.com/weir/weir/stream"
)

func FuzzReadLetter(f *testing.F) {
	f.Add(uint8(4), "dead-letter-offset", "9223372036854775807", uint8(0))
	f.Add(uint8(3), "dead-letter-partition", "4294967297", uint8(0))
	f.Add(uint8(5), "dead-letter-timestamp", "-9223372036854775808", uint8(1))
	f.Add(uint8(0), "", "", uint8(3))
	f.Fuzz(func(t *testing.T, at uint8, key, value string, cut uint8) {
		record := goldenLetter("orders")
		record.Headers[int(at)%len(record.Headers)] = header(key, value)
		record.Headers = record.Headers[int(cut)%len(record.Headers):]
		letter, err := sink.ReadLetter(record)
		if err != nil {
			require.True(t, stream.IsPermanent(err))
			return
		}
		own := record.Headers[len(letter.Record.Headers):]
		require.Len(t, own, 8)
		for i, got := range map[int]int64{
			2: int64(letter.Record.Partition), 3: letter.Record.Offset, 4: letter.Record.Timestamp.UnixMilli(), 6: int64(letter.Attempts),
		} {
			want, _ := new(big.Int).SetString(string(own[i].Value), 10)
			require.Equal(t, want.String(), fmt.Sprint(got), own[i].Key)
		}
	})
}
