package ack_test

import (
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/weir/weir/ack"
)

// settleTogether calls fn for each index below n, from several goroutines. Half of the seeds go from the last index
// down, which is how the awaited mark moves, so that it meets handles while they are being settled.
func settleTogether(r *rand.Rand, n int, fn func(i int)) {
	order := r.Perm(n)
	if r.IntN(2) == 0 {
		for i := range order {
			order[i] = n - 1 - i
		}
	}
	var next atomic.Int64
	var settlers sync.WaitGroup
	for range 3 {
		settlers.Go(func() {
			for at := next.Add(1); at <= int64(n); at = next.Add(1) {
				fn(order[at-1])
			}
		})
	}
	settlers.Wait()
}

func TestAForkFinishesOnceAndAfterItsLastPart(t *testing.T) {
	for seed := range uint64(1000) {
		r := rand.New(rand.NewPCG(seed, 0))
		n := 1 + r.IntN(500)
		bad := r.IntN(2 * n)
		var begun atomic.Int64
		var begunAtFinish []int64
		var outcome error
		parts, ok := newEpoch().Handle(ack.Origin{}, func(err error) {
			begunAtFinish, outcome = append(begunAtFinish, begun.Load()), err
		}).Fork(n)
		require.True(t, ok)
		settleTogether(r, n, func(i int) {
			if begun.Add(1); i == bad {
				_ = parts.At(i).Nack(errBroken)
			}
			_ = parts.At(i).Ack()
		})
		require.Equal(t, []int64{int64(n)}, begunAtFinish, "seed %d", seed)
		require.Equal(t, bad < n, outcome != nil, "seed %d", seed)
	}
}

func TestARunFinishesWhileItsTrackerCloses(t *testing.T) {
	for seed := range uint64(1000) {
		r := rand.New(rand.NewPCG(seed, 1))
		n, load, tracker := 1+r.IntN(300), new(payload), newTracker(ack.Position{})
		block, closeAt, acked := tracker.Track(sequence(n), load), r.IntN(n), make([]bool, n)
		settleTogether(r, n, func(i int) {
			if i == closeAt {
				tracker.Close()
			}
			h := block.At(i)
			if acked[i] = h.Start(); !acked[i] {
				return
			}
			if i%3 == 0 {
				h = ack.Join([]*ack.Handle{h})
			}
			if i%6 == 0 && h.Split() {
				h = block.At(i)
			}
			_ = h.Ack()
		})
		select {
		case <-tracker.Close():
		default:
			require.FailNow(t, "the run has not finished", "seed %d", seed)
		}
		settled, err := block.Outcome()
		require.True(t, settled, "seed %d", seed)
		require.Equal(t, !acked[closeAt], err != nil, "seed %d", seed)
		require.Equal(t, n, load.released, "seed %d", seed)
		require.True(t, positionOf(0, acked).Equal(tracker.Position()), "seed %d", seed)
	}
}
