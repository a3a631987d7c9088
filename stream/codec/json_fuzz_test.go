package codec_test

import (
	"bytes"
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/weir/weir/stream"
	"github.com/weir/weir/stream/codec"
)

func FuzzJSON(f *testing.F) {
	for _, seed := range []string{sample, `"\ud83d\ude00"`, `"\\ud83d"`, `"\ud83d\u0041"`, `["\uDE00"]`, "\ufeff1 2", "\x00"} {
		f.Add([]byte(seed))
	}
	c := codec.JSON[any]()
	f.Fuzz(func(t *testing.T, data []byte) {
		value, err := c.Decode(t.Context(), data)
		if err != nil {
			require.True(t, stream.IsPermanent(err))
			return
		}
		require.True(t, json.Valid(bytes.TrimPrefix(data, []byte("\ufeff"))))
		again, err := json.Marshal(value)
		require.NoError(t, err)
		if !bytes.ContainsRune(data, '\ufffd') && !bytes.Contains(bytes.ToLower(data), []byte(`\ufffd`)) {
			require.NotContains(t, string(again), "\ufffd", "text was replaced in silence")
		}
	})
}
