package stream_test

import (
	"bytes"
	"context"
	"errors"
	"log/slog"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/weir/weir/stream"
)

func reading(read stream.ReadFunc[int]) ints {
	return stream.From(stream.SourceSpec[int]{Open: func(context.Context) (stream.Reader[int], error) { return read, nil }})
}

// A diary is a source and a sink that note each step of their lives, and do at each what at says.
type diary struct {
	list[string]
	at func(ctx context.Context, step string) error
}

func (d *diary) step(ctx context.Context, name string) error {
	if d.add(name); d.at == nil {
		return nil
	}
	return d.at(ctx, name)
}

func (d *diary) Close(ctx context.Context) error { return d.step(ctx, "close source") }

func (d *diary) Read(ctx context.Context, out *stream.Emitter[int]) error {
	out.Emit(0, nil)
	return d.step(ctx, "read")
}

func (d *diary) pipeline() *stream.Pipeline {
	source := stream.From(stream.SourceSpec[int]{Open: func(ctx context.Context) (stream.Reader[int], error) {
		return d, d.step(ctx, "open source")
	}})
	return stream.To(source, stream.NewSink(stream.SinkSpec[int]{Open: func(ctx context.Context) (stream.Writer[int], error) {
		return writer[int]{
			write: func(_ context.Context, m stream.Message[int]) error { return m.Ack() },
			close: func(ctx context.Context) error { return d.step(ctx, "close sink") },
		}, d.step(ctx, "open sink")
	}}))
}

var wholeLife = []string{"open sink", "open source", "read", "close source", "close sink"}

func TestComposingStartsNothingAndEachRunOpensAnew(t *testing.T) {
	bubble(t, func(t *testing.T) {
		d := new(diary)
		p := d.pipeline()
		pass(time.Hour)
		require.Empty(t, d.all())
		require.NoError(t, p.Run(t.Context()))
		require.NoError(t, p.Run(t.Context()))
		require.Equal(t, append(wholeLife[:5:5], wholeLife...), d.all())
	})
}

func TestWhatWasOpenedIsClosedWhicheverStepFails(t *testing.T) {
	bubble(t, func(t *testing.T) {
		for bad, want := range map[string][]string{
			"open sink": {"open sink"}, "open source": {"open sink", "open source", "close sink"},
			"read": wholeLife, "close source": wholeLife, "close sink": wholeLife,
		} {
			for _, fail := range []func() error{func() error { return errBoom }, func() error { panic(errBoom) }} {
				d := &diary{at: func(_ context.Context, step string) error {
					if step == bad {
						return fail()
					}
					return nil
				}}
				require.ErrorIs(t, d.pipeline().Run(t.Context()), errBoom, bad)
				require.Equal(t, want, d.all())
			}
		}
	})
}

func TestStopWhileOpeningIsNoError(t *testing.T) {
	bubble(t, func(t *testing.T) {
		d := &diary{at: func(ctx context.Context, step string) error {
			if step == "open source" {
				return hang(ctx)
			}
			return ctx.Err()
		}}
		require.NoError(t, start(t, d.pipeline()).stop())
		require.Equal(t, []string{"open sink", "open source", "close sink"}, d.all())
	})
}

func TestCancelledContextOpensNothing(t *testing.T) {
	bubble(t, func(t *testing.T) {
		ctx, cancel := context.WithCancel(t.Context())
		cancel()
		d := new(diary)
		require.NoError(t, d.pipeline().Run(ctx))
		require.Empty(t, d.all())
	})
}

func TestPipelineRunsOnceAtATimeAndAChannelServesOneRun(t *testing.T) {
	bubble(t, func(t *testing.T) {
		messages := make(chan stream.Message[time.Time])
		j := start(t, stream.To(stream.Tick(time.Second), stream.ToChan(messages)))
		require.ErrorContains(t, j.Run(t.Context()), "already running")
		pass(time.Minute)
		require.NoError(t, j.stop())
		_, open := <-messages
		require.False(t, open)
		require.ErrorIs(t, j.Run(t.Context()), stream.ErrConfig)
	})
}

func TestCallThatIgnoresItsContextIsAbandonedAndNamed(t *testing.T) {
	eachRetrier(t, func(t *testing.T, sink func(effect) stream.Sink[int]) {
		src, unblock := newTopic(), make(chan struct{})
		deaf := func(_ context.Context, v int) error {
			if v == 1 {
				<-unblock
			}
			return nil
		}
		j := start(t, stream.To(src.stream(), sink(deaf)))
		src.send(0, 1, 2)
		pass(0)
		began := time.Now()
		require.ErrorIs(t, j.stop(), stream.ErrAbandoned)
		require.WithinRange(t, time.Now(), began.Add(drainLimit), began.Add(drainLimit+2*time.Second))
		require.Equal(t, []int{1}, offsets(as[*stream.Failure](t, j.err)))
		close(unblock)
		pass(0)
		require.Equal(t, []int{0}, src.committed())
	})
}

