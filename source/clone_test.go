package source

import (
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"
)

func TestCopyOfARecordSharesNothingAndTellsNilFromEmpty(t *testing.T) {
	t.Parallel()
	record := func(fetch []byte) *kgo.Record {
		return &kgo.Record{Offset: 7, Key: fetch[:0], Value: fetch, Headers: []kgo.RecordHeader{{Key: "nil"}, {Key: "a", Value: fetch[1:]}}}
	}
	fetch := []byte("abc")
	original := record(fetch)
	copied := clone(original)
	clear(fetch)
	clear(original.Headers)
	require.Equal(t, record([]byte("abc")), copied)
	require.Equal(t, &kgo.Record{}, clone(&kgo.Record{}))
}
