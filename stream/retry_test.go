package stream_test

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/time/rate"

	"github.com/weir/weir/health"
	"github.com/weir/weir/stream"
)

var unlimited = rate.NewLimiter(rate.Inf, 0)

// retriers has a sink for each way in which the engine waits out a backoff.
var retriers = map[string]func(effect) stream.Sink[int]{
	"in place":  func(work effect) stream.Sink[int] { return stream.Each(work) },
	"in a pool": func(work effect) stream.Sink[int] { return stream.EachByKey(1, self, work) },
	"by a nack": func(work effect) stream.Sink[int] { return stream.Manual(rig{work: work}.settle) },
}

func eachRetrier(t *testing.T, test func(*testing.T, func(effect) stream.Sink[int])) {
	t.Parallel()
	for name, sink := range retriers {
		t.Run(name, func(t *testing.T) { bubble(t, func(t *testing.T) { test(t, sink) }) })
	}
}

// waits runs one value that always fails, and returns the waits between its attempts.
func waits(t *testing.T, sink func(effect) stream.Sink[int], failure error, opts ...stream.Option) (between []time.Duration) {
	var last time.Time
	err := stream.To(stream.FromSlice([]int{0}), sink(func(context.Context, int) error {
		if !last.IsZero() {
			between = append(between, time.Since(last))
		}
		last = time.Now()
		return failure
	}), opts...).Run(t.Context())
	require.ErrorIs(t, err, errBoom)
	require.Equal(t, len(between)+1, as[*stream.Failure](t, err).Attempts)
	return between
}

func TestBackoffDoublesUpToMaxWithJitter(t *testing.T) {
	eachRetrier(t, func(t *testing.T, sink func(effect) stream.Sink[int]) {
		got := waits(t, sink, errBoom, stream.Retry(stream.Backoff{Attempts: 100, Min: time.Second, Max: 5 * time.Second}))
		require.Len(t, got, 99)
		for i, wait := range got {
			full := min(time.Second<<min(i, 3), 5*time.Second)
			require.GreaterOrEqual(t, wait, full*3/4)
			require.LessOrEqual(t, wait, full+slack)
		}
		require.Greater(t, slices.Max(got[3:])-slices.Min(got[3:]), 500*time.Millisecond)
	})
}

func TestErrorsSteerTheirRetries(t *testing.T) {
	eachRetrier(t, func(t *testing.T, sink func(effect) stream.Sink[int]) {
		thrice := stream.Retry(stream.Backoff{Attempts: 3})
		require.Empty(t, waits(t, sink, errBoom), "there is no retry by default")
		require.Empty(t, waits(t, sink, fmt.Errorf("wrapped: %w", stream.Permanent(errBoom)), thrice))
		require.InDeltaSlice(t, []time.Duration{time.Minute, time.Minute}, waits(t, sink, stream.RetryAfter(errBoom, time.Minute), thrice), float64(slack))
	})
}

func TestMarksLeaveNilAlone(t *testing.T) {
	t.Parallel()
	require.NoError(t, stream.Permanent(nil))
	require.NoError(t, stream.Fatal(nil))
	require.NoError(t, stream.RetryAfter(nil, time.Second))
}

func TestTimeoutIsForEachAttempt(t *testing.T) {
	bubble(t, func(t *testing.T) {
		var took []time.Duration
		err := stream.ForEach(stream.FromSlice([]int{0}), func(ctx context.Context, _ int) error {
			defer func(began time.Time) { took = append(took, time.Since(began)) }(time.Now())
			return sleep(ctx, time.Minute)
		}, stream.Timeout(time.Second), stream.Retry(stream.Backoff{Attempts: 2})).Run(t.Context())
		require.ErrorIs(t, err, context.DeadlineExceeded)
		require.Equal(t, []time.Duration{time.Second, time.Second}, took)
	})
}

func TestRateLimitPacesRetriesToo(t *testing.T) {
	eachRetrier(t, func(t *testing.T, sink func(effect) stream.Sink[int]) {
		got := waits(t, sink, errBoom, stream.Retry(stream.Backoff{Attempts: 3}), stream.RateLimit(rate.NewLimiter(rate.Every(time.Minute), 1)))
		require.InDeltaSlice(t, []time.Duration{time.Minute, time.Minute}, got, float64(slack))
	})
}

