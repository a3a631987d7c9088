package stream_test

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/weir/weir/ack"
	"github.com/weir/weir/stream"
)

// holding starts a pipeline that leaves the stream's values, as messages, to the test.
func holding[T any](t *testing.T, s stream.Stream[T], opts ...stream.Option) (*job, *list[stream.Message[T]]) {
	held := new(list[stream.Message[T]])
	return start(t, stream.To(s, stream.Manual(held.add), opts...)), held
}

func thrice(_ context.Context, v int) ([]int, error) { return []int{v, v, v}, nil }

func TestFilteredRecordIsAckedAndKeptOneWaitsForTheSink(t *testing.T) {
	bubble(t, func(t *testing.T) {
		src := newTopic()
		_, held := holding(t, stream.Filter(src.stream(), func(v int) bool { return v == 1 }))
		src.send(0, 1, 2)
		pass(0)
		require.Equal(t, []int{0, 2}, src.committed())
		require.NoError(t, held.all()[0].Ack())
		require.Equal(t, span(0, 3), src.committed())
	})
}

func TestBatchSettlesItsMembers(t *testing.T) {
	bubble(t, func(t *testing.T) {
		src := newTopic()
		j, held := holding(t, stream.Batch(src.stream(), 2, time.Hour))
		src.send(0, 1, 2, 3)
		pass(0)
		require.Empty(t, src.committed())
		require.NoError(t, held.all()[0].Ack())
		require.NoError(t, held.all()[1].Nack(errBoom))
		require.Equal(t, []int{2, 3}, offsets(as[*stream.Failure](t, j.wait())))
		require.Equal(t, []int{0, 1}, src.committed())
	})
}

func TestRecordThatBecameSeveralSettlesAfterTheLast(t *testing.T) {
	t.Parallel()
	for name, fanOut := range map[string]func(stream.Sink[int]) stream.Sink[int]{
		"FlatMap": func(sink stream.Sink[int]) stream.Sink[int] {
			return stream.Through(func(s ints) ints { return stream.FlatMap(s, thrice) }, sink)
		},
		"Flatten": func(sink stream.Sink[int]) stream.Sink[int] {
			return stream.Through(func(s ints) ints { return stream.Flatten(stream.Map(s, thrice)) }, sink)
		},
		"Broadcast": func(sink stream.Sink[int]) stream.Sink[int] { return stream.Broadcast(sink, sink, sink) },
	} {
		for ending, finishes := range map[string]bool{"finished": true, "killed": false} {
			t.Run(name+"/"+ending, func(t *testing.T) {
				bubble(t, func(t *testing.T) {
					src, held := newTopic(), new(list[stream.Message[int]])
					j := start(t, stream.To(src.stream(), fanOut(stream.Manual(held.add))))
					src.send(0)
					pass(0)
					require.NoError(t, held.all()[2].Ack())
					require.NoError(t, held.all()[0].Ack())
					require.Empty(t, src.committed())
					if finishes {
						require.NoError(t, held.all()[1].Ack())
						require.Equal(t, []int{0}, src.committed())
						return
					}
					j.Abort()
					require.NoError(t, j.wait())
					require.ErrorIs(t, held.all()[1].Ack(), ack.ErrStale)
					require.Empty(t, src.committed())
				})
			})
		}
	}
}

func TestSecondSettleDoesNothingAndSaysSo(t *testing.T) {
	bubble(t, func(t *testing.T) {
		j, held := holding(t, stream.FromSlice(span(0, 200)))
		pass(0)
		var wins atomic.Int32
		var racers sync.WaitGroup
		for range 3 {
			racers.Go(func() {
				for _, m := range held.all()[1:] {
					if m.Ack() == nil {
						wins.Add(1)
					}
				}
			})
		}
		racers.Wait()
		require.EqualValues(t, 199, wins.Load())
		require.ErrorIs(t, held.all()[1].Ack(), ack.ErrSettled)
		require.ErrorIs(t, held.all()[1].Nack(errBoom), ack.ErrSettled)
		require.ErrorIs(t, stream.Message[int]{}.Ack(), ack.ErrSettled)
		require.NoError(t, held.all()[0].Ack())
		require.NoError(t, j.wait())
	})
}

func TestCallsContextNamesItsRecordAndHasRunsValues(t *testing.T) {
	bubble(t, func(t *testing.T) {
		type key struct{}
		src, contexts := newTopic(), new(list[context.Context])
		p := stream.ForEach(stream.MapOrdered(src.stream(), 2, same[int]), func(ctx context.Context, _ int) error {
			contexts.add(ctx)
			return nil
		})
		go func() { pass(0); src.sendOn(3, 7, 8); src.end() }()
		require.NoError(t, p.Run(context.WithValue(t.Context(), key{}, "value")))
		require.Len(t, contexts.all(), 2)
		for i, ctx := range contexts.all() {
			require.Equal(t, origin(3, 7+i), ack.FromContext(ctx).Origin())
			require.Equal(t, "value", ctx.Value(key{}))
		}
	})
}

