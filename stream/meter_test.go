package stream_test

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/weir/weir/health"
	"github.com/weir/weir/stream"
)

func stageOf(t *testing.T, p health.Reporter, name string) health.Stage {
	t.Helper()
	stages := p.Snapshot().Stages
	i := slices.IndexFunc(stages, func(s health.Stage) bool { return s.Name == name })
	require.GreaterOrEqual(t, i, 0, name)
	return stages[i]
}

func TestCountsAreExactAtRest(t *testing.T) {
	bubble(t, func(t *testing.T) {
		const n = 5010
		in := make(chan int)
		s := stream.Filter(stream.Map(stream.FromChan(in), same[int]), func(v int) bool { return v%2 == 0 })
		s = stream.Flatten(stream.Batch(stream.MapByKey(stream.Skip(s, 5), 8, self, same[int]), 100, time.Second))
		j := start(t, stream.To(s, stream.Manual(func(m stream.Message[int]) { _ = m.Ack() })))
		for v := range n {
			in <- v
		}
		pass(0)
		type row struct {
			name         string
			calls, timed int64
		}
		var got []row
		for _, s := range j.Snapshot().Stages {
			got = append(got, row{s.Name, s.Calls, s.Latency.Count()})
			require.Zero(t, s.Queued+s.Busy, s.Name)
		}
		require.Equal(t, []row{
			{"chan", n, 0}, {"map", n, n}, {"filter", n, n}, {"skip", n / 2, 0}, {"map-by-key", 2500, 2500},
			{"batch", 2500, 0}, {"flatten", 25, 0}, {"manual", 2500, 2500},
		}, got)
	})
}

func TestEverySlowCallIsTimedWithoutTheStagesAfterIt(t *testing.T) {
	bubble(t, func(t *testing.T) {
		var want health.Histogram
		work := func(ctx context.Context, v int) error {
			d := time.Duration(1+v%7*v) * time.Millisecond
			want.Add(d, 1)
			return sleep(ctx, d)
		}
		p := stream.ForEach(stream.Tap(stream.FromSlice(span(0, 200)), work), func(ctx context.Context, _ int) error { return sleep(ctx, time.Second) })
		require.NoError(t, p.Run(t.Context()))
		require.Equal(t, want, stageOf(t, p, "tap").Latency)
	})
}

func TestAQuickStageThatTurnsSlowIsSoonSeen(t *testing.T) {
	bubble(t, func(t *testing.T) {
		j := start(t, stream.ForEach(stream.FromSlice(span(0, 9000)), func(ctx context.Context, v int) error {
			if v < 5000 {
				return nil
			}
			return sleep(ctx, time.Second)
		}))
		pass(10 * time.Second)
		each := stageOf(t, j, "each")
		require.EqualValues(t, 5011, each.Calls)
		require.InDelta(t, 10, each.Latency.Seconds(), 1)
	})
}

func TestFailuresRetriesAndValuesGivenUpAreCounted(t *testing.T) {
	bubble(t, func(t *testing.T) {
		p := stream.ForEach(stream.FromSlice(span(0, 5)), failOn(2, errBoom), stream.Retry(stream.Backoff{Attempts: 3}), stream.OnFailure(stream.Ignore(nil)))
		require.NoError(t, p.Run(t.Context()))
		each := stageOf(t, p, "each")
		require.Equal(t, []int64{7, 3, 2, 1}, []int64{each.Calls, each.Failures, each.Retries, each.GivenUp})
		require.EqualValues(t, 1, stageOf(t, p, "ignore").Calls)
	})
}

func TestWaitingValuesAreCountedAtTheirStage(t *testing.T) {
	stuck := func(ctx context.Context, _ int) error { return hang(ctx) }
	in := func(s stream.Sink[int]) stream.Sink[int] {
		return stream.Through(func(s stream.Stream[int]) stream.Stream[int] { return stream.Buffer(s, 100) }, s)
	}
	for name, c := range map[string]struct {
		sink                  stream.Sink[int]
		queued, busy, workers int
	}{
		"each":        {in(stream.Each(stuck)), 9, 1, 1},
		"each-by-key": {stream.EachByKey(4, parity, stuck), 8, 2, 4},
		"manual":      {stream.Manual(func(stream.Message[int]) {}), 10, 0, 1},
		"bisect":      {stream.Bisect(100, time.Hour, accept[[]int]), 10, 0, 1},
	} {
		t.Run(name, func(t *testing.T) {
			bubble(t, func(t *testing.T) {
				values := make(chan int, 10)
				for v := range 10 {
					values <- v
				}
				j := start(t, stream.To(stream.FromChan(values), c.sink))
				pass(time.Second)
				s := stageOf(t, j, name)
				require.Equal(t, []int{c.queued, c.busy, c.workers}, []int{s.Queued, s.Busy, s.Workers})
			})
		})
	}
}
