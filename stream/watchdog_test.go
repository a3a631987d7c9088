package stream_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/time/rate"

	"github.com/weir/weir/health"
	"github.com/weir/weir/stream"
)

const maxAge = time.Minute // the default

func (j *job) requireLiveFor(d time.Duration) {
	j.t.Helper()
	for range 100 {
		pass(d / 100)
		require.NoError(j.t, j.Check(j.t.Context()))
	}
}

func (j *job) requireOverdue(stage string, offset int) health.MaxAgeError {
	j.t.Helper()
	overdue := as[*health.MaxAgeError](j.t, j.Check(j.t.Context()))
	require.Equal(j.t, stage, overdue.Stage)
	require.Equal(j.t, origin(0, offset), overdue.Origin)
	require.Error(j.t, health.Ready(j.Snapshot()))
	return *overdue
}

func TestBusyWorkerIsLiveUntilOneCallPassesTheMaxAge(t *testing.T) {
	eachRetrier(t, func(t *testing.T, sink func(effect) stream.Sink[int]) {
		src := newTopic()
		work := func(ctx context.Context, v int) error {
			if v == 10 {
				return sleep(ctx, 5*time.Second)
			}
			return sleep(ctx, 800*time.Millisecond)
		}
		j := start(t, stream.To(src.stream(), sink(work), stream.MaxAge(1200*time.Millisecond)))
		src.send(span(0, 12)...)
		j.requireLiveFor(9 * time.Second)
		pass(time.Second)
		overdue := j.Snapshot().Overdue
		require.Len(t, overdue, 1)
		require.InDelta(t, 2.1, j.requireOverdue(overdue[0].Stage, 10).Age.Seconds(), 0.2)
		pass(3 * time.Second)
		j.requireLiveFor(maxAge)
		require.Equal(t, span(0, 12), src.committed())
	})
}

func TestOverdueCallIsBlamedOnItsOwnStage(t *testing.T) {
	bubble(t, func(t *testing.T) {
		src := newTopic()
		s := stream.Tap(stream.Tap(src.stream(), accept[int]), hangOn(1), stream.Name("charge"), stream.MaxAge(time.Second))
		j := start(t, stream.ForEach(s, accept[int]))
		src.send(0, 1, 2)
		pass(2 * time.Second)
		require.Equal(t, time.Second, j.requireOverdue("charge", 1).MaxAge)
	})
}

func TestHeldMessageFailsLivenessWhileOthersFlowAndRecoversOnAck(t *testing.T) {
	bubble(t, func(t *testing.T) {
		src := newTopic()
		j, held := holding(t, src.stream())
		src.send(0)
		j.requireLiveFor(maxAge - time.Second)
		pass(2 * time.Second)
		src.send(1)
		pass(0)
		require.NoError(t, held.all()[1].Ack())
		j.requireOverdue("manual", 0)
		require.NoError(t, held.all()[0].Ack())
		require.NoError(t, health.Ready(j.Snapshot()))
		require.Equal(t, []int{0, 1}, src.committed())
	})
}

func TestWaitsDoNotFailLiveness(t *testing.T) {
	t.Parallel()
	for name, wait := range map[string]func(ints) *stream.Pipeline{
		"an idle source": func(s ints) *stream.Pipeline { return stream.ForEach(s, accept[int]) },
		"an open batch":  func(s ints) *stream.Pipeline { return stream.ForEach(stream.Batch(s, 9, time.Hour), accept[[]int]) },
		"a debounce":     func(s ints) *stream.Pipeline { return stream.ForEach(stream.Debounce(s, time.Hour), accept[int]) },
		"a rate limit": func(s ints) *stream.Pipeline {
			return stream.ForEach(stream.Tap(s, accept[int]), accept[int], stream.RateLimit(rate.NewLimiter(rate.Every(time.Hour), 1)))
		},
		"a backoff, and the line behind it": func(s ints) *stream.Pipeline {
			return stream.ForEach(stream.Buffer(stream.Tap(s, accept[int]), 1), failOn(0, errBoom), stream.Retry(stream.Backoff{Attempts: 2, Min: time.Hour}))
		},
		"a call with the check off": func(s ints) *stream.Pipeline { return stream.ForEach(s, hangOn(0), stream.MaxAge(0)) },
	} {
		t.Run(name, func(t *testing.T) {
			bubble(t, func(t *testing.T) {
				src := newTopic()
				j := start(t, wait(src.stream()))
				src.send(span(0, 5)...)
				j.requireLiveFor(5 * maxAge)
			})
		})
	}
}