func TestBrokenLimiterStopsThePipeline(t *testing.T) {
	eachRetrier(t, func(t *testing.T, sink func(effect) stream.Sink[int]) {
		for text, limiter := range map[string]*rate.Limiter{"burst": rate.NewLimiter(1, 0), "panic": nil} {
			called := new(list[int])
			err := stream.To(stream.FromSlice([]int{0}), sink(called.put), stream.RateLimit(limiter)).Run(t.Context())
			require.ErrorContains(t, err, "rate limit")
			require.ErrorContains(t, err, text)
			require.Empty(t, called.all())
		}
	})
}

func TestKeyInBackoffKeepsItsOrderAndHoldsNoWorker(t *testing.T) {
	bubble(t, func(t *testing.T) {
		called := new(list[int])
		j := start(t, stream.To(stream.FromSlice(span(0, 6)), stream.EachByKey(1, parity, func(_ context.Context, v int) error {
			if called.add(v); len(called.all()) == 1 {
				return errBoom
			}
			return nil
		}), stream.Retry(stream.Backoff{Attempts: 2, Min: time.Minute})))
		pass(0)
		require.Equal(t, []int{0, 1, 3, 5}, called.all())
		require.NoError(t, j.wait())
		require.Equal(t, []int{0, 1, 3, 5, 0, 2, 4}, called.all())
	})
}

func TestNackOfASinkThatRetriesByItselfIsFinal(t *testing.T) {
	bubble(t, func(t *testing.T) {
		spec := writer[int]{write: func(_ context.Context, m stream.Message[int]) error { return m.Nack(errBoom) }}.spec()
		spec.Retries = true
		err := stream.To(stream.FromSlice([]int{0}), stream.NewSink(spec), stream.Retry(stream.Backoff{Attempts: 3})).Run(t.Context())
		require.Equal(t, 1, as[*stream.Failure](t, err).Attempts)
		require.True(t, stream.IsPermanent(err))
	})
}

func TestOutageHoldsFailuresAndPausesIntakeUntilACallSucceeds(t *testing.T) {
	eachRetrier(t, func(t *testing.T, sink func(effect) stream.Sink[int]) {
		src, taken, failures := newTopic(), new(list[int]), new(list[*stream.Failure])
		var up atomic.Bool
		j := start(t, stream.To(stream.Tap(src.stream(), taken.put), sink(func(context.Context, int) error {
			if up.Load() {
				return nil
			}
			return errBoom
		}), skipInto(failures)))
		for v := range 30 {
			src.send(v)
			pass(time.Minute)
		}
		require.Equal(t, span(0, 10), offsets(failures.all()...))
		require.Equal(t, span(0, 11), taken.all())
		require.ErrorContains(t, health.Ready(j.Snapshot()), "outage")
		require.NoError(t, j.Check(t.Context()))

		up.Store(true)
		pass(time.Minute)
		require.NoError(t, health.Ready(j.Snapshot()))
		require.Equal(t, span(0, 30), src.committed())
		require.Len(t, failures.all(), 10)
	})
}

func TestWhatIsNoOutage(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		work     effect
		after    int
		failures int
	}{
		"permanent errors": {func(context.Context, int) error { return stream.Permanent(errBoom) }, 10, 40},
		"turned off":       {func(context.Context, int) error { return errBoom }, 0, 40},
		"not in a row":     {func(ctx context.Context, v int) error { return failOn(0, errBoom)(ctx, v%2) }, 2, 20},
	} {
		t.Run(name, func(t *testing.T) {
			bubble(t, func(t *testing.T) {
				failures := new(list[*stream.Failure])
				j := start(t, stream.ForEach(stream.FromSlice(span(0, 40)), c.work, skipInto(failures), stream.OutageAfter(c.after)))
				require.NoError(t, j.wait())
				require.Len(t, failures.all(), c.failures)
			})
		})
	}
}

func TestStopInAnOutageLeavesHeldRecordsForRedelivery(t *testing.T) {
	eachRetrier(t, func(t *testing.T, sink func(effect) stream.Sink[int]) {
		src, failures := newTopic(), new(list[*stream.Failure])
		j := start(t, stream.To(src.stream(), sink(func(context.Context, int) error { return errBoom }), skipInto(failures), stream.OutageAfter(2)))
		src.send(span(0, 9)...)
		pass(time.Minute)
		require.NoError(t, j.stop())
		require.Equal(t, []int{0, 1}, offsets(failures.all()...))
		require.Equal(t, []int{0, 1}, src.committed())
	})
}
