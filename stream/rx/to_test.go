package rx_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/reactivex/rxgo/v2"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir/health"
	"github.com/weir/weir/stream"
	"github.com/weir/weir/stream/rx"
	"github.com/weir/weir/stream/streamtest"
)

// Every test runs in a synctest bubble, which fails if a goroutine is left.

const acked, nacked, unfinished = streamtest.Acked, streamtest.Nacked, streamtest.Unfinished

var errBroken = errors.New("broken")

func message(item rxgo.Item) stream.Message[int] { return item.V.(stream.Message[int]) }

// rest acks the messages up to completion, and returns the errors.
func rest(items <-chan rxgo.Item) (err error) {
	for item := range items {
		if item.Error() {
			err = errors.Join(err, item.E)
		} else {
			err = errors.Join(err, message(item).Ack())
		}
	}
	return err
}

func TestToCompletesOnceEveryMessageIsSettled(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		in := streamtest.NewSource(1, 2)
		o := rx.To(t.Context(), in.Stream(), stream.Name("numbers"))
		synctest.Wait()
		require.Equal(t, health.Snapshot{Name: "numbers", Phase: health.Idle}, o.Snapshot())

		items := o.Observe()
		first, second := message(<-items), message(<-items)
		require.Equal(t, []int{1, 2}, []int{first.Value, second.Value})
		require.NoError(t, second.Ack())
		synctest.Wait()
		require.Equal(t, health.Running, o.Snapshot().Phase)
		require.Equal(t, []streamtest.Outcome{unfinished, acked}, in.Outcomes())

		require.NoError(t, errors.Join(first.Ack(), rest(items)))
		require.Equal(t, health.Stopped, o.Snapshot().Phase)
	})
}

func TestToEndsWithRunsError(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		failing := stream.Tap(stream.FromSlice([]int{1}), func(context.Context, int) error { return errBroken })
		require.ErrorIs(t, rest(rx.To(t.Context(), failing).Observe()), errBroken)
		require.ErrorIs(t, rest(rx.To(t.Context(), stream.Stream[int]{}).Observe()), stream.ErrConfig)
	})
}

func TestToTakesANackDownTheFailurePath(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		in := streamtest.NewSource(1)
		items := rx.To(t.Context(), in.Stream(), stream.Retry(stream.Backoff{Attempts: 2})).Observe()
		require.NoError(t, message(<-items).Nack(errBroken))
		require.NoError(t, message(<-items).Nack(errBroken))
		require.ErrorIs(t, rest(items), errBroken)
		require.Equal(t, []streamtest.Outcome{nacked}, in.Outcomes())
	})
}

func TestToDrainsWhenItsContextIsCancelled(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithCancel(t.Context())
		in := streamtest.NewSource(1, 2, 3)
		items := rx.To(ctx, in.Stream()).Observe()
		first := message(<-items)
		synctest.Wait() // the second is on offer, so it has started
		cancel()
		synctest.Wait()
		require.NoError(t, first.Ack())
		require.ErrorIs(t, rest(items), stream.ErrIncomplete)
		require.Equal(t, []streamtest.Outcome{acked, acked, unfinished}, in.Outcomes())
	})
}

func TestToAbortsWhenTheObserverHasGone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		observation, leave := context.WithCancel(t.Context())
		in := streamtest.NewSource(1, 2, 3)
		o := rx.To(context.Background(), in.Stream())
		chain := o.Map(func(_ context.Context, v any) (any, error) {
			if m := v.(stream.Message[int]); m.Value == 1 {
				return m, nil
			}
			return nil, errBroken
		})
		require.ErrorIs(t, rest(chain.Observe(rxgo.WithContext(observation))), errBroken)
		leave()
		synctest.Wait()
		require.Equal(t, health.Stopped, o.Snapshot().Phase)
		require.Equal(t, []streamtest.Outcome{acked, unfinished, unfinished}, in.Outcomes())
	})
}

func TestToLeavesNothingIfTheObserverHadGoneAlready(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		observation, leave := context.WithCancel(t.Context())
		leave()
		o := rx.To(context.Background(), stream.Tick(time.Second))
		o.Observe(rxgo.WithContext(observation))
		synctest.Wait()
		require.Equal(t, health.Stopped, o.Snapshot().Phase)
	})
}

func TestToWaitsForASlowObserver(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const n = 20_000
		var read atomic.Int64
		counted := stream.Tap(stream.FromSlice(make([]int, n)), func(context.Context, int) error { read.Add(1); return nil })
		items := rx.To(t.Context(), counted).Observe()
		synctest.Wait()
		require.Less(t, read.Load(), int64(n/4))
		require.NoError(t, rest(items))
		require.EqualValues(t, n, read.Load())
	})
}

func TestToFailsLivenessForAMessageThatAnOperatorDropped(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		o := rx.To(t.Context(), streamtest.NewSource(1, 2).Stream())
		require.NoError(t, message(<-o.Skip(1).Observe(rxgo.WithContext(t.Context()))).Ack())
		time.Sleep(2 * time.Minute)
		require.ErrorContains(t, health.Live(o.Snapshot()), "offset 0")
	})
}