func TestLongRetryFailsReadinessOnly(t *testing.T) {
	eachRetrier(t, func(t *testing.T, sink func(effect) stream.Sink[int]) {
		src, mended := newTopic(), time.Now().Add(2*maxAge)
		j := start(t, stream.To(src.stream(), sink(func(context.Context, int) error {
			if time.Now().Before(mended) {
				return errBoom
			}
			return nil
		}), stream.Retry(stream.Backoff{Attempts: 1000})))
		src.send(4)
		pass(maxAge - time.Second)
		require.NoError(t, health.Ready(j.Snapshot()))
		j.requireLiveFor(maxAge / 2)
		require.ErrorContains(t, health.Ready(j.Snapshot()), origin(0, 4).String())
		pass(maxAge)
		require.NoError(t, health.Ready(j.Snapshot()))
	})
}

func TestStallWithNoKnownReasonFailsLiveness(t *testing.T) {
	bubble(t, func(t *testing.T) {
		src := newTopic()
		j := start(t, stream.ForEach(src.stream(), accept[int]))
		lost := src.tracker(0).Track([]int64{3}, nil) // and never emitted
		rebalanced := src.host.Wait()
		j.requireLiveFor(2 * maxAge)
		rebalanced()
		j.requireLiveFor(maxAge - time.Second)
		pass(2 * time.Second)
		j.requireOverdue("topic", 3)
		require.NoError(t, lost.At(0).Ack())
		require.NoError(t, j.Check(t.Context()))
	})
}

func TestMaxAgeSinceReceiptCountsWaits(t *testing.T) {
	bubble(t, func(t *testing.T) {
		src := newTopic()
		j := start(t, stream.ForEach(stream.Batch(src.stream(), 9, 2*maxAge), accept[[]int], stream.MaxAgeSinceReceipt()))
		src.send(3)
		j.requireLiveFor(maxAge - time.Second)
		pass(2 * time.Second)
		j.requireOverdue("topic", 3)
		pass(maxAge)
		require.NoError(t, j.Check(t.Context()))
	})
}

func TestNackAtMaxAgeSendsTheRecordToThePolicy(t *testing.T) {
	t.Parallel()
	for name, sink := range map[string]stream.Sink[int]{
		"a call":           stream.Each(hangOn(1)),
		"a call in a pool": stream.EachByKey(2, self, hangOn(1)),
		"a message": stream.Manual(func(m stream.Message[int]) {
			if m.Value != 1 {
				_ = m.Ack()
			}
		}),
	} {
		t.Run(name, func(t *testing.T) {
			bubble(t, func(t *testing.T) {
				src, failures := newTopic(), new(list[*stream.Failure])
				j := start(t, stream.To(src.stream(), sink, stream.NackAtMaxAge(), stream.Retry(stream.Backoff{Attempts: 9}), skipInto(failures)))
				src.send(0, 1, 2)
				j.requireLiveFor(maxAge + time.Second)
				require.Equal(t, []int{1}, offsets(failures.all()...))
				require.Equal(t, origin(0, 1), as[*health.MaxAgeError](t, failures.all()[0]).Origin)
				require.Equal(t, span(0, 3), src.committed())
			})
		})
	}
}

func TestCallThatIgnoresNackAtMaxAgeStillFailsLiveness(t *testing.T) {
	bubble(t, func(t *testing.T) {
		src, unblock := newTopic(), make(chan struct{})
		defer close(unblock)
		j := start(t, stream.ForEach(src.stream(), func(context.Context, int) error { <-unblock; return nil }, stream.NackAtMaxAge()))
		src.send(0)
		j.requireLiveFor(2*maxAge - time.Second)
		pass(2 * time.Second)
		j.requireOverdue("each", 0)
	})
}

func TestSnapshotFollowsThePhasesAndKeepsTheFault(t *testing.T) {
	bubble(t, func(t *testing.T) {
		src := newTopic()
		spec := writer[int]{write: func(context.Context, stream.Message[int]) error { time.Sleep(time.Second); return errBoom }}.spec()
		open := spec.Open
		spec.Name, spec.Open = "ledger", func(ctx context.Context) (stream.Writer[int], error) { time.Sleep(time.Second); return open(ctx) }
		p := stream.To(src.stream(), stream.NewSink(spec), stream.Name("billing"))
		require.Equal(t, health.Snapshot{Name: "billing", Phase: health.Idle}, p.Snapshot())
		j := start(t, p)
		require.Equal(t, health.Starting, p.Snapshot().Phase)
		pass(time.Second)
		require.Equal(t, health.Running, p.Snapshot().Phase)
		src.send(4)
		pass(0)
		j.cancel()
		pass(0)
		require.Equal(t, health.Draining, p.Snapshot().Phase)
		require.ErrorIs(t, j.wait(), errBoom)
		require.Equal(t, health.Stopped, p.Snapshot().Phase)
		require.Equal(t, &health.Fault{Err: j.err, Stage: "ledger", Origin: origin(0, 4)}, as[*health.Fault](t, p.Check(t.Context())))
	})
}
