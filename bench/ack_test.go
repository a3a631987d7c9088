package bench

import (
	"context"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/weir/weir/ack"
)

// BenchmarkAck times acks of a budget's worth of started records, and nothing else.
func BenchmarkAck(b *testing.B) {
	const n = 100_000 / 256 * 256
	acking := func(name string, shuffled bool, goroutines int) contender {
		return contender{name, func(m *meter) {
			tracker := ack.NewTracker(ack.NewEpoch(context.Background()), "topic", 0, ack.Position{})
			var handles []*ack.Handle
			for run := range slices.Chunk(numbers(n), 256) {
				offsets := make([]int64, len(run))
				for i, offset := range run {
					offsets[i] = int64(offset)
				}
				block := tracker.Track(offsets, nil)
				for i := range run {
					block.At(i).Start()
					handles = append(handles, block.At(i))
				}
			}
			if shuffled {
				rand.Shuffle(n, func(i, j int) { handles[i], handles[j] = handles[j], handles[i] })
			}
			var ackers sync.WaitGroup
			m.start()
			for part := range slices.Chunk(handles, n/goroutines) {
				ackers.Go(func() {
					for _, h := range part {
						_ = h.Ack() // the position below shows whether all counted
					}
				})
			}
			ackers.Wait()
			m.stop()
			require.Equal(b, ack.Position{Offset: n}, tracker.Position())
		}}
	}
	compare(b, n, 0, acking("in-order", false, 1), acking("shuffled", true, 1), acking("shuffled-contended", true, 4))
}
