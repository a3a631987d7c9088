package ledger_test

import (
	"runtime"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/weir/weir/ack"
)

const batchSize = 1000

// flattened returns the parts of a batch of new records.
func (w *world) flattened() *ack.Block {
	members := make([]*ack.Handle, batchSize)
	for i := range members {
		members[i] = w.receive(0)
	}
	parts, _ := ack.Join(members).Fork(batchSize)
	return parts
}

func heap() int64 {
	var memory runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&memory)
	return int64(memory.HeapAlloc)
}

func TestABatchsInputsAreKeptOnce(t *testing.T) {
	for name, arrange := range map[string]func(a, b *ack.Block) []*ack.Handle{
		"interleaved": func(a, b *ack.Block) (handles []*ack.Handle) {
			for i := range batchSize {
				handles = append(handles, a.At(i), b.At(i))
			}
			return handles
		},
		"batched again": func(a, b *ack.Block) (handles []*ack.Handle) {
			for i := range batchSize {
				handles = append(handles, a.At(i), b.At(i))
			}
			return []*ack.Handle{ack.Join(handles)}
		},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, 1, 4096)
			handles, before := arrange(w.flattened(), w.flattened()), heap()
			for _, h := range handles {
				w.pending.Add(t.Context(), new(output), 1, h)
				require.NoError(t, h.Ack())
			}
			require.Less(t, heap()-before, int64(4<<20))
			require.Len(t, w.commit(w.books(), nil), len(handles))
		})
	}
}
