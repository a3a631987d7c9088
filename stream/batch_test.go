package stream_test

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/weir/weir/stream"
)

func TestBatchWaitsFromItsFirstValue(t *testing.T) {
	bubble(t, func(t *testing.T) {
		src, got := newTopic(), new(list[[]int])
		start(t, stream.ForEach(stream.BatchByKey(src.stream(), 9, time.Second, parity), got.put))
		src.send(0)
		pass(600 * time.Millisecond)
		src.send(1, 2)
		pass(390 * time.Millisecond)
		require.Empty(t, got.all())
		pass(brief)
		require.Equal(t, [][]int{{0, 2}}, got.all())
		pass(600 * time.Millisecond)
		require.Equal(t, [][]int{{0, 2}, {1}}, got.all())
	})
}

func TestPartialBatchIsFlushedOnceOnCompletion(t *testing.T) {
	bubble(t, func(t *testing.T) {
		s := stream.Batch(stream.FromSlice(span(0, 3)), 5, time.Hour)
		for range 10_000 {
			got, err := stream.Collect(t.Context(), s)
			require.NoError(t, err)
			require.Equal(t, [][]int{{0, 1, 2}}, got)
		}
	})
}

func TestSizeTimerAndCloseTogetherEmitEachValueOnce(t *testing.T) {
	bubble(t, func(t *testing.T) {
		// The third value of a batch comes just as the first has waited its time.
		s := stream.Batch(stream.FromSeq(func(yield func(int) bool) {
			for v := 0; v < 3000 && yield(v); v++ {
				time.Sleep(time.Second)
			}
		}), 3, 2*time.Second)
		got, err := stream.Collect(t.Context(), s, stream.MaxAge(0))
		require.NoError(t, err)
		require.Equal(t, span(0, 3000), slices.Concat(got...))
		for _, batch := range got {
			require.Contains(t, []int{1, 2, 3}, len(batch))
		}
	})
}

func TestBatchEmitsEarlyRatherThanExhaustTheBudget(t *testing.T) {
	bubble(t, func(t *testing.T) {
		src, got := newTopic(), new(list[[]int])
		start(t, stream.ForEach(stream.Batch(src.stream(), 1000, time.Hour), got.put, stream.Budget(100, 1<<20)))
		src.send(span(0, 110)...)
		pass(0)
		require.Equal(t, [][]int{span(0, 100)}, got.all())

		src.short.Store(100)
		src.host.Nudge()
		pass(0)
		require.Len(t, got.all(), 1, "the batch holds too little of the budget to matter")
		src.short.Store(20)
		src.host.Nudge()
		pass(0)
		require.Equal(t, [][]int{span(0, 100), span(100, 110)}, got.all())
	})
}

func TestBatchByBytesNeverPassesItsLimitButForOneLargeValue(t *testing.T) {
	bubble(t, func(t *testing.T) {
		got, err := stream.Collect(t.Context(), stream.BatchByBytes(stream.FromSlice([]int{4, 6, 7, 4, 50, 1}), 10, time.Hour, self))
		require.NoError(t, err)
		require.Equal(t, [][]int{{4, 6}, {7}, {4}, {50}, {1}}, got)
	})
}

func TestBatchOfTrackedAndUntrackedValuesSettlesTheTracked(t *testing.T) {
	bubble(t, func(t *testing.T) {
		src, got := newTopic(), new(list[[]int])
		start(t, stream.ForEach(stream.Batch(stream.Merge(stream.FromSlice([]int{-2, -1}), src.stream()), 4, time.Hour), got.put))
		src.send(0, 1)
		pass(0)
		require.Equal(t, [][]int{span(-2, 2)}, got.all())
		require.Equal(t, []int{0, 1}, src.committed())
	})
}

func TestDebounceWaitsForQuietAndSampleDoesNot(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		operator      func(ints, time.Duration, ...stream.Option) ints
		during, after []int
	}{
		"Debounce": {stream.Debounce[int], nil, []int{6}},
		"Sample":   {stream.Sample[int], []int{2, 5}, []int{2, 5, 6}},
	} {
		t.Run(name, func(t *testing.T) {
			bubble(t, func(t *testing.T) {
				src, got := newTopic(), new(list[int])
				start(t, stream.ForEach(c.operator(src.stream(), time.Second), got.put))
				for v := range 7 {
					src.send(v)
					pass(400 * time.Millisecond)
				}
				require.Equal(t, c.during, got.all())
				require.Equal(t, span(0, 6), src.committed())
				pass(600 * time.Millisecond)
				require.Equal(t, c.after, got.all())
			})
		})
	}
}

func TestWriterIsFlushedForTheEndOnlyAfterItsLastMessage(t *testing.T) {
	bubble(t, func(t *testing.T) {
		steps := new(list[string])
		sink := stream.NewSink(writer[string]{
			write: func(_ context.Context, m stream.Message[string]) error {
				time.Sleep(time.Millisecond)
				steps.add(m.Value)
				return m.Ack()
			},
			flush: func(ctx context.Context) error { return steps.put(ctx, "flush") },
		}.spec())
		var words []string
		for range 20 { // so that the input ends at every fill of the queue
			words, *steps = append(words, "word"), list[string]{}
			require.NoError(t, stream.To(stream.FromSlice(words), sink).Run(t.Context()))
			require.Equal(t, append(slices.Clip(words), "flush"), steps.all())
		}
	})
}
