package stream_test

import (
	"context"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/weir/weir/stream"
)

var pools = map[string]func(ints, int, effect) ints{
	"MapOrdered":   func(s ints, n int, work effect) ints { return stream.MapOrdered(s, n, mapping(work)) },
	"MapUnordered": func(s ints, n int, work effect) ints { return stream.MapUnordered(s, n, mapping(work)) },
	"MapByKey":     func(s ints, n int, work effect) ints { return stream.MapByKey(s, n, self, mapping(work)) },
}

func TestPoolsEmitInTheirStatedOrder(t *testing.T) {
	bubble(t, func(t *testing.T) {
		for name, want := range map[string][]int{"MapOrdered": {3, 1, 2}, "MapUnordered": {1, 2, 3}, "MapByKey": {1, 2, 3}} {
			got, err := stream.Collect(t.Context(), pools[name](stream.FromSlice([]int{3, 1, 2}), 3, func(ctx context.Context, v int) error {
				return sleep(ctx, time.Duration(v)*time.Second)
			}))
			require.NoError(t, err)
			require.Equal(t, want, got, name)
		}
	})
}

func TestKeyedStageMakesOneCallForEachKeyAtATimeInOrder(t *testing.T) {
	bubble(t, func(t *testing.T) {
		const keys = 7
		key := func(v int) int { return v * v % keys }
		var busy [keys]atomic.Bool
		got, err := stream.Collect(t.Context(), stream.MapByKey(stream.FromSlice(span(0, 2000)), 5, key, mapping(func(ctx context.Context, v int) error {
			if busy[key(v)].Swap(true) {
				return stream.Fatal(errBoom)
			}
			defer busy[key(v)].Store(false)
			if time.Sleep(rand.N(brief)); rand.N(10) == 0 {
				return errBoom
			}
			return nil
		}), stream.Retry(stream.Backoff{Attempts: 100})))
		require.NoError(t, err)
		want := span(0, 2000)
		for _, values := range [][]int{want, got} {
			slices.SortStableFunc(values, func(a, b int) int { return key(a) - key(b) })
		}
		require.Equal(t, want, got)
	})
}

func TestStuckKeyDelaysOnlyItself(t *testing.T) {
	bubble(t, func(t *testing.T) {
		got := new(list[int])
		start(t, stream.ForEach(stream.MapByKey(stream.FromSlice(span(0, 10_000)), 2, parity, mapping(func(ctx context.Context, v int) error {
			if v == 0 {
				return hang(ctx)
			}
			return nil
		})), got.put))
		pass(time.Second)
		require.Len(t, got.all(), 5000)
	})
}

func TestSlowCallsSpreadOverAllWorkersAndNoMore(t *testing.T) {
	t.Parallel()
	for name, pool := range pools {
		t.Run(name, func(t *testing.T) {
			bubble(t, func(t *testing.T) {
				const quick, workers = 3000, 50 // the quick calls leave the pool with few workers awake
				slow := new(list[int])
				start(t, stream.To(pool(stream.FromSlice(span(0, 2*quick)), workers, func(ctx context.Context, v int) error {
					if v < quick {
						return nil
					}
					return taking(time.Second, slow)(ctx, v)
				}), stream.Discard[int]()))
				for round := 1; round <= 3; round++ {
					pass(500 * time.Millisecond)
					require.Len(t, slow.all(), round*workers)
					pass(500 * time.Millisecond)
				}
			})
		})
	}
}

func TestLoneRecordDoesNotWaitForCompany(t *testing.T) {
	bubble(t, func(t *testing.T) {
		src := newTopic()
		s := stream.Merge(stream.Buffer(relay(src.stream(), accept[int]), 100))
		for _, pool := range pools {
			s = pool(s, 8, accept[int])
		}
		start(t, stream.ForEach(s, accept[int]))
		src.send(span(0, 3000)...) // so that every queue has grown
		pass(time.Second)
		for v := 3000; v < 3005; v++ {
			src.send(v)
			pass(0)
			require.Len(t, src.committed(), v+1)
		}
	})
}

func TestFinishedRecordDoesNotWaitForASlowNeighbour(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		stage func(ints, int, effect) ints
		want  []int
	}{
		"Tap":          {func(s ints, _ int, work effect) ints { return stream.Buffer(stream.Tap(s, work), 9) }, []int{0, 1}},
		"MapOrdered":   {pools["MapOrdered"], []int{0, 1}},
		"MapUnordered": {pools["MapUnordered"], []int{0, 1, 3, 4}},
		"MapByKey":     {pools["MapByKey"], []int{0, 1, 3, 4}},
	} {
		t.Run(name, func(t *testing.T) {
			bubble(t, func(t *testing.T) {
				src := newTopic()
				start(t, stream.ForEach(c.stage(src.stream(), 2, hangOn(2)), accept[int]))
				src.send(span(0, 5)...)
				pass(0)
				require.Equal(t, c.want, src.committed())
			})
		})
	}
}

func hangOn(bad int) effect {
	return func(ctx context.Context, v int) error {
		if v == bad {
			return hang(ctx)
		}
		return nil
	}
}

// counting returns a stream of up to 50,000 numbers, and how many have been taken.
func counting() (ints, *atomic.Int64) {
	taken := new(atomic.Int64)
	return stream.FromSeq(func(yield func(int) bool) {
		for taken.Load() < 50_000 && yield(int(taken.Add(1)-1)) {
		}
	}), taken
}

func TestBackPressureReachesTheSource(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		stage func(ints) ints
		most  int64
	}{
		"Buffer":                              {func(s ints) ints { return stream.Buffer(s, 10) }, 20},
		"Merge":                               {func(s ints) ints { return stream.Merge(s) }, 20},
		"Batch":                               {func(s ints) ints { return stream.Flatten(stream.Batch(s, 10, time.Second)) }, 100},
		"Transform":                           {func(s ints) ints { return relay(s, accept[int]) }, 100},
		"MapUnordered":                        {func(s ints) ints { return stream.MapUnordered(s, 4, same[int]) }, 100},
		"ordered results behind a stuck call": {func(s ints) ints { return pools["MapOrdered"](s, 4, hangOn(0)) }, 2100},
		"values behind a stuck key": {func(s ints) ints {
			return stream.MapByKey(s, 4, func(int) bool { return true }, mapping(hangOn(0)))
		}, 5001},
	} {
		t.Run(name, func(t *testing.T) {
			bubble(t, func(t *testing.T) {
				s, taken := counting()
				start(t, stream.ForEach(c.stage(s), hangOn(0), stream.Budget(5000, 1<<20)))
				pass(time.Minute)
				require.Positive(t, taken.Load())
				require.LessOrEqual(t, taken.Load(), c.most)
			})
		})
	}
}

func TestBufferLetsUpstreamRunAhead(t *testing.T) {
	bubble(t, func(t *testing.T) {
		s, taken := counting()
		start(t, stream.ForEach(stream.Buffer(s, 3000), hangOn(0)))
		pass(time.Second)
		require.Greater(t, taken.Load(), int64(3000))
	})
}

func TestQueueBeforeSlowWorkShrinksSoThatADrainIsShort(t *testing.T) {
	bubble(t, func(t *testing.T) {
		s, taken := counting()
		done := new(list[int])
		j := start(t, stream.ForEach(stream.Merge(s), func(_ context.Context, v int) error {
			if done.add(v); v >= 5000 {
				time.Sleep(100 * time.Millisecond)
			}
			return nil
		}))
		pass(10 * time.Minute)
		require.ErrorIs(t, j.stop(), stream.ErrIncomplete)
		require.Len(t, done.all(), int(taken.Load()))
	})
}
