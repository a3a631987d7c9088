package stream_test

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/weir/weir/ack"
	"github.com/weir/weir/internal/kafkatest"
	"github.com/weir/weir/stream"
)

const (
	drainLimit = 20 * time.Second // the default
	// slack covers the short sleep of a pool's spare worker.
	slack = time.Millisecond
)

var errBoom = errors.New("boom")

func TestMain(m *testing.M) {
	slog.SetDefault(slog.New(slog.DiscardHandler))
	os.Exit(m.Run())
}

// bubble runs a test in virtual time. It fails if any goroutine remains at the end.
func bubble(t *testing.T, test func(*testing.T)) {
	t.Helper()
	t.Parallel()
	synctest.Test(t, test)
}

// pass lets d go by, and then whatever else can happen at once.
func pass(d time.Duration) {
	time.Sleep(d + slack)
	synctest.Wait()
}

// A job is a pipeline that runs in the background.
type job struct {
	*stream.Pipeline
	t      *testing.T
	cancel context.CancelFunc
	ended  chan struct{}
	err    error
}

func start(t *testing.T, p *stream.Pipeline) *job {
	ctx, cancel := context.WithCancel(t.Context())
	j := &job{Pipeline: p, t: t, cancel: cancel, ended: make(chan struct{})}
	go func() {
		defer close(j.ended)
		j.err = p.Run(ctx)
	}()
	t.Cleanup(func() { p.Abort(); <-j.ended })
	synctest.Wait()
	return j
}

func (j *job) wait() error {
	j.t.Helper()
	select {
	case <-j.ended:
	case <-time.After(time.Hour):
		require.FailNow(j.t, "Run has not returned")
	}
	return j.err
}

func (j *job) stop() error {
	j.t.Helper()
	j.cancel()
	return j.wait()
}

// A list is a journal that can stand in for an effect.
type list[T any] struct{ kafkatest.Journal[T] }

func (l *list[T]) add(v T)                          { l.Add(v) }
func (l *list[T]) put(_ context.Context, v T) error { l.Add(v); return nil }
func (l *list[T]) all() []T                         { return slices.Clone(l.All()) }

// span returns the numbers from from up to, but not including, to.
func span(from, to int) (values []int) {
	for v := from; v < to; v++ {
		values = append(values, v)
	}
	return values
}

func sorted(values []int) []int { return slices.Sorted(slices.Values(values)) }

func self(v int) int   { return v }
func parity(v int) int { return v % 2 }

func same[T any](_ context.Context, v T) (T, error) { return v, nil }
func accept[T any](context.Context, T) error        { return nil }
func sum(total, v int) (int, error)                 { return total + v, nil }

// mapping makes an effect into a function for Map that keeps the value.
func mapping[T any](effect func(context.Context, T) error) func(context.Context, T) (T, error) {
	return func(ctx context.Context, v T) (T, error) { return v, effect(ctx, v) }
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func hang(ctx context.Context) error {
	<-ctx.Done()
	return ctx.Err()
}

func failOn(bad int, err error) func(context.Context, int) error {
	return func(_ context.Context, v int) error {
		if v == bad {
			return err
		}
		return nil
	}
}

func skipInto(failures *list[*stream.Failure]) stream.Option {
	return stream.OnFailure(stream.Ignore(failures.add))
}

func as[E error](t *testing.T, err error) E {
	t.Helper()
	var target E
	require.ErrorAs(t, err, &target)
	return target
}

// offsets returns those of the records behind the failures.
func offsets(failures ...*stream.Failure) (all []int) {
	for _, f := range failures {
		for _, origin := range f.Origins {
			all = append(all, int(origin.Offset))
		}
	}
	return all
}

func origin(partition int32, offset int) ack.Origin {
	return ack.Origin{Topic: "numbers", Partition: partition, Offset: int64(offset)}
}

// A writer is a stream.Writer made of functions, of which the last two may be nil.
type writer[T any] struct {
	write        func(context.Context, stream.Message[T]) error
	flush, close func(context.Context) error
}

func (w writer[T]) Write(ctx context.Context, m stream.Message[T]) error { return w.write(ctx, m) }
func (w writer[T]) Flush(ctx context.Context) error                      { return callIfSet(ctx, w.flush) }
func (w writer[T]) Close(ctx context.Context) error                      { return callIfSet(ctx, w.close) }

func (w writer[T]) spec() stream.SinkSpec[T] {
	return stream.SinkSpec[T]{Open: func(context.Context) (stream.Writer[T], error) { return w, nil }}
}

func callIfSet(ctx context.Context, fn func(context.Context) error) error {
	if fn == nil {
		return nil
	}
	return fn(ctx)
}

// relay is an operator made with Transform that has an effect and passes each value on.
func relay[T any](s stream.Stream[T], effect func(context.Context, T) error, opts ...stream.Option) stream.Stream[T] {
	return stream.Transform(s, func(_ context.Context, out stream.Output[T, T]) (stream.Writer[T], error) {
		return writer[T]{write: func(ctx context.Context, m stream.Message[T]) error {
			err := effect(ctx, m.Value)
			if err == nil {
				_ = out.Forward([]stream.Message[T]{m}, m.Value)
			}
			return err
		}}, nil
	}, opts...)
}