// A forwarding is an operator whose messages the test forwards.
type forwarding struct {
	out  stream.Output[int, int]
	held list[stream.Message[int]]
}

func (f *forwarding) open(_ context.Context, out stream.Output[int, int]) (stream.Writer[int], error) {
	f.out = out
	return writer[int]{write: func(_ context.Context, m stream.Message[int]) error { f.held.add(m); return nil }}, nil
}

func TestForwardedMessagesSettleAfterAllTheirValues(t *testing.T) {
	bubble(t, func(t *testing.T) {
		src, f := newTopic(), new(forwarding)
		_, results := holding(t, stream.Transform(src.stream(), f.open))
		src.send(0, 1, 2)
		pass(0)
		require.NoError(t, f.out.Forward(f.held.all()[:2], 10, 11))
		require.NoError(t, f.out.Forward(f.held.all()[2:]))
		require.ErrorIs(t, f.out.Forward(f.held.all(), 12), ack.ErrSettled)
		pass(0)
		require.Len(t, results.all(), 2)
		require.NoError(t, results.all()[0].Ack())
		require.Equal(t, []int{2}, src.committed())
		require.NoError(t, results.all()[1].Ack())
		require.Equal(t, span(0, 3), src.committed())
	})
}

func TestForwardEmitsNothingForRecordsThatHaveGone(t *testing.T) {
	t.Parallel()
	for name, opts := range map[string][]stream.Option{"started": nil, "pure": {stream.Pure()}} {
		t.Run(name, func(t *testing.T) {
			bubble(t, func(t *testing.T) {
				src, f, got := newTopic(), new(forwarding), new(list[int])
				j := start(t, stream.ForEach(stream.Transform(src.stream(), f.open, opts...), got.put, stream.Drain(brief)))
				src.send(0, 1)
				pass(0)
				src.revoke(0)
				err := f.out.Forward(f.held.all(), 10)
				src.end()
				require.NoError(t, j.wait())
				require.Empty(t, got.all())
				require.ErrorIs(t, err, ack.ErrStale)
			})
		})
	}
}

func TestTakeAcksNothingBeyondItsCut(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		cut       func(ints) ints
		got, done []int
	}{
		"Take":             {func(s ints) ints { return stream.Take(s, 3) }, span(0, 3), span(0, 3)},
		"TakeWhile":        {func(s ints) ints { return stream.TakeWhile(s, func(v int) bool { return v != 3 }) }, span(0, 3), span(0, 3)},
		"behind a pool":    {func(s ints) ints { return stream.Take(stream.MapOrdered(s, 4, same[int]), 3) }, span(0, 3), span(0, 3)},
		"inside a fan-out": {func(s ints) ints { return stream.Take(stream.FlatMap(s, thrice), 4) }, []int{0, 0, 0, 1}, []int{0}},
		"before a batch":   {func(s ints) ints { return stream.Flatten(stream.Batch(stream.Take(s, 3), 9, 2*time.Hour)) }, span(0, 3), span(0, 3)},
		"none":             {func(s ints) ints { return stream.Take(s, 0) }, nil, nil},
	} {
		t.Run(name, func(t *testing.T) {
			bubble(t, func(t *testing.T) {
				src, got := newTopic(), new(list[int])
				j := start(t, stream.ForEach(c.cut(src.stream()), got.put))
				src.send(span(0, 50)...)
				require.NoError(t, j.wait())
				require.Equal(t, c.got, got.all())
				require.Equal(t, c.done, src.committed())
			})
		})
	}
}

func TestValuesAcksWhatTheLoopHasFinished(t *testing.T) {
	bubble(t, func(t *testing.T) {
		src := newTopic()
		go func() { pass(0); src.send(span(0, 9)...) }()
		for v, err := range stream.Values(t.Context(), src.stream()) {
			require.NoError(t, err)
			require.Equal(t, span(0, v), src.committed())
			if v == 3 {
				break
			}
		}
		require.Equal(t, span(0, 3), src.committed())
	})
}

func TestValuesAndCollectEndWithRunsError(t *testing.T) {
	bubble(t, func(t *testing.T) {
		s := stream.Tap(stream.FromSlice(span(0, 9)), failOn(2, errBoom))
		got, err := stream.Collect(t.Context(), s)
		require.ErrorIs(t, err, errBoom)
		require.Equal(t, []int{0, 1}, got)

		got, err = nil, nil
		for v, failure := range stream.Values(t.Context(), s) {
			require.NoError(t, err, "the error is last")
			if err = failure; err == nil {
				got = append(got, v)
			}
		}
		require.ErrorIs(t, err, errBoom)
		require.Equal(t, []int{0, 1}, got)
	})
}
