package rx_test

import (
	"context"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/reactivex/rxgo/v2"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir/stream"
	"github.com/weir/weir/stream/rx"
	"github.com/weir/weir/stream/streamtest"
)

// endless counts from 0 until its observation is cancelled, and adds each item that was taken to sent.
func endless(sent *atomic.Int64) rxgo.Observable {
	return rxgo.Defer([]rxgo.Producer{func(ctx context.Context, items chan<- rxgo.Item) {
		for i := 0; rxgo.Of(i).SendContext(ctx, items); i++ {
			sent.Add(1)
		}
	}})
}

func TestFromObservesAnewForEachRun(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		values := rx.From[any](rxgo.Defer([]rxgo.Producer{func(_ context.Context, items chan<- rxgo.Item) {
			items <- rxgo.Of(1)
			items <- rxgo.Of(nil)
		}}))
		for range 2 {
			got, err := stream.Collect(t.Context(), values)
			require.NoError(t, err)
			require.Equal(t, []any{1, nil}, got)
		}
	})
}

func TestFromStopsAtAnErrorOrAWrongType(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		got, err := stream.Collect(t.Context(), rx.From[int](rxgo.Just(1, errBroken, 3)()))
		require.ErrorIs(t, err, errBroken)
		require.Equal(t, []int{1}, got)

		_, err = stream.Collect(t.Context(), rx.From[int](rxgo.Just("secret", 2)()))
		require.ErrorContains(t, err, "of type string, not int")
		require.NotContains(t, err.Error(), "secret")

		_, err = stream.Collect(t.Context(), rx.From[int](nil))
		require.ErrorIs(t, err, stream.ErrConfig)
	})
}

func TestFromCancelsTheObservationWhenThePipelineTakesNoMore(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		odd := rx.From[int](endless(new(atomic.Int64)).Filter(func(v any) bool { return v.(int)%2 == 1 }))
		got, err := stream.Collect(t.Context(), stream.Take(odd, 2))
		require.NoError(t, err)
		require.Equal(t, []int{1, 3}, got)

		err = stream.ForEach(odd, func(context.Context, int) error { return errBroken }).Run(t.Context())
		require.ErrorIs(t, err, errBroken)
	})
}

func TestFromWaitsForASlowPipelineAndADrainFinishesWhatItTook(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var sent atomic.Int64
		var out streamtest.Collector[int]
		gate, result := make(chan struct{}), make(chan error)
		slow := stream.Tap(stream.Buffer(rx.From[int](endless(&sent)), 4), func(context.Context, int) error { <-gate; return nil })
		ctx, cancel := context.WithCancel(t.Context())
		go func() { result <- stream.To(slow, out.Sink()).Run(ctx) }()
		synctest.Wait()
		require.Less(t, sent.Load(), int64(20))

		cancel()
		synctest.Wait()
		close(gate)
		require.ErrorIs(t, <-result, stream.ErrIncomplete)
		require.NotEmpty(t, out.Values())
		require.Len(t, out.Values(), int(sent.Load()))
	})
}
