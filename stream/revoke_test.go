package stream_test

import (
	"context"
	"runtime"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/weir/weir/ack"
	"github.com/weir/weir/stream"
)

// taking returns work that notes its value and takes d.
func taking[T any](d time.Duration, called *list[T]) func(context.Context, T) error {
	return func(ctx context.Context, v T) error {
		called.add(v)
		return sleep(ctx, d)
	}
}

// eachInterruption runs a test with a graceful stop, and with a graceful revoke of partition 0.
func eachInterruption(t *testing.T, test func(t *testing.T, src *topic, interrupt func(*job))) {
	t.Parallel()
	t.Run("stop", func(t *testing.T) {
		bubble(t, func(t *testing.T) { test(t, newTopic(), func(j *job) { require.NoError(t, j.stop()) }) })
	})
	t.Run("revoke", func(t *testing.T) {
		bubble(t, func(t *testing.T) {
			src := newTopic()
			test(t, src, func(*job) { require.True(t, src.revoke(0)) })
		})
	})
}

func TestWaitingInLineIsNotStarted(t *testing.T) {
	eachInterruption(t, func(t *testing.T, src *topic, interrupt func(*job)) {
		called := new(list[int])
		s := stream.Buffer(stream.Map(src.stream(), same[int], stream.Pure()), 100)
		j := start(t, stream.To(s, stream.EachByKey(4, parity, taking(time.Second, called))))
		src.send(span(0, 50)...)
		pass(brief)
		interrupt(j)
		pass(time.Minute)
		require.Equal(t, []int{0, 1}, sorted(called.all()))
		require.Equal(t, []int{0, 1}, src.committed())
	})
}

func TestBatchBehindASlowCallIsFlushed(t *testing.T) {
	eachInterruption(t, func(t *testing.T, src *topic, interrupt func(*job)) {
		s := stream.Tap(src.stream(), taking(time.Second, new(list[int])))
		j := start(t, stream.ForEach(stream.Batch(s, 100, time.Hour), accept[[]int]))
		src.send(span(0, 9)...)
		pass(2500 * time.Millisecond)
		interrupt(j)
		require.Equal(t, span(0, 3), src.committed())
	})
}

func TestWriterThatHoldsMessagesIsFlushed(t *testing.T) {
	eachInterruption(t, func(t *testing.T, src *topic, interrupt func(*job)) {
		var held []stream.Message[int]
		j := start(t, stream.To(src.stream(), stream.NewSink(writer[int]{
			write: func(_ context.Context, m stream.Message[int]) error { held = append(held, m); return nil },
			flush: func(context.Context) error {
				for _, m := range held {
					_ = m.Ack()
				}
				return nil
			},
		}.spec())))
		src.send(0, 1, 2)
		pass(time.Second)
		require.Empty(t, src.committed())
		interrupt(j)
		require.Equal(t, span(0, 3), src.committed())
	})
}

func TestOrderedResultsBehindABackoffAreNotRedone(t *testing.T) {
	eachInterruption(t, func(t *testing.T, src *topic, interrupt func(*job)) {
		var failed atomic.Bool
		s := stream.MapOrdered(src.stream(), 4, mapping(func(_ context.Context, v int) error {
			if v == 0 && !failed.Swap(true) {
				return errBoom
			}
			return nil
		}), stream.Retry(stream.Backoff{Attempts: 2, Min: time.Second}), stream.RateLimit(unlimited))
		got := new(list[int])
		j := start(t, stream.ForEach(s, got.put))
		src.send(span(0, 9)...)
		pass(brief)
		interrupt(j)
		require.Equal(t, span(0, 9), got.all())
		require.Equal(t, span(0, 9), src.committed())
	})
}

func TestOrderedResultsBehindASkippedFailureAreNotRedone(t *testing.T) {
	eachInterruption(t, func(t *testing.T, src *topic, interrupt func(*job)) {
		s := stream.MapOrdered(src.stream(), 4, mapping(func(ctx context.Context, v int) error {
			time.Sleep(time.Second)
			return failOn(0, errBoom)(ctx, v)
		}))
		j := start(t, stream.ForEach(s, accept[int], stream.OnFailure(stream.Ignore(nil))))
		src.send(span(0, 4)...)
		pass(brief)
		interrupt(j)
		require.Equal(t, span(0, 4), src.committed())
	})
}

// Workers take values in order, and then race to their calls.
func TestOrderedStageInterruptedAtFullSpeedFinishesAPrefix(t *testing.T) {
	t.Parallel()
	for round := range 150 {
		synctest.Test(t, func(t *testing.T) {
			src, called, midway := newTopic(), new(list[int]), make(chan struct{})
			j := start(t, stream.To(stream.MapOrdered(src.stream(), 16, mapping(func(_ context.Context, v int) error {
				if called.add(v); v == 40 {
					close(midway)
				}
				runtime.Gosched()
				return nil
			})), stream.Discard[int]()))
			src.send(span(0, 400)...)
			if <-midway; round%2 == 0 {
				require.True(t, src.revoke(0))
			}
			require.NoError(t, j.stop())
			require.Equal(t, span(0, len(called.all())), src.committed())
		})
	}
}