func TestSourceOrSinkThatIgnoresItsContextIsAbandonedAndNamed(t *testing.T) {
	t.Parallel()
	for deaf, stage := range map[string]string{
		"open sink": "sink", "open source": "source", "read": "source", "close source": "source", "close sink": "sink",
	} {
		t.Run(deaf, func(t *testing.T) {
			bubble(t, func(t *testing.T) {
				unblock := make(chan struct{})
				d := &diary{at: func(_ context.Context, step string) error {
					if step == deaf {
						<-unblock
					}
					return nil
				}}
				j, began := start(t, d.pipeline()), time.Now()
				defer close(unblock)
				require.ErrorIs(t, j.stop(), stream.ErrAbandoned)
				require.ErrorContains(t, j.err, `"`+stage+`"`)
				require.Less(t, time.Since(began), 30*time.Second)
				if deaf != "open sink" {
					require.Contains(t, d.all(), "close sink")
				}
			})
		})
	}
}

func TestNothingRunsAfterRunHasReturned(t *testing.T) {
	bubble(t, func(t *testing.T) {
		var late atomic.Int32
		for i := range 1000 {
			ctx, cancel := context.WithCancel(t.Context())
			var returned atomic.Bool
			work := func(_ context.Context, v int) error {
				if time.Sleep(time.Millisecond); returned.Load() {
					late.Add(1)
				}
				if v == 3 && i%4 == 1 {
					return errBoom
				} else if v == 3 && i%4 == 2 {
					cancel()
				}
				return nil
			}
			s := stream.Merge(pools["MapOrdered"](stream.FromSlice(span(0, 9)), 2, work), stream.Tap(stream.FromSlice(span(0, 9)), work))
			if i%4 == 3 {
				s = stream.Take(s, 2)
			}
			err := stream.ForEach(s, work).Run(ctx)
			returned.Store(true)
			cancel()
			require.ErrorIs(t, err, []error{nil, errBoom, stream.ErrIncomplete, nil}[i%4])
		}
		pass(time.Hour)
		require.Zero(t, late.Load())
	})
}

func TestDrainFinishesEveryValueTakenFromAChannel(t *testing.T) {
	bubble(t, func(t *testing.T) {
		values, done := make(chan int, 100), new(list[int])
		for v := range 100 {
			values <- v
		}
		j := start(t, stream.ForEach(stream.Buffer(stream.FromChan(values), 5), taking(time.Second, done)))
		require.Same(t, stream.ErrIncomplete, j.stop())
		require.NotEmpty(t, values)
		require.Equal(t, span(0, 100-len(values)), done.all())
	})
}

func TestDrainLimitThatLosesValuesIsReported(t *testing.T) {
	bubble(t, func(t *testing.T) {
		s := reading(func(ctx context.Context, out *stream.Emitter[int]) error { out.Emit(0, nil); return hang(ctx) })
		require.NoError(t, start(t, stream.ForEach(s, accept[int])).stop())
		require.Same(t, stream.ErrIncomplete, start(t, stream.ForEach(s, hangOn(0))).stop())
	})
}

func TestTickDropsTicksWhileThePipelineIsBusy(t *testing.T) {
	bubble(t, func(t *testing.T) {
		began, ticks := time.Now(), new(list[time.Time])
		require.NoError(t, stream.ForEach(stream.Take(stream.Tick(time.Second), 3), taking(3500*time.Millisecond, ticks)).Run(t.Context()))
		require.Equal(t, []time.Time{began.Add(time.Second), began.Add(2 * time.Second), began.Add(5 * time.Second)}, ticks.all())
	})
}

func TestLogsNameTheRecordButNotTheErrorsText(t *testing.T) {
	bubble(t, func(t *testing.T) {
		var log bytes.Buffer
		src := newTopic()
		j := start(t, stream.ForEach(src.stream(), failOn(7, errors.New("card 4111")),
			stream.OnFailure(stream.Ignore(nil)), stream.Logger(slog.New(slog.NewTextHandler(&log, nil)))))
		src.send(7)
		src.end()
		require.NoError(t, j.wait())
		require.Contains(t, log.String(), "stage=each topic=numbers partition=0 offset=7")
		require.NotContains(t, log.String(), "card")
	})
}
