package stream_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/weir/weir/stream"
)

type stageKey struct{}

// A marker puts its stage's name into each call's context, and notes how the call ended.
type marker struct {
	stream.StageInfo
	ends *list[string]
}

func (m marker) Begin(ctx context.Context) context.Context {
	return context.WithValue(ctx, stageKey{}, m.Name)
}

func (m marker) End(ctx context.Context, err error) {
	m.ends.add(fmt.Sprintf("%v first=%t %T", ctx.Value(stageKey{}), m.First, err))
}

func marking(ends *list[string]) stream.Option {
	return stream.Intercept(func(_ context.Context, s stream.StageInfo) stream.Interceptor { return marker{s, ends} })
}

func TestAnInterceptorSurroundsEachAttempt(t *testing.T) {
	bubble(t, func(t *testing.T) {
		var ends list[string]
		failed := false
		s := stream.MapUnordered(stream.Filter(stream.FromSlice([]int{1}), func(int) bool { return true }), 2, func(ctx context.Context, v int) (int, error) {
			if failed = !failed; failed || ctx.Value(stageKey{}) != "map-unordered" {
				return 0, errBoom
			}
			return v, nil
		}, stream.Retry(stream.Backoff{Attempts: 2}))
		err := stream.ForEach(s, func(context.Context, int) error { panic(errBoom) }, marking(&ends)).Run(t.Context())
		require.ErrorIs(t, err, errBoom)
		require.Equal(t, []string{
			"map-unordered first=true *errors.errorString", "map-unordered first=true <nil>", "each first=false *stream.PanicError",
		}, ends.all())
	})
}

func TestAMessageKeepsTheInterceptorsContextButNotTheCallsDeadline(t *testing.T) {
	bubble(t, func(t *testing.T) {
		var ends list[string]
		var messages list[stream.Message[int]]
		j := start(t, stream.To(stream.FromSlice([]int{1}), stream.Manual(messages.add), marking(&ends), stream.Timeout(time.Second)))
		pass(2 * time.Second)
		m := messages.all()[0]
		require.Equal(t, "manual", m.Context().Value(stageKey{}))
		require.NoError(t, m.Context().Err())
		require.NoError(t, m.Ack())
		require.NoError(t, j.wait())
		require.Len(t, ends.all(), 1, "a flush is no call for a value")
	})
}

func TestAMisplacedInterceptorIsRefused(t *testing.T) {
	t.Parallel()
	one, opt := stream.FromSlice([]int{1}), marking(new(list[string]))
	for want, p := range map[string]*stream.Pipeline{
		"given twice":    stream.ForEach(one, accept[int], opt, opt),
		"is nil":         stream.ForEach(one, accept[int], stream.Intercept(nil)),
		"give Intercept": stream.To(one, stream.Each(accept[int], opt)),
	} {
		require.ErrorContains(t, p.Run(t.Context()), want)
	}
}