func TestBatchThatSpansPartitionsStrandsNoneOfTheKeptOne(t *testing.T) {
	bubble(t, func(t *testing.T) {
		src, batches := newTopic(), new(list[[]int])
		start(t, stream.ForEach(stream.Batch(src.stream(), 4, time.Hour), taking(2*drainLimit, batches)))
		src.sendOn(0, 0, 1)
		src.sendOn(1, 2, 3)
		pass(0)
		require.False(t, src.revoke(0))
		pass(drainLimit)
		require.Equal(t, [][]int{span(0, 4)}, batches.all())
		require.Equal(t, []int{2, 3}, src.committed())
	})
}

func TestKeyStaysBusyUntilItsOldCallReturns(t *testing.T) {
	bubble(t, func(t *testing.T) {
		src, called, old := newTopic(), new(list[int]), make(chan struct{})
		start(t, stream.To(src.stream(), stream.EachByKey(4, parity, func(_ context.Context, v int) error {
			if called.add(v); v == 0 {
				<-old
			}
			return nil
		})))
		src.send(0, 2)
		pass(0)
		require.False(t, src.revoke(0))
		src.reassign(0)
		src.send(3)
		pass(time.Second)
		require.Equal(t, []int{0, 3}, called.all())
		close(old)
		pass(0)
		require.Equal(t, []int{0, 3, 0, 2}, called.all())
		require.Equal(t, []int{0, 2, 3}, src.committed())
	})
}

func TestSettlingAfterTheEpochChangesNothing(t *testing.T) {
	bubble(t, func(t *testing.T) {
		src := newTopic()
		j, held := holding(t, src.stream())
		src.send(0, 1, 2)
		pass(0)
		require.False(t, src.revoke(0))
		require.Error(t, held.all()[0].Context().Err())
		require.ErrorIs(t, held.all()[0].Ack(), ack.ErrStale)
		require.ErrorIs(t, held.all()[1].Nack(errBoom), ack.ErrStale)
		src.end()
		require.NoError(t, j.wait(), "the message that is still held is not waited for")
		require.Empty(t, src.committed())
	})
}

func TestBackoffEndsWithItsEpoch(t *testing.T) {
	bubble(t, func(t *testing.T) {
		src, failures := newTopic(), new(list[*stream.Failure])
		start(t, stream.ForEach(src.stream(), failOn(0, errBoom), stream.Retry(stream.Backoff{Attempts: 2, Min: time.Hour}), skipInto(failures)))
		src.sendOn(0, 0)
		src.sendOn(1, 1)
		pass(0)
		require.False(t, src.revoke(0))
		pass(time.Second)
		require.Equal(t, []int{1}, src.committed())
		require.Empty(t, failures.all())
	})
}

func TestStopDuringABackoffLeavesTheRecordForRedelivery(t *testing.T) {
	bubble(t, func(t *testing.T) {
		src, failures := newTopic(), new(list[*stream.Failure])
		j := start(t, stream.ForEach(src.stream(), failOn(1, errBoom), stream.Retry(stream.Backoff{Attempts: 2, Min: time.Hour}), skipInto(failures)))
		src.send(0, 1, 2)
		pass(time.Second)
		require.NoError(t, j.stop())
		require.Equal(t, []int{0}, src.committed())
		require.Empty(t, failures.all())
		require.Equal(t, 2, j.Snapshot().InFlight)
	})
}

func TestCallsContextLivesUntilTheDrainLimit(t *testing.T) {
	bubble(t, func(t *testing.T) {
		src := newTopic()
		j, held := holding(t, src.stream(), stream.Drain(5*time.Second))
		src.send(0)
		pass(0)
		j.cancel()
		pass(5*time.Second - 2*slack)
		require.NoError(t, held.all()[0].Context().Err())
		pass(slack)
		require.Error(t, held.all()[0].Context().Err())
		require.NoError(t, j.wait())
	})
}

func TestUntrackedCallThatIsCutShortIsNoFailure(t *testing.T) {
	bubble(t, func(t *testing.T) {
		j := start(t, stream.ForEach(stream.FromSlice([]int{0}), func(ctx context.Context, _ int) error { return hang(ctx) }))
		require.Same(t, stream.ErrIncomplete, j.stop())
	})
}

func TestManyKeysFinishInOrderAcrossARevoke(t *testing.T) {
	bubble(t, func(t *testing.T) {
		const keys = 100_000
		src, calls := newTopic(), make([]atomic.Int32, keys)
		var wrong atomic.Int32
		j := start(t, stream.To(src.stream(), stream.EachByKey(4, func(v int) int { return v / 2 }, func(_ context.Context, v int) error {
			if v == keys/2 {
				time.Sleep(time.Second)
			}
			if int(calls[v/2].Add(1)) != 1+v%2 {
				wrong.Add(1)
			}
			return nil
		})))
		src.send(span(0, keys)...)
		pass(brief)
		require.True(t, src.revoke(0))
		src.reassign(0)
		src.send(span(keys, 2*keys)...)
		src.end()
		require.NoError(t, j.wait())
		require.Zero(t, wrong.Load())
		require.Equal(t, ack.Position{Offset: 2 * keys}, src.tracker(0).Position())
	})
}
