package stream_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/weir/weir/ack"
	"github.com/weir/weir/stream"
)

func TestFailureStopsAndNamesStageAndRecord(t *testing.T) {
	bubble(t, func(t *testing.T) {
		src := newTopic()
		j := start(t, stream.To(stream.Tap(src.stream(), failOn(2, errBoom), stream.Name("charge")), stream.Discard[int]()))
		src.sendOn(7, span(0, 5)...)
		require.EqualError(t, j.wait(), `stream: stage "charge" failed on topic "numbers" partition 7 offset 2: boom`)
		require.Equal(t, []int{0, 1}, src.committed())
	})
}

func TestFailingStageStartsNoLaterRecordOfTheKeyAndKeepsNothingAbove(t *testing.T) {
	bubble(t, func(t *testing.T) {
		src, called := newTopic(), new(list[int])
		started := stream.Tap(src.stream(), accept[int]) // so that a drain alone would finish them
		j := start(t, stream.To(started, stream.EachByKey(4, parity, func(_ context.Context, v int) error {
			if called.add(v); v != 2 {
				return nil
			}
			time.Sleep(time.Second)
			return errBoom
		})))
		src.send(span(0, 8)...)
		require.ErrorIs(t, j.wait(), errBoom)
		require.Equal(t, []int{0, 1, 2, 3, 5, 7}, sorted(called.all()))
		require.Equal(t, ack.Position{Offset: 2}, src.tracker(0).Position())
	})
}

func TestOrderedStageEmitsNothingAfterItsFailure(t *testing.T) {
	bubble(t, func(t *testing.T) {
		got, err := stream.Collect(t.Context(), stream.MapOrdered(stream.FromSlice(span(0, 8)), 8, mapping(func(ctx context.Context, v int) error {
			time.Sleep(time.Duration(8-v) * time.Second)
			return failOn(3, errBoom)(ctx, v)
		})))
		require.ErrorIs(t, err, errBoom)
		require.Equal(t, span(0, 3), got)
	})
}

func TestGoexitInACallStopsThePipeline(t *testing.T) {
	bubble(t, func(t *testing.T) {
		exit := mapping(func(context.Context, int) error { runtime.Goexit(); return nil })
		one := stream.FromSlice([]int{0})
		exiting := reading(func(context.Context, *stream.Emitter[int]) error { runtime.Goexit(); return nil })
		for _, s := range []ints{stream.Map(one, exit), stream.MapOrdered(one, 2, exit), exiting, stream.Buffer(exiting, 1)} {
			require.ErrorContains(t, start(t, stream.To(s, stream.Discard[int]())).wait(), "Goexit")
		}
	})
}

func TestRecordIsAckedOnlyOnceThePolicyHasFinished(t *testing.T) {
	bubble(t, func(t *testing.T) {
		src, letters := newTopic(), new(list[stream.Message[*stream.Failure]])
		j := start(t, stream.ForEach(src.stream(), failOn(1, errBoom), stream.OnFailure(stream.Manual(letters.add))))
		src.send(0, 1, 2)
		src.end()
		pass(time.Second)
		require.Equal(t, []int{0, 2}, src.committed())
		letter := letters.all()[0]
		require.Equal(t, &stream.Failure{Stage: "each", Attempts: 1, Origins: []ack.Origin{origin(0, 1)}, Err: errBoom}, letter.Value)
		require.Equal(t, origin(0, 1), ack.FromContext(letter.Context()).Origin())
		require.NoError(t, letter.Ack())
		require.NoError(t, j.wait())
		require.Equal(t, span(0, 3), src.committed())
	})
}

func TestFailingPolicyStopsThePipeline(t *testing.T) {
	bubble(t, func(t *testing.T) {
		src, errFull := newTopic(), errors.New("disk full")
		policy := stream.Each(func(context.Context, *stream.Failure) error { return errFull }, stream.Name("park"))
		j := start(t, stream.ForEach(src.stream(), failOn(1, errBoom), stream.OnFailure(policy)))
		src.send(0, 1, 2)
		require.ErrorIs(t, j.wait(), errFull)
		require.Equal(t, "park", as[*stream.Failure](t, j.err).Stage)
		require.Equal(t, []int{0}, src.committed())
	})
}

func TestStagesPolicyOverridesThePipelines(t *testing.T) {
	bubble(t, func(t *testing.T) {
		own, shared := new(list[*stream.Failure]), new(list[*stream.Failure])
		s := stream.Tap(stream.FromSlice(span(0, 9)), failOn(1, errBoom), skipInto(own))
		s = stream.Tap(s, failOn(2, errBoom))
		s = stream.Tap(s, failOn(4, errBoom), stream.StopOnFailure())
		got, err := stream.Collect(t.Context(), s, skipInto(shared))
		require.Equal(t, []int{0, 3}, got)
		require.Equal(t, "tap-3", as[*stream.Failure](t, err).Stage)
		require.Equal(t, []*stream.Failure{{Stage: "tap", Attempts: 1, Err: errBoom}}, own.all())
		require.Equal(t, []*stream.Failure{{Stage: "tap-2", Attempts: 1, Err: errBoom}}, shared.all())
	})
}

func TestFatalErrorStopsDespiteRetriesAndPolicy(t *testing.T) {
	bubble(t, func(t *testing.T) {
		failures := new(list[*stream.Failure])
		err := stream.ForEach(stream.FromSlice(span(0, 3)), failOn(1, fmt.Errorf("wrapped: %w", stream.Fatal(errBoom))),
			stream.Retry(stream.Backoff{Attempts: 5}), skipInto(failures)).Run(t.Context())
		require.ErrorIs(t, err, errBoom)
		require.Equal(t, 1, as[*stream.Failure](t, err).Attempts)
		require.Empty(t, failures.all())
	})
}

func TestFailedFlushStopsThePipeline(t *testing.T) {
	bubble(t, func(t *testing.T) {
		sink := stream.NewSink(writer[int]{
			write: func(context.Context, stream.Message[int]) error { return nil },
			flush: func(context.Context) error { return errBoom },
		}.spec())
		require.ErrorIs(t, stream.To(stream.FromSlice([]int{0}), sink, stream.OnFailure(stream.Ignore(nil))).Run(t.Context()), errBoom)
	})
}

func TestBisectGivesOnlyBadMembersToThePolicy(t *testing.T) {
	bubble(t, func(t *testing.T) {
		src, written, failures := newTopic(), new(list[int]), new(list[*stream.Failure])
		j := start(t, stream.To(src.stream(), stream.Bisect(16, time.Second, func(_ context.Context, batch []int) error {
			if slices.Contains(batch, 3) || slices.Contains(batch, 12) {
				return errBoom
			}
			for _, v := range batch {
				written.add(v)
			}
			return nil
		}), stream.Retry(stream.Backoff{Attempts: 2}), skipInto(failures)))
		src.send(span(0, 20)...)
		src.end()
		require.NoError(t, j.wait())
		require.Equal(t, []int{3, 12}, offsets(failures.all()...))
		require.Equal(t, slices.Concat(span(0, 3), span(4, 12), span(13, 20)), written.all())
		require.Equal(t, span(0, 20), src.committed())
	})
}

func TestRunReportsABoundedNumberOfFailures(t *testing.T) {
	bubble(t, func(t *testing.T) {
		err := stream.To(stream.FromSlice(span(0, 50)), stream.EachByKey(50, self, func(context.Context, int) error {
			time.Sleep(time.Second)
			return errBoom
		})).Run(t.Context())
		require.Len(t, err.(interface{ Unwrap() []error }).Unwrap(), 10)
	})
}
