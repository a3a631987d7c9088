package stream_test

import (
	"context"
	"math"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/weir/weir/stream"
)

func eachPool(t *testing.T, test func(t *testing.T, pool func(ints, int, effect) ints)) {
	t.Parallel()
	for name, pool := range pools {
		t.Run(name, func(t *testing.T) { bubble(t, func(t *testing.T) { test(t, pool) }) })
	}
}

// hangFrom lets the values below first pass, and notes the others before it hangs.
func hangFrom(first int, hung *list[int]) effect {
	return func(ctx context.Context, v int) error {
		if v < first {
			return nil
		}
		hung.add(v)
		return hang(ctx)
	}
}

func TestSlowStageAfterAPoolTakesNoWorkerFromIt(t *testing.T) {
	eachPool(t, func(t *testing.T, pool func(ints, int, effect) ints) {
		for _, workers := range []int{1, 4} {
			hung := new(list[int])
			j := start(t, stream.ForEach(pool(stream.FromSlice(span(0, 100)), workers, hangFrom(1, hung)), hangOn(0)))
			pass(time.Second)
			require.Equal(t, span(1, 1+workers), sorted(hung.all()))
			stages := j.Snapshot().Stages
			require.Equal(t, []int{workers, 1}, []int{stages[1].Busy, stages[2].Busy})
		}
	})
}

func TestResultsOfABurstPassACallThatIsSuddenlySlow(t *testing.T) {
	eachPool(t, func(t *testing.T, pool func(ints, int, effect) ints) {
		for _, workers := range []int{1, 3} {
			for quick := 3000; quick < 3010; quick++ {
				got := new(list[int])
				start(t, stream.ForEach(pool(stream.FromSlice(span(0, quick+100)), workers, hangFrom(quick, new(list[int]))), got.put))
				pass(0)
				require.Len(t, got.all(), quick)
			}
		}
	})
}

func TestPoolTakesTheLargestBudget(t *testing.T) {
	eachPool(t, func(t *testing.T, pool func(ints, int, effect) ints) {
		for range 20 {
			s := pool(stream.FromSlice(span(0, 100)), 2, accept[int])
			require.NoError(t, start(t, stream.ForEach(s, accept[int], stream.Budget(math.MaxInt, math.MaxInt64))).wait())
		}
	})
}

func TestGoexitAfterAPoolStopsThePipeline(t *testing.T) {
	eachPool(t, func(t *testing.T, pool func(ints, int, effect) ints) {
		exit := func(context.Context, int) error { runtime.Goexit(); return nil }
		err := start(t, stream.ForEach(pool(stream.FromSlice(span(0, 100)), 2, accept[int]), exit)).wait()
		require.ErrorContains(t, err, "Goexit")
		require.NotErrorIs(t, err, stream.ErrAbandoned)
	})
}
